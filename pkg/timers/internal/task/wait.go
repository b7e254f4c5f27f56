package task

import (
	"time"

	"github.com/tenure-operator/tenure/internal/inquiry"
	"github.com/tenure-operator/tenure/pkg/timers/internal/duequeue"
)

// Wait says what keeps a live task from starting a run, and when it will if that is known. It follows
// [Task.Due]. [inquiry.Backlog] means that nothing in the task does, and comes with the time since which that is so.
func (t *Task) Wait(p *Policy, now duequeue.Instant) (_ inquiry.Reason, at time.Time) {
	due, ok := t.Due(p, now)
	_, retries := t.Retry()
	_, closed := t.WindowOpens(later(now.Time, now.At(due)))
	switch next := t.Forecast(p, false, now); {
	case ok && t.Forced():
		return inquiry.Backlog, now.Time
	case t.Paused():
		return inquiry.Paused, t.runAfterPause(p, now)
	case t.HasScheduleError():
		return inquiry.BadSchedule, time.Time{}
	case t.Parked():
		return inquiry.Parked, time.Time{}
	case !ok:
		return inquiry.Unscheduled, time.Time{}
	case closed, due > now.Elapsed && !retries && !next.Equal(t.slot):
		return inquiry.Window, next
	case due <= now.Elapsed:
		return inquiry.Backlog, now.At(max(due, t.seen, t.ReleasedAt()))
	case retries && due != now.Deadline(t.slot):
		return inquiry.Backoff, next
	case !t.heldBack().IsZero(), t.seen+t.Settings().Delay >= due:
		return inquiry.Delayed, next
	default:
		return inquiry.Scheduled, next
	}
}

// runAfterPause returns zero if the pause has no end, or no run will follow it.
func (t *Task) runAfterPause(p *Policy, now duequeue.Instant) time.Time {
	switch due, ok := t.plannedDue(p, now); {
	case !ok || t.PausedUntil().IsZero():
		return time.Time{}
	case !t.slot.IsZero() && due == now.Deadline(t.slot):
		return t.opening(later(t.PausedUntil(), t.slot))
	default:
		return t.opening(later(t.PausedUntil(), now.At(due)))
	}
}
