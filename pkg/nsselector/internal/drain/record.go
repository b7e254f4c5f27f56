package drain

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	corev1 "k8s.io/api/core/v1"

	"github.com/tenure-operator/tenure/pkg/nsselector/internal/listwatch"
)

var errNotSetUp = errors.New("nothing writes it; call Selector.SetupWithManager before the manager starts")

// record is one replica's use of the ConfigMap.
type record struct {
	*Drains
	// rejection is set while the server refuses the record's contents. Readiness reads it without mu.
	rejection atomic.Pointer[error]

	mu                            sync.Mutex
	hasWriter                     bool
	watchErr, formatErr, writeErr error
}

func newRecord(d *Drains) *record {
	r := &record{Drains: d}
	d.Set.SetRecordError(r.describe(errNotSetUp))
	return r
}

// watch follows the ConfigMap until ctx ends. Reading once would not do: during a rollout the old
// leader goes on adding namespaces that the new selection may lack.
func (r *record) watch(ctx context.Context) {
	r.Set.Group.New(listwatch.Config{
		Client: r.Builtin, Example: &corev1.ConfigMap{}, Urgent: true,
		Namespace: r.Set.Record.Namespace, Scope: listwatch.Named(r.Set.Record.Name),
		Sink: listwatch.Single[*corev1.ConfigMap]{OnChange: r.read, OnReport: func(err error) {
			r.setError(&r.watchErr, err)
			r.Set.OnRecordFailed() // After a list has been read, this does nothing.
		}},
	}).Run(ctx)
}

// checkSetUp reports that nothing will write the record, unless expectWriter has been called.
func (r *record) checkSetUp() {
	r.mu.Lock()
	defer r.mu.Unlock()
	if !r.hasWriter {
		r.Set.Group.Log.Error(errNotSetUp, "The record of namespaces will not be written")
	}
}

func (r *record) expectWriter() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.hasWriter = true
	r.publishLocked()
}

func (r *record) read(stored *corev1.ConfigMap) {
	var text string
	if stored != nil {
		text = stored.Data[dataKey]
	}
	entries, err := decode(text)
	if err != nil {
		r.setError(&r.formatErr, err)
		r.Set.OnRecordFailed()
		return
	}
	// The entries go first, or the membership would be ready for a moment without them.
	r.Set.SetRecord(entries)
	r.setError(&r.formatErr, nil)
}

// setError stores err in one of the record's fields, and logs the first of a series.
func (r *record) setError(field *error, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if err != nil {
		r.OnRecordError()
		if *field == nil {
			r.Set.Group.Log.Error(err, "Cannot use the record of namespaces", "configMap", r.Set.Record.String())
		}
	}
	*field = err
	r.publishLocked()
}

func (r *record) publishLocked() {
	err := cmp.Or(r.formatErr, r.watchErr, r.writeErr)
	if err == nil && !r.hasWriter {
		err = errNotSetUp
	}
	r.Set.SetRecordError(r.describe(err))
}

func (r *record) describe(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("the record in ConfigMap %s: %w", r.Set.Record, err)
}
