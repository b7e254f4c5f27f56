package timers

import (
	"context"
	"errors"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/priorityqueue"
	crhandler "sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/tenure-operator/tenure/internal/term"
	"github.com/tenure-operator/tenure/pkg/timers/internal/task"
)

// This file is what a source does in place of calling a function.

// tickQueue is the queue of a source's controller.
type tickQueue struct {
	workqueue.TypedRateLimitingInterface[reconcile.Request]
}

// add gives a tick the priority of the reconciles that begin a term, which their RequeueAfter would keep. So it
// goes behind those, and behind new work. What a person has asked for is new work.
func (q *tickQueue) add(key types.NamespacedName, asked bool) {
	request := reconcile.Request{NamespacedName: key}
	if prioritized, ok := q.TypedRateLimitingInterface.(priorityqueue.PriorityQueue[reconcile.Request]); ok && !asked {
		prioritized.AddWithOpts(priorityqueue.AddOpts{Priority: new(crhandler.LowPriority)}, request)
	} else {
		q.Add(request)
	}
}

// tick is a run of a source that waits to be enqueued or, with [TickSource.Reconciler], for its reconcile.
type tick struct {
	scheduled, next time.Time
	steered         steeredRun
	cause           Cause
	// due is zero for a retry.
	due time.Duration

	servesSlot, asked, enqueued bool
}

// tickLocked turns a run that has just been claimed into a tick. One that is still waiting absorbs it.
func (s *scheduler[T]) tickLocked(r *run[T], asked bool, due time.Duration, now instant) {
	t := r.task
	k := s.waitingTicks[t]
	if k == nil {
		k = &tick{due: due}
		s.waitingTicks[t] = k
	}
	if r.servesSlot || !k.servesSlot {
		k.scheduled, k.servesSlot = r.scheduled, r.servesSlot
	}
	if !k.asked {
		k.cause = r.cause
	}
	k.next, k.asked, k.enqueued = r.next, k.asked || asked, false
	k.steered.windowCloses = t.WindowCloses(now.Time)
	if r.steered != nil && r.steered.request != "" {
		k.steered.request = r.steered.request
	}
	if !s.seesReconciles.Load() {
		s.metrics.lateness.Observe(max(now.Elapsed-due, 0).Seconds())
		s.finishRunLocked(r, &outcome{ended: now})
		return
	}
	s.releaseRunLocked(r, now)
}

// enqueueLocked enqueues the task's tick. That of a request waits until the cache shows its record, which
// would otherwise make the reconciler's own write conflict.
func (s *scheduler[T]) enqueueLocked(t *taskEntry[T], k *tick) {
	if k.enqueued || k.steered.request != "" && !t.writes.ShowsRecord() && s.state == StateActive {
		return
	}
	k.enqueued = true
	key, asked := client.ObjectKeyFromObject(t.obj), k.asked
	s.mu.afterUnlock(func() { s.ticks.add(key, asked) })
	if !s.seesReconciles.Load() {
		delete(s.waitingTicks, t)
	}
}

// tickReconciler is the result of [TickSource.Reconciler].
type tickReconciler[T client.Object] struct {
	engine *engine[T]
	inner  reconcile.Reconciler
}

var errReconcilePanicked = errors.New("the reconciler panicked")

// Reconcile implements [reconcile.Reconciler].
func (w tickReconciler[T]) Reconcile(ctx context.Context, req reconcile.Request) (result reconcile.Result, err error) {
	s := w.engine.schedulerOf(req.NamespacedName)
	paused := w.engine.isPaused(ctx, req.NamespacedName)
	r, known := s.beginReconcile(req.NamespacedName, paused)
	switch {
	case r != nil:
		ctx = context.WithValue(ctx, runKey{}, r)
		ctx = log.IntoContext(ctx, log.FromContext(ctx, runIDKey, r.id.String()))
		if _, inTerm := term.InfoFrom(s.ctx); !inTerm {
			var release func()
			ctx, release = s.untilStop(ctx)
			defer release()
		}
	case paused && (!known || !w.engine.isPaused(ctx, req.NamespacedName)):
		return reconcile.Result{RequeueAfter: time.Second}, nil // the source may not see the pause end
	case paused:
		return reconcile.Result{RequeueAfter: w.engine.untilPauseEnds(ctx, req.NamespacedName)}, nil
	}
	err = errReconcilePanicked
	if known {
		defer func() { s.endReconcile(req.NamespacedName, r, err) }()
	}
	return w.inner.Reconcile(ctx, req)
}

