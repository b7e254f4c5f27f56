package drain

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tenure-operator/tenure/pkg/nsselector/internal/listwatch"
	"github.com/tenure-operator/tenure/pkg/nsselector/internal/membership"
)

var errNotSetUp = errors.New("nothing writes it; call Selector.SetupWithManager before the manager starts")

// RecordConfig is what a Record needs from the rest of the Selector.
type RecordConfig struct {
	Name   types.NamespacedName
	Set    Membership
	Client client.WithWatch
	Group  *listwatch.Group
	// FollowShards has every replica write the entries of its own shards.
	FollowShards bool
	// OnError counts a failure.
	OnError func()
}

// Membership is the part of a membership.Set that a Record uses.
type Membership interface {
	SetRecord(membership.Entries)
	SetRecordError(error)
	OnRecordFailed()
	Known() <-chan struct{}
	Inherit()
	Changed() <-chan struct{}
	ToRecord() (want, weighed membership.Entries)
}

// Record is one replica's use of the ConfigMap.
type Record struct {
	config RecordConfig
	// rejection is set while the server refuses the record's contents. Readiness reads it without mu.
	rejection atomic.Pointer[error]

	mu                            sync.Mutex
	hasWriter                     bool
	watchErr, formatErr, writeErr error
}

// NewRecord returns a Record that is neither watched nor written yet.
func NewRecord(config RecordConfig) *Record {
	r := &Record{config: config}
	config.Set.SetRecordError(r.describe(errNotSetUp))
	return r
}

// Watch follows the ConfigMap until ctx ends. Reading once would not do: during a rollout the old
// leader goes on adding namespaces that the new selection may lack.
func (r *Record) Watch(ctx context.Context) {
	r.config.Group.New(listwatch.Config{
		Client: r.config.Client, Example: &corev1.ConfigMap{}, Urgent: true,
		Namespace: r.config.Name.Namespace, Scope: listwatch.Named(r.config.Name.Name),
		Sink: listwatch.Single[*corev1.ConfigMap]{OnChange: r.read, OnReport: func(err error) {
			r.setError(&r.watchErr, err)
			r.config.Set.OnRecordFailed() // After a list has been read, this does nothing.
		}},
	}).Run(ctx)
}

// CheckSetUp reports that nothing will write the record, unless Writer has been called.
func (r *Record) CheckSetUp() {
	r.mu.Lock()
	defer r.mu.Unlock()
	if !r.hasWriter {
		r.config.Group.Log.Error(errNotSetUp, "The record of namespaces will not be written")
	}
}

// Rejection is the server's refusal of the record's contents, which no retry will change, or nil.
func (r *Record) Rejection() error { return ptr.Deref(r.rejection.Load(), nil) }

func (r *Record) read(stored *corev1.ConfigMap) {
	var text string
	if stored != nil {
		text = stored.Data[dataKey]
	}
	entries, err := decode(text)
	if err != nil {
		r.setError(&r.formatErr, err)
		r.config.Set.OnRecordFailed()
		return
	}
	// The entries go first, or the membership would be ready for a moment without them.
	r.config.Set.SetRecord(entries)
	r.setError(&r.formatErr, nil)
}

// setError stores err in one of the Record's fields, and logs the first of a series.
func (r *Record) setError(field *error, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if err != nil {
		r.config.OnError()
		if *field == nil {
			r.config.Group.Log.Error(err, "Cannot use the record of namespaces", "configMap", r.config.Name.String())
		}
	}
	*field = err
	r.publishLocked()
}

func (r *Record) publishLocked() {
	err := cmp.Or(r.formatErr, r.watchErr, r.writeErr)
	if err == nil && !r.hasWriter {
		err = errNotSetUp
	}
	r.config.Set.SetRecordError(r.describe(err))
}

func (r *Record) describe(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("the record in ConfigMap %s: %w", r.config.Name, err)
}
