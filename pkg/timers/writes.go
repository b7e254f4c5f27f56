package timers

import (
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tenure-operator/tenure/internal/controls"
	"github.com/tenure-operator/tenure/pkg/timers/internal/writeback"
)

func (e *engine[T]) newDispatcher() *writeback.Dispatcher[T] {
	opts := writeback.Options[T]{
		Finalizer: e.opts.Finalizer, RecordKey: controls.RecordKey(e.opts.Name), Runs: e.opts.Workers, Grace: e.opts.Grace,
		CleansUp: e.opts.OnDelete != nil,
		Matches:  func(obj T) bool { return e.evaluate(obj).Unwanted == nil },
	}
	if e.writesAnything() {
		opts.Sharers = &e.siblings.sharers
	}
	return writeback.NewDispatcher(e.api, opts)
}

func (e *engine[T]) writesAnything() bool {
	return e.opts.PatchStatus || e.opts.Finalizer != "" || e.opts.Controls
}

// trackWritesLocked gives a task the write state for a new UID, if it needs one.
func (s *scheduler[T]) trackWritesLocked(t *taskEntry[T], obj T) {
	s.forgetWritesLocked(t)
	if s.writesAnything() {
		t.writes = s.writer.Track(obj)
	}
}

func (s *scheduler[T]) forgetWritesLocked(t *taskEntry[T]) {
	if t.writes != nil {
		t.writes.Forget()
		t.writes, t.awaitsWrites = nil, false
		s.notifyProgressLocked()
	}
}

// syncWritesLocked tells the writer what the task needs, and reports whether nothing of that is left to do.
func (s *scheduler[T]) syncWritesLocked(t *taskEntry[T]) (settled bool) {
	if t.writes == nil {
		return true
	}
	state := t.writes.Want(s.finalizerGoalLocked(t))
	t.awaitsWrites = !state.Runnable
	if state.LostFinalizer {
		s.logAbout(t.obj, writeback.ErrFinalizerRemoved, "Restoring the finalizer")
	}
	s.notifyProgressLocked()
	return state.Settled
}

// finalizerGoalLocked says what should become of the task's finalizer.
func (s *scheduler[T]) finalizerGoalLocked(t *taskEntry[T]) writeback.Goal {
	switch {
	case s.opts.Finalizer == "":
		return writeback.Leave
	case t.Live() && s.ctx.Err() == nil:
		return writeback.Add
	case t.Live() || t.run != nil || s.needsCleanupLocked(t):
		return writeback.Leave
	default:
		return t.presence.FinalizerGoal(s.cache.Departure(t.obj.GetNamespace()))
	}
}

// viewLocked returns the newest known state of the task's object.
func (t *taskEntry[T]) viewLocked() writeback.View[T] {
	if t.writes == nil {
		return writeback.View[T]{Object: t.obj}
	}
	return t.writes.View()
}

// resolve returns a private copy of the object with the edits made.
func (e *engine[T]) resolve(view writeback.View[T]) (T, error) {
	return e.api.WithEdits(e.copy(view.Object), view)
}

// written is the writer's callback.
func (s *scheduler[T]) written(writes *writeback.Object[T], result writeback.Result[T]) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.notifyProgressLocked()
	t := s.tasks[result.Object.GetNamespace()][result.Object.GetName()]
	if result.Err != nil && s.state != StateInactive {
		s.reportFailedWrite(result)
	}
	if t == nil || t.writes != writes {
		return
	}
	if result.Operation == writeback.WriteStatus && result.Failures == 0 && !t.IsOrdinary(&s.policy) {
		s.noteChange()
	}
	if result.Operation == writeback.WriteRecord && t.Live() {
		// The cache may show the record only after the last checkpoint.
		record, ok := controls.LastRecord(writes.View().Object.GetAnnotations(), s.opts.Name)
		if ok && record.Result.HasRun() && t.RecordStored(record.Request) {
			s.noteChange()
		}
	}
	if result.Operation != "" && t.Live() {
		s.reportHealthLocked(t, t.SetWriteError(writes.Err()))
	}
	s.advanceLocked(t, s.clock.Now())
}

// writeDelayLocked returns a function that waits a while, with the lock released, if status writes lag
// and the task's run should not start yet. Otherwise it returns nil.
func (s *scheduler[T]) writeDelayLocked(t *taskEntry[T], now instant) (wait func()) {
	if !s.opts.PatchStatus || !t.Live() || !s.mayRunLocked(t) || !s.mayStart() {
		return nil
	}
	relief := t.writes.Backpressure()
	if relief == nil {
		return nil
	}
	due, _ := t.Due(&s.policy, now)
	s.reportLagLocked(t.obj, now.Elapsed-max(due, t.Seen()), now.Elapsed)
	return func() {
		timer := time.NewTimer(writeback.BackpressurePoll)
		defer timer.Stop()
		select {
		case <-relief:
		case <-timer.C:
		case <-s.ctx.Done():
		}
	}
}

// copy returns a deep copy with its kind set, as a read from the cache does.
func (e *engine[T]) copy(obj T) T {
	obj = obj.DeepCopyObject().(T)
	if typeMeta, ok := obj.GetObjectKind().(*metav1.TypeMeta); ok {
		*typeMeta = e.cache.TypeMeta()
	}
	return obj
}
