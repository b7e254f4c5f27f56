package task

import (
	"cmp"
	"errors"
	"time"

	"github.com/tenure-operator/tenure/internal/checkpoint"
	"github.com/tenure-operator/tenure/pkg/timers/internal/duequeue"
	"github.com/tenure-operator/tenure/pkg/timers/internal/schedule"
)

// errEarlierTerm stands in for the error of a run, which a checkpoint does not keep.
var errEarlierTerm = errors.New("the last run failed before a restart or a hand-over")

// Fingerprint returns that of the task's schedule.
func (t *Task) Fingerprint() uint64 { return schedule.Fingerprint(t.timing.Schedule) }

// WaitsForSlots reports whether only a checkpoint can tell a later term of a missed slot.
func (t *Task) WaitsForSlots(p *Policy) bool { return t.timing.WaitsForSlots(p.Spread) }

// LastSlot returns the slot of the task's last run in this term, or zero.
func (t *Task) LastSlot() time.Time {
	if t.timing.History != schedule.Ran {
		return time.Time{}
	}
	return t.timing.Anchor
}

// Owe takes back the run for a slot, which was cancelled.
func (t *Task) Owe(slot time.Time) { t.timing = t.timing.Owing(slot, slot) }

// IsOrdinary reports whether a checkpoint has nothing to say of the task, whether or not it is running.
func (t *Task) IsOrdinary(p *Policy) bool {
	return t.health == nil && !t.WaitsForSlots(p) && (t.steering == nil || t.next == nil && t.control == nil)
}

// Snapshot is a copy of what a checkpoint needs of a task, so that it can be read with no lock held.
type Snapshot struct {
	query schedule.Query
	// slot is the upcoming one, unless it must be planned. unfinished is that of a run which may yet be lost.
	slot, unfinished      time.Time
	mustPlan, owesNextRun bool
	exception             checkpoint.Exception
	answered              []answer
}

// Snapshot returns the task's state. unfinished is the slot of a run that is under way, or zero.
func (t *Task) Snapshot(p *Policy, unfinished time.Time, now duequeue.Instant) Snapshot {
	s := Snapshot{query: t.query(p, now), slot: cmp.Or(t.heldBack(), t.slot), unfinished: unfinished}
	s.mustPlan = t.planning || t.timing.History == schedule.Owed
	if h := t.health; h != nil && h.retryAt != 0 && !h.parked {
		retryAt := now.At(h.retryAt).Add(time.Second - time.Millisecond).Truncate(time.Second) // so that objects share it
		s.exception = checkpoint.Exception{
			RetryAt: checkpoint.TimeOf(retryAt), RetrySlot: checkpoint.TimeOf(h.slot), SlotsWait: h.slotsWait,
			Failures: h.failures, Retries: h.retries,
		}
	}
	if t.steering == nil {
		return s
	}
	switch next := t.next; {
	case next == nil:
	case next.at.IsZero() && next.ranLast && (!unfinished.IsZero() || t.timing.History == schedule.Owed):
		s.exception.NextRun, s.owesNextRun = checkpoint.TimeOf(next.served), true
	case next.at.IsZero():
		s.exception.Served = checkpoint.TimeOf(next.served)
	case next.at.Equal(next.recorded): // the object has it
	case next.served.Equal(next.recorded):
		s.exception.NextRun, s.exception.Served = checkpoint.TimeOf(next.at), checkpoint.TimeOf(next.served)
	default:
		s.exception.NextRun = checkpoint.TimeOf(next.at)
	}
	if t.control != nil {
		s.answered = t.control.answers
	}
	return s
}

// AddTo adds the task to a checkpoint whose time is through. It calls Schedule.Next.
func (s *Snapshot) AddTo(b *checkpoint.Builder, p *Policy, id checkpoint.ID, created, through time.Time) {
	timing, slot, e := s.query.Timing, s.slot, s.exception
	if s.mustPlan {
		plan := s.query.Answer()
		slot = cmp.Or(plan.HeldBack, plan.Slot)
	}
	waits := timing.WaitsForSlots(p.Spread)
	isSlot := !slot.IsZero() && (s.query.Instead.IsZero() || timing.History == schedule.Owed)
	switch {
	case s.owesNextRun:
	case !waits && s.query.Instead.IsZero() && e.Served == 0: // it will run at once, or as LastRun says
	case isSlot && !slot.After(through) && (waits || timing.History == schedule.Owed):
		e.Due, e.Last = checkpoint.TimeOf(slot), checkpoint.TimeOf(timing.Settled())
	case !s.unfinished.IsZero():
		e.Due = checkpoint.TimeOf(s.unfinished)
	case isSlot && waits:
		e.Last = checkpoint.TimeOf(timing.AnchorFor(slot, through, created, p.Spread))
	}

	if waits {
		b.Serve(id, schedule.Fingerprint(timing.Schedule))
	}
	b.Except(id, e)
	for i, a := range s.answered {
		if a.stored { // otherwise the next term must make the run again, to give it a result
			b.Except(id, checkpoint.Exception{Answered: a.request, Later: len(s.answered) - 1 - i})
		}
	}
}

