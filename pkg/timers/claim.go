package timers

import (
	"time"

	"github.com/tenure-operator/tenure/internal/controls"
	"github.com/tenure-operator/tenure/pkg/timers/internal/writeback"
)

// admissionRetry is how long a task waits after the owner has refused its run.
const admissionRetry = 100 * time.Millisecond

// startRun returns the run that the worker is to execute, if any, and a current reading of the clock.
func (s *scheduler[T]) startRun(t *taskEntry[T], now instant) (r *run[T], view writeback.View[T], _ instant) {
	s.mu.Lock()
	defer s.mu.Unlock()

	if !t.Live() && s.opts.OnDelete != nil {
		return s.claimCleanupLocked(t, now), t.viewLocked(), now
	}

	// 1. Wait while status writes lag.
	for wait := s.writeDelayLocked(t, now); wait != nil; wait = s.writeDelayLocked(t, now) {
		s.mu.Unlock()
		wait()
		now = s.clock.Now()
		s.mu.Lock()
	}

	// 2. Claim the task, so that no other run of it can start.
	forced := t.Forced()
	retrySlot, retry := t.Retry()
	r, due := s.claimLocked(t, now)
	if r == nil {
		return nil, view, now
	}

	// 3. Find the slot that the run serves, and plan the next.
	proceed := true
	switch backlog, slotDue := t.TakeBacklog(&s.policy, now); {
	case slotDue:
		if t.HasUserSchedule() {
			s.mu.Unlock()
			s.takeSlot(r, backlog.Latest(), now)
			s.mu.Lock()
			proceed = !r.ended && s.wouldAdmit(r.obj) // the Lease may have expired meanwhile
		} else {
			s.takeSlotLocked(r, backlog.Latest(), now)
		}
		due = max(due, now.Deadline(r.scheduled))
		if !forced && !retry && s.opts.MaxLateness > 0 && now.Time.Sub(r.scheduled) > s.opts.MaxLateness {
			proceed, r.servesSlot = false, false
			s.noteChange()
			s.tokens.PassOn(t.Settings().Limiter)
			s.metrics.skipped.Inc()
			t.noteResult(runSkipped, now)
			s.logAbout(t.obj, nil, "Skipping a slot that is too late", "slot", r.scheduled)
		}
	case retry && !forced:
		r.scheduled = retrySlot
	}
	if !proceed {
		s.takeBackLocked(r, now)
		s.releaseRunLocked(r, now)
		return nil, view, now
	}

	// 4. Hand the run to the controller, to its own goroutine or to the worker.
	due = max(due, t.Seen(), t.ReleasedAt())
	r.cause = causeOf(r, forced, retry, now)
	if s.ticks != nil {
		s.tickLocked(r, forced, due, now)
		return nil, view, now
	}
	s.metrics.lateness.Observe(max(now.Elapsed-due, 0).Seconds())
	if s.daemon != nil {
		s.answerLocked(r, controls.Started, "", now)
		s.launchDaemonLocked(r, t.viewLocked(), now)
		return nil, view, now
	}
	if s.opts.PatchStatus {
		return r, t.writes.BeginRun(), now
	}
	return r, t.viewLocked(), now
}

// claimLocked claims the task for a run, and returns when that was due. It returns nil if there is to be none.
func (s *scheduler[T]) claimLocked(t *taskEntry[T], now instant) (r *run[T], due time.Duration) {
	// The task may have changed since the pool took it from the queue.
	if s.state != StateActive || !t.Live() || !s.mayRunLocked(t) {
		return nil, 0
	}
	if t.WallClockJumped(now) {
		s.planLocked(t, now)
		return nil, 0
	}
	due, ok := t.Due(&s.policy, now)
	if _, closed := t.WindowOpens(now.Time); !ok || due > now.Elapsed || closed {
		s.advanceLocked(t, now) // the wall clock was set back, or a window has closed
		return nil, 0
	}
	leave, ok := s.admit(t.obj)
	if !ok {
		s.pool.Put(t, now.Elapsed+admissionRetry, now)
		return nil, 0
	}
	if s.policy.Steers && !s.takeTokenLocked(t) {
		leave()
		return nil, 0
	}

	r = &run[T]{task: t, obj: t.obj, attempt: t.BeginRun(), scheduled: now.Time, next: t.Slot()}
	steered := steeredRun{t.TakeRequest(), t.WindowCloses(now.Time)}
	if steered != (steeredRun{}) {
		r.steered = new(steered)
	}
	s.beginRunLocked(r, leave, now)
	return r, due
}

// beginRunLocked makes r its task's run. leave is from admit.
func (s *scheduler[T]) beginRunLocked(r *run[T], leave func(), now instant) {
	r.task.run, r.leave, r.started = r, leave, s.realAt(now)
	r.id = newRunID()
	s.running.add(r)
	r.ctx.begin(s.contexts, r)
}

// takeSlot is takeSlotLocked for an adopter's Schedule. When it returns, the deferred plan has set r.next.
func (s *scheduler[T]) takeSlot(r *run[T], slot time.Time, now instant) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.takeSlotLocked(r, slot, now)
}

// takeSlotLocked records that the run serves slot, and plans the task's next slot from there.
func (s *scheduler[T]) takeSlotLocked(r *run[T], slot time.Time, now instant) {
	t := r.task
	r.scheduled, r.servesSlot = slot, true
	if r.ended || s.state == StateInactive {
		return
	}
	t.ServeSlot(slot, now)
	s.planAfterLocked(t, r, now)
}
