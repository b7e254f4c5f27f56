package failure

import (
	"cmp"
	"time"

	"github.com/tenure-operator/tenure/internal/backoff"
	"github.com/tenure-operator/tenure/pkg/timers/internal/duequeue"
)

// Policy says how a timer or daemon retries.
type Policy struct {
	Backoff backoff.Exponential
	// Limit is how many retries follow a failure. Zero is no limit, and a negative value no retry.
	Limit int
	// Daemon is true if the tasks have no next slot to wait for.
	Daemon bool
}

// health is what the last Event said of a task.
type health uint8

const (
	healthy health = iota
	failing
	parked
)

// State is kept for a task while its runs, its schedule or its writes fail. A nil State is a healthy
// task. Only RunFailed, SetScheduleError, SetWriteError and Report need one that is not nil.
//
// Deadlines count from the epoch of the caller's clock, with zero for none.
type State struct {
	runErr, scheduleErr, writeErr error
	// failures counts since the last success, retries since the last slot.
	failures int32
	retries  int
	// retryAt is zero if no retry is planned, and slot is what a retry would serve.
	retryAt time.Duration
	slot    time.Time
	// holdSlots keeps slots from running before retryAt.
	holdSlots bool
	parked    bool
	reported  health
}

// Err returns why the task fails, or nil.
func (s *State) Err() error {
	if s == nil {
		return nil
	}
	return cmp.Or(s.scheduleErr, s.runErr, s.writeErr)
}

// Failures counts the failed runs since the last success.
func (s *State) Failures() int32 {
	if s == nil {
		return 0
	}
	return s.failures
}

// Parked reports whether the task waits for an edit.
func (s *State) Parked() bool { return s != nil && s.parked }

// Reported reports whether the last [Transition] left the task failing or parked.
func (s *State) Reported() bool { return s != nil && s.reported != healthy }

// Retry returns the slot that the planned retry serves, if there is one.
func (s *State) Retry() (slot time.Time, planned bool) {
	if s == nil {
		return time.Time{}, false
	}
	return s.slot, s.retryAt != 0
}

// NextRun returns when the task should run, given when its next slot is due. A retry waits until notBefore.
func (s *State) NextRun(slotDue, notBefore time.Duration) time.Duration {
	switch {
	case s == nil:
	case s.parked || s.scheduleErr != nil:
		return 0
	case s.retryAt != 0 && (slotDue == 0 || s.holdSlots || s.retryAt < slotDue):
		return max(s.retryAt, notBefore)
	}
	return slotDue
}

// RunFailed plans the retry of the run for slot, or parks the task. edited is true if the object was
// edited during the run.
func (s *State) RunFailed(p Policy, result *Result, slot time.Time, edited bool, now time.Duration) {
	s.runErr, s.slot = result.Err, slot
	s.failures = min(s.failures, 1<<30) + 1
	delay := p.Backoff.Delay(int(s.failures))
	if s.holdSlots = result.RetryAfter > 0; s.holdSlots {
		delay = result.RetryAfter
	}
	s.retryAt = now + min(delay, duequeue.FarFuture)

	// An edit during the run may be the very fix that a parked object would wait for.
	terminal := result.Terminal && !edited
	exhausted := p.Limit != 0 && s.retries >= p.Limit
	s.retries++
	s.parked = terminal || exhausted && p.Daemon
	// A parked daemon keeps its retry for when it is unparked, since it has no slot to wait for.
	if (terminal || exhausted) && !p.Daemon {
		s.retryAt = 0
	}
}

// RunSucceeded forgets the failed runs. An error of the schedule or of a write stays.
func (s *State) RunSucceeded() {
	if s != nil {
		*s = State{scheduleErr: s.scheduleErr, writeErr: s.writeErr, reported: s.reported}
	}
}

// SlotBegan gives the task a new allowance of retries.
func (s *State) SlotBegan() {
	if s != nil {
		s.retries = 0
	}
}

// CancelRetry drops the planned retry, and with it the wait for the backoff.
func (s *State) CancelRetry() {
	if s != nil {
		s.retryAt = 0
	}
}

// Unpark lets a parked task run again.
func (s *State) Unpark() {
	if s.Parked() {
		s.parked, s.retries = false, 0
	}
}

// HasScheduleError reports whether the task cannot be scheduled.
func (s *State) HasScheduleError() bool { return s != nil && s.scheduleErr != nil }

// SetScheduleError records why the task cannot be scheduled, or nil.
func (s *State) SetScheduleError(err error) { s.scheduleErr = err }

// SetWriteError records why the task's last write failed, or nil.
func (s *State) SetWriteError(err error) { s.writeErr = err }

// The reasons of Events.
const (
	ReasonFailing   = "TaskFailing"
	ReasonParked    = "TaskParked"
	ReasonRecovered = "TaskRecovered"
)

// Transition is a change of a task's health.
type Transition struct {
	// Reason is that of the Event to record, or empty for none. Err is nil for a recovery.
	Reason string
	Err    error
	// Failing is what to add to the number of failing tasks: -1, 0 or 1.
	Failing int
}

// Report returns what has changed since the last call.
func (s *State) Report() (change Transition) {
	err, was := s.Err(), s.reported
	switch {
	case err == nil:
		if s.reported = healthy; was != healthy {
			return Transition{Reason: ReasonRecovered, Failing: -1}
		}
		return Transition{}
	case s.parked:
		if s.reported = parked; was != parked {
			change = Transition{Reason: ReasonParked, Err: s.runErr}
		}
	default:
		if s.reported = failing; was == healthy {
			change = Transition{Reason: ReasonFailing, Err: err}
		}
	}
	if was == healthy {
		change.Failing = 1
	}
	return change
}
