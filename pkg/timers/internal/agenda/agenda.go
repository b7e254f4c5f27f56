package agenda

import (
	"time"

	"github.com/cespare/xxhash/v2"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tenure-operator/tenure/pkg/timers/internal/changes"
	"github.com/tenure-operator/tenure/pkg/timers/internal/duequeue"
	"github.com/tenure-operator/tenure/pkg/timers/internal/evaluation"
	"github.com/tenure-operator/tenure/pkg/timers/internal/failure"
	"github.com/tenure-operator/tenure/pkg/timers/internal/slots"
	"github.com/tenure-operator/tenure/pkg/timers/internal/steering"
)

// Policy has the options that all agendas of a timer follow. It is passed to each call, because there may be
// millions of agendas.
type Policy struct {
	// Name is the timer's. It makes two timers spread one object differently.
	Name                      string
	Spread, Idle, MaxLateness time.Duration
	Retry                     failure.Policy
	// ReadsLastRun and ReadsSchedule are true if those come from the object.
	ReadsLastRun, ReadsSchedule bool
	Daemon, RestartOnChange     bool
}

// Agenda is all that decides when one object runs. The zero value has not begun, and has nothing due.
type Agenda struct {
	// Steering is nil if only the schedule and failures decide.
	Steering *steering.State
	// failure is nil while nothing fails.
	failure *failure.State
	timing  slots.Timing
	// slot is the upcoming slot, or zero.
	slot time.Time
	// seen is when the agenda began.
	seen time.Duration

	// version counts the plans, so that a deferred one can tell whether it is still the latest.
	version Ticket
	// live: it has begun and not ended. planning: a deferred plan is under way. forced: RunNow has asked for a run.
	live, planning, forced bool
	// heldBack is true if slot was put off by an initial delay or by Idle.
	heldBack bool
}

// Live reports whether the agenda has begun and not ended.
func (a *Agenda) Live() bool { return a.live }

// Seen returns when the agenda began.
func (a *Agenda) Seen() time.Duration { return a.seen }

// Begin starts the agenda of obj.
func (a *Agenda) Begin(p *Policy, obj metav1.Object, now duequeue.Instant) {
	a.live, a.seen = true, now.Elapsed
	a.Steering.Edited(now.Elapsed)
	if a.timing.History == slots.NoHistory {
		a.timing = a.timing.WithoutHistory(now.Time)
	}
	if p.Spread > 0 {
		a.timing.Phase = uint32(xxhash.Sum64String(p.Name+"/"+string(obj.GetUID())+"/"+obj.GetName()) >> 32)
	}
}

// End drops all that was due. It reports whether the last call of [Agenda.HealthChange] left the task failing.
func (a *Agenda) End(p *Policy) (wasFailing bool) {
	wasFailing = a.failure.Reported()
	a.live, a.forced, a.failure, a.slot = false, false, nil, time.Time{}
	// The last slot stands in for LastRun until the next event reads that again.
	if a.timing.History == slots.Ran {
		a.timing.History = slots.NoHistory
		if p.ReadsLastRun {
			a.timing.History = slots.Recorded
		}
	}
	return wasFailing
}

// Reset readies an agenda that has not begun, or has ended, for an object with a new UID. steer may be nil.
func (a *Agenda) Reset(steer *steering.State) { a.timing, a.Steering = slots.Timing{}, steer }

// Updated takes in an update of the object. It reports whether a daemon must restart, and whether a run that is
// under way now has an outdated object.
func (a *Agenda) Updated(p *Policy, c changes.Change, ownWrite bool, now duequeue.Instant) (restart, outdated bool) {
	// If no slot is waiting to run, an edit of the schedule must bring none that lies in the past.
	if p.ReadsSchedule && !a.planning && !a.heldBack && (a.slot.IsZero() || a.slot.Round(0).After(now.Time)) {
		a.timing = a.timing.SettledAt(now.Time)
	}
	if c.Edit {
		a.Steering.Edited(now.Elapsed)
	}
	switch restart = p.RestartOnChange && c.Spec; {
	case restart:
		a.Restart(now)
	case c.Edit && p.Idle > 0 && a.timing.Schedule == slots.Schedule(slots.Once{}):
		a.timing = a.timing.WithoutHistory(now.At(a.seen))
	}
	if outdated = c.Edit || c.Unnumbered && !ownWrite; outdated {
		a.failure.Unpark()
	}
	return restart, outdated
}

// Evaluated takes in what the options say of the object, and returns what its annotations have changed.
func (a *Agenda) Evaluated(v *evaluation.Result, now duequeue.Instant) steering.Change {
	schedule := v.Schedule
	if v.Err != nil {
		schedule = slots.Invalid{Err: v.Err}
	}
	a.timing = a.timing.WithSchedule(schedule).WithRecord(v.Record, now.At(a.seen))
	if a.Steering == nil {
		return steering.Change{}
	}
	a.Steering.Configure(v.Settings)
	if v.Err == nil {
		a.Steering.ReadNextRun(v.NextRun, v.Record.LastRun)
	}
	return a.Steering.Obey(v.Orders, now.Elapsed)
}

// Restart makes a daemon due again, without waiting out the backoff of its last run.
func (a *Agenda) Restart(now duequeue.Instant) {
	a.timing = a.timing.WithoutHistory(now.At(a.seen))
	a.failure.CancelRetry()
}

// Force asks for one run at once.
func (a *Agenda) Force() { a.forced = true }

// Forced reports whether the next run does not wait for a slot, a retry or a window.
func (a *Agenda) Forced() bool { return a.forced || a.Steering.Requested() }

// SetNextRun puts at in place of the next slot, from the next plan on.
func (a *Agenda) SetNextRun(at time.Time) {
	if a.Steering == nil {
		a.Steering = &steering.State{}
	}
	a.Steering.SetNextRun(at)
}
