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

	"github.com/tenure-operator/tenure/internal/backoff"
	"github.com/tenure-operator/tenure/internal/term"
)

const (
	// A controller's workers wait this long for its source to read the checkpoint, and then for its first ticks.
	firstTasksTimeout = 5 * time.Second
	firstTicksTimeout = 250 * time.Millisecond
	// electionDelay is how long after its controllers have started a manager may say that it is elected.
	electionDelay = time.Second
)

// NewSource returns a source that enqueues each object at each of its slots, for one controller's
// WatchesRawSource. Periodic work then happens in the reconciler, and cannot race it.
//
// The controller owns the runs, so the options about them must be unset: PatchStatus, Finalizer, OnDelete,
// Workers, Timeout, StuckAfter, Retry and Grace. [FixedDelay] counts from the moment of enqueueing.
//
// Ticks go where a RequeueAfter would: behind new work. The controller's For reconciles a new object, so with
// [Every] and FixedDelay its first tick comes one interval later.
//
// Windows, a limiter and MaxLateness apply until a tick is enqueued. The annotations of Controls also trigger
// the controller's For, unless that has a GenerationChangedPredicate.
func NewSource[T client.Object](mgr manager.Manager, kind T, opts Options[T]) (source.Source, error) {
	src, err := NewTickSource(mgr, kind, opts)
	if err != nil {
		return nil, err
	}
	return src, nil
}

// NewTickSource is [NewSource] for a caller that also wants the methods of [TickSource].
func NewTickSource[T client.Object](mgr manager.Manager, kind T, opts Options[T]) (*TickSource[T], error) {
	if err := cmp.Or(opts.validateForSource(), opts.validate(), opts.validateSchedule()); err != nil {
		return nil, fmt.Errorf("timers: Options.%w", err)
	}
	opts.Retry.Limit = -1 // the controller retries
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
		unset("Grace", o.Grace != 0), unset("OnDelete", o.OnDelete != nil),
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

// Reconciler returns r for the controller to use in its place. The source then treats a reconcile as a timer
// treats a run: with [Options.Controls] a pause stops every reconcile of an object that is not being deleted,
// and results, lateness and the answer to a request speak of the reconcile that follows a tick. In that one,
// [RunFrom] and [SetNextRun] work. Retries are still the controller's, and no error ends the schedule.
func (t *TickSource[T]) Reconciler(r reconcile.Reconciler) reconcile.Reconciler {
	t.engine.seesReconciles.Store(true)
	return tickReconciler[T]{engine: t.engine, inner: r}
}

// Start implements [source.Source]. The controller calls it.
func (t *TickSource[T]) Start(ctx context.Context, queue workqueue.TypedRateLimitingInterface[reconcile.Request]) error {
	ctx, stop := context.WithCancel(ctx)
	first, endFirst := context.WithCancel(ctx)
	v, err := t.engine.open(first, &tickQueue{queue})
	if err != nil {
		endFirst()
		stop()
		return err
	}
	_, inTerm := term.InfoFrom(ctx)
	isStock, stopped := !inTerm && v.division == nil, make(chan struct{})
	if isStock {
		// Add blocks while the manager is starting, and fails only once it stops.
		go func() { _ = t.engine.mgr.Add(sourceStopper{stop: stop, stopped: stopped}) }()
	}
	go func() {
		defer close(stopped)
		defer stop()
		defer endFirst()
		if isStock && !v.awaitElection(ctx) {
			v = v.standBy(ctx, endFirst)
		}
		if v != nil {
			v.feed()
		}
	}()
	return nil
}

// awaitElection is for a source that may have started on a standby, as that of a controller does which warms up
// or needs no election. With Controls it waits, since a standby must not answer requests.
func (v *supervisor[T]) awaitElection(ctx context.Context) (elected bool) {
	for delay := time.After(electionDelay); ; {
		select {
		case <-delay:
			if !v.opts.Controls {
				return false
			}
			v.awaitsElection.Store(true)
		case <-v.mgr.Elected():
			return true
		case <-ctx.Done():
			return true
		}
	}
}

// standBy ticks with no checkpoint, which is the leader's. It returns the supervisor for the term, or nil.
func (v *supervisor[T]) standBy(ctx context.Context, end context.CancelFunc) *supervisor[T] {
	go func() {
		defer end()
		select {
		case <-v.mgr.Elected():
		case <-ctx.Done():
		}
	}()
	v.keeper = nil
	v.feed()
	if ctx.Err() != nil {
		return nil
	}
	leader, _ := v.open(ctx, v.ticks) // it fails only if the source has been started again
	return leader
}

func (v *supervisor[T]) feed() {
	if err := v.supervise(); err != nil {
		v.log.Error(err, "Source did not stop cleanly")
	}
}

// sourceStopper makes a manager wait for a source's last writes, which its controller does not.
type sourceStopper struct {
	stop    context.CancelFunc
	stopped <-chan struct{}
}

// NeedLeaderElection is false, so that the source stops before its controller does.
func (sourceStopper) NeedLeaderElection() bool { return false }

// Start implements [manager.Runnable].
func (s sourceStopper) Start(ctx context.Context) error {
	defer context.AfterFunc(ctx, s.stop)()
	<-s.stopped
	return nil
}

// WaitForSync makes the controller fail, as with source.Kind, if the kind cannot be watched.
func (t *TickSource[T]) WaitForSync(ctx context.Context) error {
	if err := t.engine.cache.WaitForSync(ctx); err != nil && ctx.Err() != context.Canceled {
		return t.engine.named(err)
	}
	// Ticks that are enqueued before the workers start merge with the reconciles that begin the term. If there
	// are too many to wait for, the queue is long enough for most of them to merge anyway.
	t.await(ctx, firstTasksTimeout, func(v *supervisor[T]) bool { return v.awaitsElection.Load() || v.summarize().State == StateActive })
	t.await(ctx, firstTicksTimeout, func(v *supervisor[T]) bool { return v.pool.IsIdle() })
	return nil
}

func (t *TickSource[T]) await(ctx context.Context, timeout time.Duration, reached func(*supervisor[T]) bool) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	for v := t.engine.current.Load(); v != nil && !reached(v); v = t.engine.current.Load() {
		if !backoff.Sleep(ctx, time.Millisecond) {
			return
		}
	}
}

// Sharded is true: under peering's shards, the source ticks wherever its controller works on the object.
func (t *TickSource[T]) Sharded() bool { return true }

// String names the source in the controller's log.
func (t *TickSource[T]) String() string {
	return fmt.Sprintf("timer source %q: %s", t.engine.opts.Name, t.engine.gvk.Kind)
}
