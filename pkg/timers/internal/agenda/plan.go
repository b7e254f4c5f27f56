package agenda

import (
	"time"

	"github.com/tenure-operator/tenure/pkg/timers/internal/duequeue"
	"github.com/tenure-operator/tenure/pkg/timers/internal/slots"
)

// Ticket identifies a deferred plan.
type Ticket uint16

// BeginPlan supersedes any deferred plan, and returns the query for the next slot, unless the agenda is not live.
// Pass its answer to [Agenda.SetPlan].
func (a *Agenda) BeginPlan(p *Policy, now duequeue.Instant) (query slots.Query, ok bool) {
	a.version++
	a.planning = false
	if !a.live {
		return query, false
	}

	a.timing, _ = a.timing.Realigned(now.Time)
	query = slots.Query{Timing: a.timing, Start: now.At(a.seen), Spread: p.Spread, Instead: a.Steering.NextRun()}
	delay := a.Steering.Settings().Delay
	if a.timing.History == slots.NoHistory {
		query.Start = a.timing.Anchor.Add(delay)
	}
	if delay > 0 && a.timing.History != slots.Ran {
		query.NotBefore = now.At(a.seen + delay)
	}
	if p.Idle > 0 || p.Daemon {
		query.NotBefore = later(query.NotBefore, now.At(a.idleAt(p)))
	}
	return query, true
}

// SetPlan makes the plan's slot the upcoming one.
func (a *Agenda) SetPlan(plan slots.Plan) { a.slot, a.heldBack = plan.Slot, plan.HeldBack }

// Slot returns the upcoming slot, or zero.
func (a *Agenda) Slot() time.Time { return a.slot }

// HasUserSchedule reports whether the adopter wrote the Schedule, so that it must be asked with no lock held.
func (a *Agenda) HasUserSchedule() bool { return slots.IsUserCode(a.timing.Schedule) }

// DeferPlan notes that the query will be answered later. No run should start while [Agenda.Planning].
func (a *Agenda) DeferPlan() Ticket {
	a.planning = true
	return a.version
}

// ResumePlan reports whether a deferred plan is still the latest, and if so ends the wait for it.
func (a *Agenda) ResumePlan(ticket Ticket) bool {
	if a.version != ticket {
		return false
	}
	a.planning = false
	return true
}

// Planning reports whether a deferred plan is under way.
func (a *Agenda) Planning() bool { return a.planning }

// FollowsWallClock is false if the next run depends only on the time that has passed.
func (a *Agenda) FollowsWallClock(p *Policy) bool {
	follows := true
	switch a.timing.Schedule.(type) {
	case nil, slots.Once, slots.Invalid:
		follows = false
	case slots.Interval:
		follows = p.ReadsLastRun || p.Spread > 0
	}
	return follows || a.Steering.FollowsWallClock()
}

// WallClockJumped reports whether the slot was planned by a wall clock that has since jumped.
func (a *Agenda) WallClockJumped(now duequeue.Instant) bool {
	_, jumped := a.timing.Realigned(now.Time)
	return jumped
}

func (a *Agenda) idleAt(p *Policy) time.Duration { return a.Steering.EditedAt() + p.Idle }

func later(a, b time.Time) time.Time {
	if !b.IsZero() && b.After(a) {
		return b
	}
	return a
}
