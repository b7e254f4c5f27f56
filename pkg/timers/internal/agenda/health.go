package agenda

import (
	"time"

	"github.com/tenure-operator/tenure/pkg/timers/internal/duequeue"
	"github.com/tenure-operator/tenure/pkg/timers/internal/failure"
)

// Failure returns what fails, for reading. It is nil while nothing does.
func (a *Agenda) Failure() *failure.State { return a.failure }

// RunFailed plans the retry of the run for slot, or parks the task. outdated is true if the object was edited
// during the run.
func (a *Agenda) RunFailed(p *Policy, result *failure.Result, slot time.Time, outdated bool, now duequeue.Instant) {
	a.ensureFailure().RunFailed(p.Retry, result, slot, outdated, now.Elapsed)
}

// RunSucceeded forgets the failed runs.
func (a *Agenda) RunSucceeded() { a.failure.RunSucceeded() }

// SetScheduleError records why the object cannot be scheduled, or nil.
func (a *Agenda) SetScheduleError(err error) { a.ensureFailure().SetScheduleError(err) }

// SetWriteError records why the object's last write failed, or nil.
func (a *Agenda) SetWriteError(err error) {
	if err != nil || a.failure != nil {
		a.ensureFailure().SetWriteError(err)
	}
}

// HealthChange returns what the methods above have changed. Call it after each of them.
func (a *Agenda) HealthChange() failure.Transition {
	if a.failure == nil {
		return failure.Transition{}
	}
	change := a.failure.Report()
	if a.failure.Err() == nil {
		a.failure = nil
	}
	return change
}

func (a *Agenda) ensureFailure() *failure.State {
	if a.failure == nil {
		a.failure = &failure.State{}
	}
	return a.failure
}