// untilStop is for a stock manager, which stops the source before it cancels the reconciles that the source
// waits for.
func (s *scheduler[T]) untilStop(ctx context.Context) (_ context.Context, release func()) {
	ctx, cancel := context.WithCancel(ctx)
	unhook := context.AfterFunc(s.ctx, cancel)
	return ctx, func() {
		unhook()
		cancel()
	}
}

// isPaused reads the cache, since a reconcile may come before the source has heard of the object.
func (e *engine[T]) isPaused(ctx context.Context, key types.NamespacedName) bool {
	if !e.opts.Controls {
		return false
	}
	obj, err := e.cache.Get(ctx, key)
	return err == nil && e.restsWhilePaused(obj)
}

func (e *engine[T]) restsWhilePaused(obj client.Object) bool {
	_, paused := e.pauseOf(obj)
	return paused && obj.GetDeletionTimestamp() == nil
}

// untilPauseEnds returns zero for a pause with no end. No event tells of the end of another, and an object that
// does not match has no task that would wait for it.
func (e *engine[T]) untilPauseEnds(ctx context.Context, key types.NamespacedName) time.Duration {
	obj, err := e.cache.Get(ctx, key)
	if err != nil {
		return 0
	}
	pause, _ := e.pauseOf(obj)
	if pause.Until.IsZero() {
		return 0
	}
	return min(max(pause.Until.Sub(e.now()), time.Millisecond), farFuture)
}

// beginReconcile returns the run for the object's tick, if it has one. known is false if s, which may be nil,
// is not active.
func (s *scheduler[T]) beginReconcile(key types.NamespacedName, paused bool) (r *run[T], known bool) {
	if s == nil {
		return nil, false
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.state != StateActive {
		return nil, false
	}
	if paused {
		s.resting[key] = struct{}{}
	}
	t := s.tasks[key.Namespace][key.Name]
	k := s.waitingTicks[t]
	if k == nil || !k.enqueued || t.run != nil || paused && k.steered.request == "" {
		return nil, true
	}
	leave, ok := s.admit(t.obj)
	if !ok {
		return nil, true
	}
	now := s.clock.Now()
	delete(s.waitingTicks, t)
	r = &run[T]{task: t, obj: t.obj, scheduled: k.scheduled, next: k.next, cause: k.cause, steered: &k.steered, servesSlot: k.servesSlot, attempt: 1 + t.Failures()}
	s.beginRunLocked(r, leave, now)
	if k.due != 0 {
		s.metrics.lateness.Observe(max(now.Elapsed-max(k.due, t.ReleasedAt()), 0).Seconds())
	}
	return r, true
}

// endReconcile takes r, which is nil for a reconcile that had no tick. Such a one can only end a failure.
func (s *scheduler[T]) endReconcile(key types.NamespacedName, r *run[T], err error) {
	now := s.clock.Now()
	s.mu.Lock()
	defer s.mu.Unlock()
	if r != nil {
		s.metrics.duration.Observe((s.realAt(now) - r.started).Seconds())
		failure := task.Classify(err, 0)
		r.outdated = true // so that a terminal error does not park the task: no reconcile may end the schedule
		if failure != nil && !failure.Terminal && !r.ended && s.state == StateActive && s.waitingTicks[r.task] == nil {
			s.waitingTicks[r.task] = &tick{scheduled: r.scheduled, next: r.next, cause: CauseRetry, servesSlot: r.servesSlot, enqueued: true} // by the controller
		}
		s.finishRunLocked(r, &outcome{failure: failure, ended: now})
	} else if t := s.tasks[key.Namespace][key.Name]; t != nil && err == nil && t.Failures() > 0 {
		s.recordSuccessLocked(t)
		s.advanceLocked(t, now)
	}
}

// wakeLocked enqueues an object whose reconciles a pause has dropped, once that has ended.
func (s *scheduler[T]) wakeLocked(obj T, gone bool) {
	if len(s.resting) == 0 {
		return
	}
	key := client.ObjectKeyFromObject(obj)
	if _, rests := s.resting[key]; rests && (gone || !s.restsWhilePaused(obj)) {
		delete(s.resting, key)
		s.mu.afterUnlock(func() { s.ticks.add(key, true) })
	}
}
