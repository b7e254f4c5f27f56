package task

import (
	"cmp"
	"time"

	"github.com/cespare/xxhash/v2"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tenure-operator/tenure/internal/backoff"
	"github.com/tenure-operator/tenure/pkg/timers/internal/duequeue"
	"github.com/tenure-operator/tenure/pkg/timers/internal/schedule"
)

// Policy is what follows from a timer's options for all of its tasks. It is passed to each call, because there
// may be millions of tasks.
type Policy struct {
	// Name is the timer's. It makes two timers spread one object differently.
	Name                      string
	Spread, Idle, MaxLateness time.Duration
	Backoff                   backoff.Exponential
	// RetryLimit is how many retries follow a failure. Zero is no limit, and a negative value no retry.
	RetryLimit int
	// Steers is true if an option needs tasks to have Settings, Controls or the time of the last edit.
	Steers bool
	// ReadsLastRun and ReadsSchedule are true if those come from the object.
	ReadsLastRun, ReadsSchedule bool
	Daemon, RestartOnChange     bool
}

// Task is all that decides when one object runs. The zero value has not begun, and has nothing due.
type Task struct {
	// steering is nil if only the schedule and failures decide.
	*steering
	// health is nil while nothing fails.
	*health
	timing schedule.Timing
	// slot is the upcoming slot, or zero.
	slot time.Time
	// seen is when the task began.
	seen time.Duration

	// version counts the plans, so that a deferred one can tell whether it is still the latest.
	version Ticket
	// live is true from Begin until End, and planning while a deferred plan is under way.
	live, planning bool
	// forced is true if RunNow has asked for a run.
	forced bool
}

// Live reports whether the task has begun and not ended.
func (t *Task) Live() bool { return t.live }

// Seen returns when the task began.
func (t *Task) Seen() time.Duration { return t.seen }

// Begin starts the task for obj.
func (t *Task) Begin(p *Policy, obj metav1.Object, now duequeue.Instant) {
	t.live, t.seen = true, now.Elapsed
	t.edited(now.Elapsed)
	if t.timing.History == schedule.NoHistory {
		t.timing = t.timing.WithoutHistory(now.Time)
	}
	if p.Spread > 0 {
		t.timing.Phase = uint32(xxhash.Sum64String(p.Name+"/"+string(obj.GetUID())+"/"+obj.GetName()) >> 32)
	}
}

// End drops all that was due. It reports whether the last [Transition] left the task failing.
func (t *Task) End(p *Policy) (wasFailing bool) {
	wasFailing = t.wasReportedFailing()
	t.live, t.forced = false, false
	t.health, t.slot = nil, time.Time{}
	// The last slot stands in for LastRun until the next event reads that again.
	if t.timing.History > schedule.Recorded {
		t.timing.History = schedule.NoHistory
		if p.ReadsLastRun {
			t.timing.History = schedule.Recorded
		}
	}
	return wasFailing
}

// Reset readies a task that has not begun, or has ended, for an object with a new UID.
func (t *Task) Reset(p *Policy) {
	t.timing, t.steering = schedule.Timing{}, nil
	if p.Steers {
		t.steering = &steering{}
	}
}

// Updated takes in an update of the object. It reports whether a daemon must restart, and whether a run that is
// under way now has an outdated object.
func (t *Task) Updated(p *Policy, c Change, ownWrite bool, now duequeue.Instant) (restart, outdated bool) {
	// If no slot is waiting to run, an edit of the schedule must bring none that lies in the past.
	if p.ReadsSchedule && !t.planning && t.heldBack().IsZero() && (t.slot.IsZero() || t.slot.Round(0).After(now.Time)) {
		t.timing = t.timing.SettledAt(now.Time)
	}
	if c.Edit {
		t.edited(now.Elapsed)
	}
	restart = p.RestartOnChange && c.Spec
	switch {
	case restart:
		t.Restart(now)
	case c.Edit && p.Idle > 0 && t.timing.Schedule == schedule.Schedule(schedule.Once{}):
		t.timing = t.timing.WithoutHistory(now.At(t.seen))
	}
	outdated = c.Edit || c.Unnumbered && !ownWrite
	if outdated {
		t.unpark()
	}
	return restart, outdated
}

// Evaluation is what a timer's options say of one state of an object.
type Evaluation struct {
	// Unwanted is why the object should have no task, or nil.
	Unwanted error
	Schedule schedule.Schedule
	LastRun  time.Time
	NextRun  time.Time
	Settings Settings
	Controls Controls
	// Err is why the object cannot be scheduled. Controls and the limiter apply all the same.
	Err error
}

// Evaluated takes in what the options say of the object, and returns what its annotations have changed.
func (t *Task) Evaluated(p *Policy, v *Evaluation, now duequeue.Instant) ControlChange {
	before := t.timing
	t.timing = before.WithSchedule(v.schedule()).WithLastRun(v.LastRun, now.At(t.seen))
	if t.Fingerprint() != schedule.Fingerprint(before.Schedule) {
		t.keepDueSlot(p, before, now.Time)
	}
	if t.steering == nil {
		return ControlChange{}
	}
	t.settings = v.Settings
	if v.Err == nil {
		t.readNextRun(v.NextRun, v.LastRun)
	}
	return t.obey(v.Controls.at(now.Time), now.Elapsed)
}

// keepDueSlot makes a slot that was due under an earlier schedule outlast it.
func (t *Task) keepDueSlot(p *Policy, before schedule.Timing, now time.Time) {
	slot := cmp.Or(t.heldBack(), t.slot)
	if !slot.IsZero() && !slot.After(now) && t.nextRunAt().IsZero() && t.timing.IsValid() && !schedule.IsUserCode(before.Schedule) {
		t.timing = t.timing.Owing(before.Latest(slot, now, p.Spread), now)
	}
}

// Fingerprint returns that of the schedule.
func (v *Evaluation) Fingerprint() uint64 { return schedule.Fingerprint(v.schedule()) }

// schedule is invalid if the object cannot be scheduled.
func (v *Evaluation) schedule() schedule.Schedule {
	if v.Err != nil {
		return schedule.Invalid{Err: v.Err}
	}
	return v.Schedule
}

// Restart makes a daemon due again, without waiting out the backoff of its last run.
func (t *Task) Restart(now duequeue.Instant) {
	t.timing = t.timing.WithoutHistory(now.At(t.seen))
	t.cancelRetry()
}

// Force asks for one run at once.
func (t *Task) Force() { t.forced = true }

// Forced reports whether the next run does not wait for a slot, a retry or a window.
func (t *Task) Forced() bool { return t.forced || t.Requested() }

// SetNextRun puts at in place of the next slot, from the next plan on. It reports whether that is a change.
func (t *Task) SetNextRun(at time.Time) (changed bool) {
	before := t.nextRunAt()
	t.ensureSteering().setNextRun(at)
	return !before.Equal(t.nextRunAt())
}

func (t *Task) ensureSteering() *steering {
	if t.steering == nil {
		t.steering = &steering{}
	}
	return t.steering
}
