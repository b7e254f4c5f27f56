package agenda

import (
	"time"

	"github.com/tenure-operator/tenure/pkg/timers/internal/duequeue"
	"github.com/tenure-operator/tenure/pkg/timers/internal/slots"
)

// Due returns when the next run is due, if one is. It weighs the upcoming slot against requests, a pause,
// RunNow, retries and windows.
func (a *Agenda) Due(p *Policy, now duequeue.Instant) (due time.Duration, ok bool) {
	switch {
	case !a.live:
		return 0, false
	case a.Steering.Requested():
		return now.Elapsed, true
	case a.Steering.Paused():
		return 0, false
	case a.forced:
		return now.Elapsed, true
	case !a.slot.IsZero():
		due = now.Deadline(a.slot)
	}

	if a.failure != nil {
		if a.timing.Schedule == nil {
			return 0, false // no schedule means no retry either
		}
		due = a.failure.NextRun(due, a.idleAt(p))
	}
	if due == 0 {
		return 0, false
	}
	return a.Steering.Hold(due, now), true
}

// Forecast returns the time of the next run as it is shown to the adopter, or zero.
func (a *Agenda) Forecast(p *Policy, running bool, now duequeue.Instant) time.Time {
	switch due, ok := a.Due(p, now); {
	case ok && a.Forced():
		return now.Time
	case a.Steering.Paused():
	case running, ok && !a.slot.IsZero() && due == now.Deadline(a.slot):
		return a.Steering.Opening(a.slot)
	case ok:
		return a.Steering.Opening(now.At(due))
	}
	return time.Time{}
}

// Patience returns how much longer a run that was due then may be kept waiting. Waiting must cost no slot:
// neither this task's, nor that of one that is queued behind it.
func (a *Agenda) Patience(p *Policy, due time.Duration, now duequeue.Instant) time.Duration {
	switch {
	case p.MaxLateness <= 0:
		return duequeue.FarFuture
	case a.Forced():
		return 0
	}
	late := now.Elapsed - due
	if !a.slot.IsZero() {
		late = max(late, now.Time.Sub(a.slot))
	}
	return p.MaxLateness/2 - late
}

// BeginRun uses up what [Agenda.Force] asked for, and returns the run's attempt, counted from 1.
func (a *Agenda) BeginRun() (attempt int32) {
	a.forced = false
	return 1 + a.failure.Failures()
}

// Backlog is a copy of all that decides which slot a run serves, so that it can be found with no lock held.
type Backlog struct {
	timing     slots.Timing
	first, now time.Time
	spread     time.Duration
}

// Latest returns the last slot that is due. It calls Schedule.Next.
func (b *Backlog) Latest() time.Time { return b.timing.Latest(b.first, b.now, b.spread) }

// TakeBacklog returns the slots that are due for a run that has begun, if any are. Pass the latest to
// [Agenda.ServeSlot].
func (a *Agenda) TakeBacklog(p *Policy, now duequeue.Instant) (_ Backlog, ok bool) {
	first := a.slot
	if first.IsZero() || first.After(now.Time) {
		return Backlog{}, false
	}
	if a.Steering.TakeNextRun() {
		first = now.Time // it is not one of the schedule's, so those count from here
	}
	if i, ok := a.timing.Schedule.(slots.Interval); ok && !i.Waits && a.timing.History == slots.NoHistory && a.Steering.Settings().Delay+p.Idle+p.Spread == 0 {
		// Counting from first sight would make objects that queued for their first run queue at every slot.
		first = now.Time
	}
	return Backlog{timing: a.timing, first: first, now: now.Time, spread: p.Spread}, true
}

// ServeSlot records that a run serves slot. The next plan counts from there.
func (a *Agenda) ServeSlot(slot time.Time, now duequeue.Instant) {
	if _, ok := a.timing.Schedule.(slots.Interval); ok && a.timing.History == slots.Recorded {
		slot = now.Time.Add(slot.Sub(now.Time)) // the same time, with a monotonic reading from here on
	}
	a.timing = a.timing.WithRun(slot)
	a.failure.SlotBegan()
}

// EndRun reports whether the schedule counts from the end of a run, so that a new plan is needed.
func (a *Agenda) EndRun(now duequeue.Instant) (replan bool) {
	if i, ok := a.timing.Schedule.(slots.Interval); !ok || !i.FromReturn {
		return false
	}
	a.timing = a.timing.WithRun(now.Time)
	return true
}
