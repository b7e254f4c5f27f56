package timers

import (
	"time"

	"github.com/tenure-operator/tenure/pkg/timers/internal/schedule"
	"github.com/tenure-operator/tenure/pkg/timers/internal/task"
)

// planLocked works out the task's next slot, and advances the task. If the adopter wrote the Schedule,
// that happens when the caller releases the lock.
func (s *scheduler[T]) planLocked(t *taskEntry[T], now instant) { s.planAfterLocked(t, nil, now) }

// planAfterLocked is planLocked that also tells the slot to a run that is about to start, if there is one.
func (s *scheduler[T]) planAfterLocked(t *taskEntry[T], starting *run[T], now instant) {
	query, ok := t.BeginPlan(&s.policy, now)
	if !ok {
		s.advanceLocked(t, now)
		return
	}
	if t.HasUserSchedule() {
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
func (s *scheduler[T]) deferPlanLocked(t *taskEntry[T], starting *run[T], query schedule.Query, now instant) {
	ticket := t.DeferPlan()
	s.pool.Remove(t, now)
	s.mu.afterUnlock(func() {
		plan := query.Answer()
		s.mu.Lock()
		defer s.mu.Unlock()
		if starting != nil {
			starting.next = plan.Slot
		}
		if s.state != StateInactive && t.ResumePlan(ticket) {
			s.setSlotLocked(t, plan, now)
		}
	})
}

func (s *scheduler[T]) setSlotLocked(t *taskEntry[T], plan schedule.Plan, now instant) {
	if t.Live() {
		t.SetPlan(plan)
		s.setScheduleErrorLocked(t, plan.Err)
	}
	s.advanceLocked(t, now)
}

// advanceLocked queues whatever the task should do next, and drops its record if that is nothing, ever.
func (s *scheduler[T]) advanceLocked(t *taskEntry[T], now instant) {
	if s.state == StateInactive {
		return
	}
	settled := s.syncWritesLocked(t)
	if t.Requested() {
		s.acceptLocked(t, now)
	}
	if k := s.waitingTicks[t]; k != nil {
		s.enqueueLocked(t, k)
	}
	due, ok := s.dueLocked(t, now)
	if t.awaitsToken && (!ok || due > now.Elapsed || t.awaitsWrites) {
		s.leaveLineLocked(t)
	}
	if ok && (s.mayRunLocked(t) || !t.Live() && t.run == nil) {
		s.pool.Put(t, due, now)
		return
	}
	s.pool.Remove(t, now)

	if t.presence == task.Wanted || t.run != nil || !settled || s.needsCleanupLocked(t) {
		return
	}
	s.forgetWritesLocked(t)
	delete(s.cleanups, t)
	namespace, name := t.obj.GetNamespace(), t.obj.GetName()
	if names := s.tasks[namespace]; names[name] == t {
		delete(names, name)
		if len(names) == 0 {
			delete(s.tasks, namespace)
		}
	}
}

// dueLocked returns the task's deadline in the pool, if it is to have one. It has none while it waits for a window.
func (s *scheduler[T]) dueLocked(t *taskEntry[T], now instant) (due time.Duration, ok bool) {
	if o := s.openingOf[t]; o != nil {
		s.leaveOpeningLocked(t, o)
		t.Release(now.Elapsed)
	}
	if s.state != StateActive {
		return 0, false
	}
	if !t.Live() {
		return s.cleanupDueLocked(t)
	}
	if t.Paused() {
		s.awaitEndOfPauseLocked(t, now)
	}
	due, ok = t.Due(&s.policy, now)
	if ok && due <= now.Elapsed && s.policy.Steers {
		if opens, closed := t.WindowOpens(now.Time); closed {
			s.awaitOpeningLocked(t, due, opens, now)
			return 0, false
		}
	}
	return due, ok
}

// mayRunLocked reports whether the task is free to start a run once one is due.
func (s *scheduler[T]) mayRunLocked(t *taskEntry[T]) bool {
	return t.run == nil && !t.Planning() && !t.awaitsWrites
}

func (s *scheduler[T]) runNowLocked(t *taskEntry[T]) {
	t.Force()
	s.advanceLocked(t, s.clock.Now())
}
