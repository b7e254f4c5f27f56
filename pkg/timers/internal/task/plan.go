package task

import (
	"time"

	"github.com/tenure-operator/tenure/pkg/timers/internal/duequeue"
	"github.com/tenure-operator/tenure/pkg/timers/internal/schedule"
)

// Ticket identifies a deferred plan.
type Ticket uint16

// BeginPlan supersedes any deferred plan, and returns the query for the next slot, unless the task is not live.
// Pass its answer to [Task.SetPlan].
func (t *Task) BeginPlan(p *Policy, now duequeue.Instant) (query schedule.Query, ok bool) {
	t.version++
	t.planning = false
	if !t.live {
		return query, false
	}

	t.timing, _ = t.timing.Realigned(now.Time)
	return t.query(p, now), true
}

func (t *Task) query(p *Policy, now duequeue.Instant) schedule.Query {
	query := schedule.Query{Timing: t.timing, Start: now.At(t.seen), Spread: p.Spread, Instead: t.nextRunAt()}
	delay := t.Settings().Delay
	if t.timing.History == schedule.NoHistory {
		query.Start = t.timing.Anchor.Add(delay)
	}
	if delay > 0 && t.timing.History != schedule.Ran {
		query.NotBefore = now.At(t.seen + delay)
	}
	if p.Idle > 0 || p.Daemon {
		query.NotBefore = later(query.NotBefore, now.At(t.idleAt(p)))
	}
	return query
}

// SetPlan makes the plan's slot the upcoming one.
func (t *Task) SetPlan(plan schedule.Plan) {
	t.slot = plan.Slot
	if t.steering != nil {
		t.held = plan.HeldBack
	}
}

// Slot returns the upcoming slot, or zero.
func (t *Task) Slot() time.Time { return t.slot }

// HasUserSchedule reports whether the adopter wrote the Schedule, so that it must be asked with no lock held.
func (t *Task) HasUserSchedule() bool { return schedule.IsUserCode(t.timing.Schedule) }

// DeferPlan notes that the query will be answered later. No run should start while [Task.Planning].
func (t *Task) DeferPlan() Ticket {
	t.planning = true
	return t.version
}

// ResumePlan reports whether a deferred plan is still the latest, and if so ends the wait for it.
func (t *Task) ResumePlan(ticket Ticket) bool {
	if t.version != ticket {
		return false
	}
	t.planning = false
	return true
}

// Planning reports whether a deferred plan is under way.
func (t *Task) Planning() bool { return t.planning }

// WallClockJumped reports whether the slot was planned by a wall clock that has since jumped.
func (t *Task) WallClockJumped(now duequeue.Instant) bool {
	_, jumped := t.timing.Realigned(now.Time)
	return jumped
}

func (t *Task) idleAt(p *Policy) time.Duration { return t.lastEdit() + p.Idle }

func later(a, b time.Time) time.Time {
	if !b.IsZero() && b.After(a) {
		return b
	}
	return a
}
