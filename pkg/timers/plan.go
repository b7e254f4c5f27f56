package timers

import (
	"time"

	"github.com/tenure-operator/tenure/pkg/timers/internal/slots"
)

// planLocked works out the task's next slot, and advances the task. If the adopter wrote the Schedule,
// that happens when the caller releases the lock.
func (s *scheduler[T]) planLocked(t *task[T], now instant) { s.planAfterLocked(t, nil, now) }

// planAfterLocked is planLocked that also tells the slot to a run that is about to start, if there is one.
func (s *scheduler[T]) planAfterLocked(t *task[T], starting *run[T], now instant) {
	t.version++
	t.planning = false
	if !t.live {
		s.advanceLocked(t, now)
		return
	}

	s.watchWallClockLocked(t, now)
	t.timing, _ = t.timing.Realigned(now.Time)
	query := slots.Query{Timing: t.timing, Start: now.At(t.seen), Spread: s.opts.Spread, Instead: t.steering.NextRun()}
	delay := t.steering.Settings().Delay
	if t.timing.History == slots.NoHistory {
		query.Start = t.timing.Anchor.Add(delay)
	}
	if delay > 0 && t.timing.History != slots.Ran {
		query.NotBefore = now.At(t.seen + delay)
	}
	if s.opts.Idle > 0 || s.daemon != nil {
		query.NotBefore = later(query.NotBefore, now.At(s.idleAtLocked(t)))
	}

	if slots.IsUserCode(t.timing.Schedule) {
		s.deferPlanLocked(t, starting, query, now)
		return
	}
	plan := query.Answer()
	if starting != nil {
		starting.next = plan.Slot
	}
	s.setSlotLocked(t, plan, now)
}

// deferPlanLocked keeps the task from running, and answers the query once the lock is released. The
// answer is dropped if the task has been planned again by then.
func (s *scheduler[T]) deferPlanLocked(t *task[T], starting *run[T], query slots.Query, now instant) {
	t.planning = true
	s.pool.Remove(t, now)
	version := t.version
	s.mu.AfterUnlock(func() {
		plan := query.Answer()
		s.mu.Lock()
		defer s.mu.Unlock()
		if starting != nil {
			starting.next = plan.Slot
		}
		if t.version == version && s.state != StateInactive {
			t.planning = false
			s.setSlotLocked(t, plan, now)
		}
	})
}

func (s *scheduler[T]) setSlotLocked(t *task[T], plan slots.Plan, now instant) {
	if t.live {
		t.slot, t.heldBack = plan.Slot, plan.HeldBack
		s.setScheduleErrorLocked(t, plan.Err)
	}
	s.advanceLocked(t, now)
}

func (s *scheduler[T]) idleAtLocked(t *task[T]) time.Duration {
	return t.steering.EditedAt() + s.opts.Idle
}

// advanceLocked queues whatever the task should do next, and drops its record if that is nothing, ever.
func (s *scheduler[T]) advanceLocked(t *task[T], now instant) {
	if s.state == StateInactive {
		return
	}
	settled := s.syncWritesLocked(t)
	if t.steering.Requested() {
		s.acceptLocked(t, now)
	}
	due, ok := s.nextRunLocked(t, now)
	ok = ok && s.state == StateActive
	if t.awaitsToken && (!ok || due > now.Elapsed || t.awaitsWrites) {
		s.leaveLineLocked(t)
	}
	if ok && s.mayRunLocked(t) {
		s.pool.Put(t, due, now)
		return
	}
	s.pool.Remove(t, now)

	if t.wanted || t.run != nil || !settled {
		return
	}
	s.forgetWritesLocked(t)
	namespace, name := t.obj.GetNamespace(), t.obj.GetName()
	if names := s.tasks[namespace]; names[name] == t {
		if delete(names, name); len(names) == 0 {
			delete(s.tasks, namespace)
		}
	}
}

// mayRunLocked reports whether the task is free to start a run once one is due.
func (s *scheduler[T]) mayRunLocked(t *task[T]) bool {
	return t.run == nil && !t.planning && !t.awaitsWrites
}

// nextRunLocked weighs the upcoming slot against requests, a pause, RunNow, retries and windows.
func (s *scheduler[T]) nextRunLocked(t *task[T], now instant) (due time.Duration, ok bool) {
	switch {
	case !t.live:
		return 0, false
	case t.steering.Requested():
		return now.Elapsed, true
	case t.steering.Paused():
		return 0, false
	case t.forced:
		return now.Elapsed, true
	case !t.slot.IsZero():
		due = now.Deadline(t.slot)
	}

	if t.failure != nil {
		if t.timing.Schedule == nil {
			return 0, false // no schedule means no retry either
		}
		due = t.failure.NextRun(due, s.idleAtLocked(t))
	}
	if due == 0 {
		return 0, false
	}
	return t.steering.Hold(due, now), true
}

func (s *scheduler[T]) runNowLocked(t *task[T]) {
	t.forced = true
	s.advanceLocked(t, s.clock.Now())
}

func later(a, b time.Time) time.Time {
	if !b.IsZero() && b.After(a) {
		return b
	}
	return a
}
