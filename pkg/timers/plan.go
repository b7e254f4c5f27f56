package timers

import (
	"time"

	"github.com/tenure-operator/tenure/pkg/timers/internal/slots"
)

// slotQuery is a copy of what decides a task's next slot, so that it can be answered without the lock.
type slotQuery struct {
	timing           slots.Timing
	start, notBefore time.Time
	spread           time.Duration
}

// plannedSlot is the answer to a slotQuery.
type plannedSlot struct {
	at time.Time
	// heldBack is true if the slot was put off until notBefore.
	heldBack bool
	err      error
}

// answer calls Schedule.Next.
func (q *slotQuery) answer() plannedSlot {
	slot, err := q.timing.Upcoming(q.start, q.spread)
	if !slot.IsZero() && q.notBefore.After(slot) {
		return plannedSlot{at: q.notBefore, heldBack: true, err: err}
	}
	return plannedSlot{at: slot, err: err}
}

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
	query := slotQuery{timing: t.timing, start: now.At(t.seen), spread: s.opts.Spread}
	if t.timing.History == slots.NoHistory {
		query.start = t.timing.Anchor.Add(t.delay)
	}
	if t.delay > 0 && t.timing.History != slots.Ran {
		query.notBefore = now.At(t.seen + t.delay)
	}
	if s.opts.Idle > 0 || s.daemon != nil {
		query.notBefore = later(query.notBefore, now.At(s.idleAtLocked(t)))
	}

	if slots.IsUserCode(t.timing.Schedule) {
		s.deferPlanLocked(t, starting, query, now)
		return
	}
	slot := query.answer()
	if starting != nil {
		starting.next = slot.at
	}
	s.setSlotLocked(t, slot, now)
}

// deferPlanLocked keeps the task from running, and answers the query once the lock is released. The
// answer is dropped if the task has been planned again by then.
func (s *scheduler[T]) deferPlanLocked(t *task[T], starting *run[T], query slotQuery, now instant) {
	t.planning = true
	s.pool.Remove(t, now)
	version := t.version
	s.mu.afterUnlock(func() {
		slot := query.answer()
		s.mu.Lock()
		defer s.mu.Unlock()
		if starting != nil {
			starting.next = slot.at
		}
		if t.version == version && s.state != StateInactive {
			t.planning = false
			s.setSlotLocked(t, slot, now)
		}
	})
}

func (s *scheduler[T]) setSlotLocked(t *task[T], slot plannedSlot, now instant) {
	if t.live {
		t.slot, t.heldBack = slot.at, slot.heldBack
		s.setScheduleErrorLocked(t, slot.err)
	}
	s.advanceLocked(t, now)
}

func (s *scheduler[T]) idleAtLocked(t *task[T]) time.Duration {
	return t.quietFrom + s.opts.Idle
}

// advanceLocked queues whatever the task should do next, and drops its record if that is nothing, ever.
func (s *scheduler[T]) advanceLocked(t *task[T], now instant) {
	if s.state == StateInactive {
		return
	}
	settled := s.syncWritesLocked(t)
	if due, ok := s.nextRunLocked(t, now); ok && s.state == StateActive && s.mayRunLocked(t) {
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

// nextRunLocked weighs the upcoming slot against retries and RunNow.
func (s *scheduler[T]) nextRunLocked(t *task[T], now instant) (due time.Duration, ok bool) {
	switch {
	case !t.live:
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
	return due, due != 0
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
