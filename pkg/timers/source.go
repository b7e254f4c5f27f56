package timers

import (
	"cmp"
	"context"
	"fmt"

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
	if err := cmp.Or(opts.validate(), opts.validateSchedule(), opts.validateForSource()); err != nil {
		return nil, fmt.Errorf("timers: Options.%w", err)
	}
	e, err := newEngine(mgr, kind, opts, nil)
	if err != nil {
		return nil, err
	}
	return &tickSource[T]{engine: e}, nil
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

type tickSource[T client.Object] struct {
	engine *engine[T]
}

func (t *tickSource[T]) Start(ctx context.Context, queue workqueue.TypedRateLimitingInterface[reconcile.Request]) error {
	v, err := t.engine.open(ctx, func(key types.NamespacedName) { queue.Add(reconcile.Request{NamespacedName: key}) })
	if err != nil {
		return err
	}
	go func() {
		if err := v.supervise(); err != nil {
			v.log.Error(err, "Source did not stop cleanly")
		}
	}()
	return nil
}

// WaitForSync makes the controller fail, as with source.Kind, if the kind cannot be watched.
func (t *tickSource[T]) WaitForSync(ctx context.Context) error {
	if err := t.engine.awaitInformer(ctx); err != nil && ctx.Err() != context.Canceled {
		return err
	}
	return nil
}

func (t *tickSource[T]) String() string {
	return fmt.Sprintf("timer source %q: %s", t.engine.opts.Name, t.engine.gvk.Kind)
}
