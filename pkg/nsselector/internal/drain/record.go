package drain

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	"github.com/tenure-operator/tenure/internal/backoff"
	"github.com/tenure-operator/tenure/internal/channels"
	"github.com/tenure-operator/tenure/internal/home"
	"github.com/tenure-operator/tenure/internal/nsrecord"
	"github.com/tenure-operator/tenure/pkg/nsselector/internal/listwatch"
)

const noRecord = "Cannot keep the record of namespaces, so finalizers stay in a namespace that is deselected before or during a restart"

// refusedPause is between two attempts at a record that nobody has asked for, and that may never be permitted.
var refusedPause = backoff.Exponential{Initial: 30 * time.Second, Max: 10 * time.Minute}

// record is one replica's use of the ConfigMap. Unless the adopter has named it, its failures are only logged.
type record struct {
	*Drains
	// located is set before wasRead is closed, unless the adopter has named the record.
	located atomic.Pointer[types.NamespacedName]
	wasRead chan struct{}
	notes   atomic.Pointer[nsrecord.Notes]
	// rejection is set while the server refuses the record's contents. Readiness reads it without mu.
	rejection atomic.Pointer[error]

	mu                            sync.Mutex
	watchErr, formatErr, writeErr error
}

func (r *record) place() types.NamespacedName { return ptr.Deref(r.located.Load(), r.Set.Record) }

// watch follows the ConfigMap until ctx ends. Reading once would not do: during a rollout the old
// leader goes on adding namespaces that the new selection may lack.
func (r *record) watch(ctx context.Context) {
	config := listwatch.Config{Client: r.Builtin, Example: &corev1.ConfigMap{}, Urgent: true}
	if !r.Set.HasRecord() {
		if !r.locate(ctx) {
			return
		}
		refusals := 0
		config.AfterRefusal = func(ctx context.Context) {
			refusals++
			backoff.Sleep(ctx, refusedPause.Delay(refusals))
		}
	}
	config.Namespace, config.Scope = r.place().Namespace, listwatch.Named(r.place().Name)
	config.Sink = listwatch.Single[*corev1.ConfigMap]{OnChange: r.read, OnReport: func(err error) {
		r.setError(&r.watchErr, err)
		r.Set.OnRecordFailed() // After a list has been read, this does nothing.
	}}
	r.Set.Group.New(config).Run(ctx)
}

// locate reports whether there is a record to keep.
func (r *record) locate(ctx context.Context) bool {
	for failures := 1; ; failures++ {
		attempt, cancel := context.WithTimeout(ctx, listwatch.RequestTimeout)
		place, err := r.Locate(attempt)
		cancel()
		switch {
		case err == nil:
			r.located.Store(&place)
			return place.Name != ""
		case errors.Is(err, home.ErrNone):
			r.Set.Group.Log.Info(noRecord, "reason", err.Error(), "fix", "set Options.Record")
			return false
		case !backoff.Sleep(ctx, backoff.Slow.Jittered(failures)):
			return false
		case failures == 1:
			r.Set.Group.Log.Error(err, "Cannot find the place for the record of namespaces")
		}
	}
}

func (r *record) read(stored *corev1.ConfigMap) {
	data := ptr.Deref(stored, corev1.ConfigMap{}).Data
	entries, err := decode(data[dataKey])
	if err != nil {
		r.setError(&r.formatErr, err)
		r.Set.OnRecordFailed()
		return
	}
	notes := nsrecord.ReadNotes(data)
	r.notes.Store(&notes)
	for _, kind := range notes.Kinds {
		r.Set.AddFinalizedKind(schema.GroupVersionKind(kind))
	}
	r.Set.SetRecordedDormant(notes.Dormant)
	// The entries go first, or the membership would be ready for a moment without them.
	r.Set.SetRecord(entries)
	r.setError(&r.formatErr, nil)
	if !channels.IsClosed(r.wasRead) {
		close(r.wasRead)
	}
}

// setError stores err in one of the record's fields, and logs the first of a series.
func (r *record) setError(field *error, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	isNew, isNotGranted := err != nil && *field == nil, apierrors.IsForbidden(err) && !r.Set.HasRecord()
	*field = err
	switch log := r.Set.Group.Log; {
	case isNew && isNotGranted:
		log.Info(noRecord, "reason", err.Error(), "configMap", r.place().String(), "fix", "grant get, list, watch, create and update on ConfigMaps in that namespace")
	case isNew:
		log.Error(err, "Cannot use the record of namespaces", "configMap", r.place().String())
	}
	if err != nil && !isNotGranted {
		r.OnRecordError()
	}
	if r.Set.HasRecord() {
		r.Set.SetRecordError(r.describe(cmp.Or(r.formatErr, r.watchErr, r.writeErr)))
	}
}

func (r *record) describe(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("the record in ConfigMap %s: %w", r.place(), err)
}