// ResumeRequests tells a task that has not been evaluated yet which requests have had their runs.
func (t *Task) ResumeRequests(requests []checkpoint.ID) {
	for _, request := range requests {
		t.ensureSteering().ensureControl().noteAnswer(answer{request: request, stored: true})
	}
}

// Resume starts a task that has just been evaluated for the first time from where an earlier term left it.
func (t *Task) Resume(p *Policy, start *checkpoint.Start, created time.Time, now duequeue.Instant) Transition {
	var lastRun time.Time
	if t.timing.History == schedule.Recorded {
		lastRun = t.timing.Anchor
	}
	due, retryAt := start.Due.Time(), start.RetryAt.Time()
	if records(lastRun, retryAt) {
		retryAt = time.Time{}
	}
	if !retryAt.IsZero() && p.MaxLateness > 0 && now.Time.Sub(retryAt) > p.MaxLateness {
		due, retryAt = cmp.Or(due, start.RetrySlot.Time()), time.Time{} // so that it is counted as skipped
	}

	t.resumeNextRun(start)
	t.resumeSlots(p, start, due, lastRun, created, now.Time)
	if retryAt.IsZero() {
		return Transition{}
	}
	h := t.ensureHealth()
	h.runErr, h.failures, h.retries = errEarlierTerm, start.Failures, start.Retries
	h.retryAt, h.slot, h.slotsWait = max(now.Deadline(retryAt), t.seen+t.Settings().Delay), start.RetrySlot.Time(), start.SlotsWait
	return t.transition()
}

func (t *Task) resumeSlots(p *Policy, start *checkpoint.Start, due, lastRun, created, now time.Time) {
	from, last := start.From, start.Last.Time()
	if start.Unchanged {
		from = t.timing.Respread(from, start.Spread, p.Spread)
	}
	interval, isInterval := t.timing.Schedule.(schedule.Interval)
	isAtEvery := interval.Waits && p.Spread == 0
	switch {
	case !due.IsZero() && !records(lastRun, due) && start.Unchanged:
		t.timing = t.timing.Owing(due, last)
	case !due.IsZero() && !records(lastRun, due):
		t.timing = t.timing.Owing(due, from)
	case !t.WaitsForSlots(p):
		if lastRun.IsZero() && start.Served != 0 && !isInterval { // it has had the one run that it gets with no schedule
			t.timing = t.timing.ResumedAfter(now)
		}
	case start.Unchanged && due.IsZero() && last.After(lastRun) && start.Spread == p.Spread:
		t.timing = t.timing.ResumedAfter(last).SettledAt(from)
	case !lastRun.IsZero() && start.Settled && isAtEvery && from.Sub(lastRun) > interval.Period+time.Second:
		t.timing = t.timing.ResumedFrom(from.Add(-time.Second), lastRun, 0) // a metav1.Time may be a second early
	case !lastRun.IsZero():
		if start.Settled {
			t.timing = t.timing.SettledAt(from)
		}
	case !from.IsZero():
		t.timing = t.timing.ResumedFrom(from, created, p.Spread)
	case isAtEvery && !created.IsZero():
		t.timing = t.timing.ResumedFrom(now.Add(t.Settings().Delay), created, p.Spread)
	}
}

func (t *Task) resumeNextRun(start *checkpoint.Start) {
	if start.Served != 0 {
		recorded := t.nextRunAt()
		t.SetNextRun(start.Served.Time())
		t.takeNextRun()
		t.SetNextRun(recorded)
	}
	// The object may have been given an earlier time meanwhile.
	if at := start.NextRun.Time(); !at.IsZero() && (t.nextRunAt().IsZero() || at.Before(t.nextRunAt())) {
		t.SetNextRun(at)
	}
}

// SkipFirstRun is for a task that would run at once, although its work is being done anyway.
func (t *Task) SkipFirstRun(p *Policy, now duequeue.Instant) {
	_, isInterval := t.timing.Schedule.(schedule.Interval)
	if isInterval && t.timing.History == schedule.NoHistory && !t.WaitsForSlots(p) && t.Settings().Delay+p.Idle == 0 {
		t.timing = t.timing.WithRun(now.Time)
	}
}
