package timers

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/source"
)

// NewSource returns a source that enqueues each object at each of its slots, for one controller's
// WatchesRawSource. Periodic work then happens in the reconciler, and cannot race it.
//
// The controller owns the runs, so the options about them must be unset: PatchStatus, Finalizer, Workers,
// Timeout, StuckAfter, Retry and Grace. [FixedDelay] counts from the moment of enqueueing.
func NewSource[T client.Object](mgr manager.Manager, kind T, opts Options[T]) (source.Source, error) {
	src, err := NewTickSource(mgr, kind, opts)
	if err != nil {
		return nil, err
	}
	return src, nil
}

// NewTickSource is [NewSource] for a caller that also wants the methods of [TickSource].
func NewTickSource[T client.Object](mgr manager.Manager, kind T, opts Options[T]) (*TickSource[T], error) {
	if err := cmp.Or(opts.validate(), opts.validateSchedule(), opts.validateForSource()); err != nil {
		return nil, fmt.Errorf("timers: Options.%w", err)
	}
	e, err := newEngine(mgr, kind, opts, nil)
	if err != nil {
		return nil, err
	}
	return &TickSource[T]{engine: e}, nil
}

func (o *Options[T]) validateForSource() error {
	unset := func(field string, set bool) error {
		if set {
			return badField(field, "does not apply to NewSource, whose controller owns the runs; unset it, or use New")
		}
		return nil
	}
	return cmp.Or(
		unset("PatchStatus", o.PatchStatus), unset("Finalizer", o.Finalizer != ""), unset("Workers", o.Workers != 0),
		unset("Timeout", o.Timeout != 0), unset("StuckAfter", o.StuckAfter != 0), unset("Retry", o.Retry != Retry{}),
		unset("Grace", o.Grace != 0),
	)
}

// TickSource enqueues each object of a kind on a schedule. Pass it to one controller's WatchesRawSource.
type TickSource[T client.Object] struct {
	engine *engine[T]
}

// RunNow enqueues an object under the rules of [Timer.RunNow].
func (t *TickSource[T]) RunNow(key types.NamespacedName) error {
	return t.engine.withTask(key, (*scheduler[T]).runNowLocked)
}

// SetNextRun sets when an object is next enqueued, under the rules of [Timer.SetNextRun].
func (t *TickSource[T]) SetNextRun(key types.NamespacedName, at time.Time) error {
	return t.engine.setNextRun(key, at)
}

// Task returns when an object is next enqueued, and whether it is paused. It fails with [ErrNotActive] or [ErrNoTask].
func (t *TickSource[T]) Task(key types.NamespacedName) (TaskStatus, error) { return t.engine.task(key) }

// Status returns a snapshot of the source.
func (t *TickSource[T]) Status() Status { return t.engine.status() }

// Start implements [source.Source]. The controller calls it.
func (t *TickSource[T]) Start(ctx context.Context, queue workqueue.TypedRateLimitingInterface[reconcile.Request]) error {
	v, err := t.engine.open(ctx, func(key types.NamespacedName) { queue.Add(reconcile.Request{NamespacedName: key}) })
	if err != nil {
		return err
	}
	go func() {
		if v.opts.Controls && v.division == nil {
			v.cache.AwaitElection(ctx) // a standby must not answer requests
		}
		if err := v.supervise(); err != nil {
			v.log.Error(err, "Source did not stop cleanly")
		}
	}()
	return nil
}

// WaitForSync makes the controller fail, as with source.Kind, if the kind cannot be watched.
func (t *TickSource[T]) WaitForSync(ctx context.Context) error {
	if err := t.engine.cache.WaitForSync(ctx); ctx.Err() != context.Canceled {
		return t.engine.named(err)
	}
	return nil
}

// String names the source in the controller's log.
func (t *TickSource[T]) String() string {
	return fmt.Sprintf("timer source %q: %s", t.engine.opts.Name, t.engine.gvk.Kind)
}
