package task

import (
	"cmp"
	"time"

	"github.com/tenure-operator/tenure/pkg/timers/internal/duequeue"
)

// healthLevel is what the last Event said of a task.
type healthLevel uint8

const (
	healthy healthLevel = iota
	failing
	parked
)

// health has a task's failures, while its runs, its schedule or its writes fail. It is nil for a healthy
// task, and all of its methods but runFailed and report accept that.
//
// Deadlines count from the epoch of the caller's clock, with zero for none.
type health struct {
	runErr, scheduleErr, writeErr error
	// failures counts since the last success, retries since the last slot.
	failures int32
	retries  int
	// retryAt is zero if no retry is planned, and slot is what a retry would serve.
	retryAt time.Duration
	slot    time.Time
	// slotsWait keeps slots from running before retryAt.
	slotsWait bool
	parked    bool
	reported  healthLevel
}

// Err returns why the task fails, or nil.
func (h *health) Err() error {
	if h == nil {
		return nil
	}
	return cmp.Or(h.scheduleErr, h.runErr, h.writeErr)
}

// Failures counts the failed runs since the last success.
func (h *health) Failures() int32 {
	if h == nil {
		return 0
	}
	return h.failures
}

// Parked reports whether the task waits for an edit.
func (h *health) Parked() bool { return h != nil && h.parked }

// wasReportedFailing reports whether the last [Transition] left the task failing or parked.
func (h *health) wasReportedFailing() bool { return h != nil && h.reported != healthy }

// Retry returns the slot that the planned retry serves, if there is one.
func (h *health) Retry() (slot time.Time, planned bool) {
	if h == nil {
		return time.Time{}, false
	}
	return h.slot, h.retryAt != 0
}

// nextRun returns when the task should run, given when its next slot is due. A retry waits until notBefore.
func (h *health) nextRun(slotDue, notBefore time.Duration) time.Duration {
	switch {
	case h == nil:
	case h.parked || h.scheduleErr != nil:
		return 0
	case h.retryAt != 0 && (slotDue == 0 || h.slotsWait || h.retryAt < slotDue):
		return max(h.retryAt, notBefore)
	}
	return slotDue
}

// runFailed plans the retry of the run for slot, or parks the task. edited is true if the object was
// edited during the run.
func (h *health) runFailed(p *Policy, result *Failure, slot time.Time, edited bool, now time.Duration) {
	h.runErr, h.slot = result.Err, slot
	h.failures = min(h.failures, 1<<30) + 1
	delay := p.Backoff.Delay(int(h.failures))
	h.slotsWait = result.RetryAfter > 0
	if h.slotsWait {
		delay = result.RetryAfter
	}
	h.retryAt = now + min(delay, duequeue.FarFuture)

	// An edit during the run may be the very fix that a parked object would wait for.
	terminal := result.Terminal && !edited
	exhausted := p.RetryLimit != 0 && h.retries >= p.RetryLimit
	h.retries++
	h.parked = terminal || exhausted && p.Daemon
	// A parked daemon keeps its retry for when it is unparked, since it has no slot to wait for.
	if (terminal || exhausted) && !p.Daemon {
		h.retryAt = 0
	}
}

// runSucceeded forgets the failed runs. An error of the schedule or of a write stays.
func (h *health) runSucceeded() {
	if h != nil {
		*h = health{scheduleErr: h.scheduleErr, writeErr: h.writeErr, reported: h.reported}
	}
}

// slotBegan gives the task a new allowance of retries.
func (h *health) slotBegan() {
	if h != nil {
		h.retries = 0
	}
}

// cancelRetry drops the planned retry, and with it the wait for the backoff.
func (h *health) cancelRetry() {
	if h != nil {
		h.retryAt = 0
	}
}

// unpark lets a parked task run again.
func (h *health) unpark() {
	if h.Parked() {
		h.parked, h.retries = false, 0
	}
}

// HasScheduleError reports whether the task cannot be scheduled.
func (h *health) HasScheduleError() bool { return h != nil && h.scheduleErr != nil }

// The reasons of Events.
const (
	ReasonFailing   = "TaskFailing"
	reasonParked    = "TaskParked"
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

// report returns what has changed since the last call.
func (h *health) report() (change Transition) {
	err, was := h.Err(), h.reported
	switch {
	case err == nil:
		h.reported = healthy
		if was != healthy {
			return Transition{Reason: ReasonRecovered, Failing: -1}
		}
		return Transition{}
	case h.parked:
		h.reported = parked
		if was != parked {
			change = Transition{Reason: reasonParked, Err: h.runErr}
		}
	default:
		h.reported = failing
		if was == healthy {
			change = Transition{Reason: ReasonFailing, Err: err}
		}
	}
	if was == healthy {
		change.Failing = 1
	}
	return change
}

// RunFailed plans the retry of the run for slot, or parks the task. outdated is true if the object was edited
// during the run.
func (t *Task) RunFailed(p *Policy, result *Failure, slot time.Time, outdated bool, now duequeue.Instant) Transition {
	t.ensureHealth().runFailed(p, result, slot, outdated, now.Elapsed)
	return t.transition()
}

// RunSucceeded forgets the failed runs.
func (t *Task) RunSucceeded() Transition {
	t.runSucceeded()
	return t.transition()
}

// SetScheduleError records why the object cannot be scheduled, or nil.
func (t *Task) SetScheduleError(err error) Transition {
	if err != nil || t.health != nil {
		t.ensureHealth().scheduleErr = err
	}
	return t.transition()
}

// SetWriteError records why the object's last write failed, or nil.
func (t *Task) SetWriteError(err error) Transition {
	if err != nil || t.health != nil {
		t.ensureHealth().writeErr = err
	}
	return t.transition()
}

func (t *Task) transition() Transition {
	if t.health == nil {
		return Transition{}
	}
	change := t.report()
	if t.Err() == nil {
		t.health = nil
	}
	return change
}

func (t *Task) ensureHealth() *health {
	if t.health == nil {
		t.health = &health{}
	}
	return t.health
}
