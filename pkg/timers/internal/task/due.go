package task

import (
	"time"

	"github.com/tenure-operator/tenure/pkg/timers/internal/duequeue"
	"github.com/tenure-operator/tenure/pkg/timers/internal/schedule"
)

// Due returns when the next run is due, if one is. It weighs the upcoming slot against requests, a pause,
// RunNow and retries. The run must also wait for [Task.WindowOpens].
func (t *Task) Due(p *Policy, now duequeue.Instant) (due time.Duration, ok bool) {
	switch {
	case !t.live:
		return 0, false
	case t.Requested():
		return now.Elapsed, true
	case t.Paused():
		return 0, false
	case t.forced:
		return now.Elapsed, true
	}
	return t.plannedDue(p, now)
}

// plannedDue is the part of [Task.Due] that weighs the slot against a retry.
func (t *Task) plannedDue(p *Policy, now duequeue.Instant) (due time.Duration, ok bool) {
	if !t.slot.IsZero() {
		due = now.Deadline(t.slot)
		if t.steering != nil && due <= now.Elapsed {
			due = now.Deadline(t.spreadInWindow(p))
		}
	}

	if t.health != nil {
		if t.timing.Schedule == nil {
			return 0, false // no schedule means no retry either
		}
		due = t.nextRun(due, t.idleAt(p))
	}
	return due, due != 0
}

// spreadInWindow returns when to run for the upcoming slot. Spread slots that fall outside the windows must
// not all run at the opening.
func (t *Task) spreadInWindow(p *Policy) time.Time {
	set := t.Settings().Windows
	if set == nil || p.Spread == 0 || t.slot.IsZero() {
		return t.slot
	}
	span := set.At(t.slot)
	if !span.Opens.After(t.slot) {
		return t.slot
	}
	length := span.Closes.Sub(span.Opens)
	if p.MaxLateness > 0 {
		length = min(length, (p.MaxLateness-span.Opens.Sub(t.slot))/2)
	}
	return span.Opens.Add(t.timing.OffsetWithin(length, p.Spread))
}

// WindowOpens returns when to look again at a run that is due now, if the windows are closed to it.
func (t *Task) WindowOpens(now time.Time) (opens time.Time, closed bool) {
	set := t.Settings().Windows
	if set == nil || t.Forced() {
		return opens, false
	}
	opens = set.At(now).Opens
	return opens, opens.After(now)
}

// Forecast returns the time of the next run as it is shown to the adopter, or zero.
func (t *Task) Forecast(p *Policy, running bool, now duequeue.Instant) time.Time {
	switch due, ok := t.Due(p, now); {
	case ok && t.Forced():
		return now.Time
	case t.Paused():
	case ok && !running && due <= now.Elapsed && t.Settings().Windows != nil:
		return t.opening(now.Time)
	case running, ok && !t.slot.IsZero() && due == now.Deadline(t.slot):
		return t.opening(t.spreadInWindow(p))
	case ok:
		return t.opening(now.At(due))
	}
	return time.Time{}
}

// BeginRun uses up what [Task.Force] asked for, and returns the run's attempt, counted from 1.
func (t *Task) BeginRun() (attempt int32) {
	t.forced = false
	return 1 + t.Failures()
}

// Backlog is a copy of all that decides which slot a run serves, so that it can be found with no lock held.
type Backlog struct {
	timing     schedule.Timing
	first, now time.Time
	spread     time.Duration
}

// Latest returns the last slot that is due. It calls Schedule.Next.
func (b *Backlog) Latest() time.Time { return b.timing.Latest(b.first, b.now, b.spread) }

// TakeBacklog returns the slots that are due for a run that has begun, if any are. Pass the latest to
// [Task.ServeSlot].
func (t *Task) TakeBacklog(p *Policy, now duequeue.Instant) (_ Backlog, ok bool) {
	first := t.slot
	if first.IsZero() || first.After(now.Time) {
		return Backlog{}, false
	}
	isNextRun := t.timing.History != schedule.Owed && t.takeNextRun()
	if t.steering != nil && t.next != nil {
		t.next.ranLast = isNextRun
	}
	if isNextRun {
		first = now.Time // it is not one of the schedule's, so those count from here
	}
	interval, isInterval := t.timing.Schedule.(schedule.Interval)
	if isInterval && !interval.Waits && t.timing.History == schedule.NoHistory && t.Settings().Delay+p.Idle+p.Spread == 0 {
		// Counting from first sight would make objects that queued for their first run queue at every slot.
		first = now.Time
	}
	return Backlog{timing: t.timing, first: first, now: now.Time, spread: p.Spread}, true
}

// ServeSlot records that a run serves slot. The next plan counts from there.
func (t *Task) ServeSlot(slot time.Time, now duequeue.Instant) {
	if _, ok := t.timing.Schedule.(schedule.Interval); ok && t.timing.History != schedule.Ran && t.timing.History != schedule.NoHistory {
		slot = now.Time.Add(slot.Sub(now.Time)) // the same time, with a monotonic reading from here on
	}
	t.timing = t.timing.WithRun(slot)
	t.slotBegan()
}

// EndRun reports whether the schedule counts from the end of a run, so that a new plan is needed.
func (t *Task) EndRun(now duequeue.Instant) (replan bool) {
	if i, ok := t.timing.Schedule.(schedule.Interval); !ok || !i.FromReturn || t.timing.History == schedule.Owed {
		return false
	}
	t.timing = t.timing.WithRun(now.Time)
	return true
}
