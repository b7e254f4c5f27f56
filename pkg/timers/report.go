package timers

import (
	"context"
	"errors"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/tenure-operator/tenure/internal/usercode"
	"github.com/tenure-operator/tenure/pkg/timers/internal/task"
	"github.com/tenure-operator/tenure/pkg/timers/internal/writeback"
)

// This file turns what happens to tasks into what an operator sees: the counts and the last error in Status,
// metrics, log lines and Events.

const (
	reportingController = "tenure.dev/timers"
	// lagLogInterval is how late status writes must make a run for that to be logged, and how often it is.
	lagLogInterval = time.Minute
)

var errWritesLag = errors.New("the runs change statuses faster than the API server or the client's rate limit takes them; " +
	"raise the limit, run less often, or change the status less often")

// counts are numbers of one scheduler's tasks. The gauges have the sums over all schedulers.
type counts struct {
	tasks, failing, paused int
}

// countLocked is the only way to change a count, so that the gauges always agree with Status.
func (s *scheduler[T]) countLocked(delta counts) {
	add := func(count *int, gauge prometheus.Gauge, delta int) {
		if delta != 0 {
			*count += delta
			gauge.Add(float64(delta))
		}
	}
	add(&s.counts.tasks, s.metrics.tasks, delta.tasks)
	add(&s.counts.failing, s.metrics.failing, delta.failing)
	add(&s.counts.paused, s.metrics.paused, delta.paused)
}

// countPausedLocked may be called any number of times.
func (s *scheduler[T]) countPausedLocked(t *taskEntry[T]) {
	paused := t.Live() && t.Paused()
	switch {
	case paused && !t.countedAsPaused:
		s.countLocked(counts{paused: 1})
	case !paused && t.countedAsPaused:
		s.countLocked(counts{paused: -1})
	}
	t.countedAsPaused = paused
}

func (v *supervisor[T]) setLastError(err error) { v.lastError.Store(&err) }

// logAbout logs later and at a bounded rate, so it may be called under the lock. err is nil for information.
func (v *supervisor[T]) logAbout(obj T, err error, message string, keysAndValues ...any) {
	keysAndValues = objectKeys(v.gvk.Kind, obj, keysAndValues...)
	if err == nil {
		v.objectLog.Info(message, keysAndValues...)
		return
	}
	if panicked, ok := errors.AsType[*usercode.PanicError](err); ok {
		keysAndValues = append(keysAndValues, "stack", panicked.Stack)
	}
	v.objectLog.Error(err, message, keysAndValues...)
}

// logAboutRun is logAbout with the run's ID and cause.
func (v *supervisor[T]) logAboutRun(r *run[T], err error, message string, keysAndValues ...any) {
	v.logAbout(r.obj, err, message, append(keysAndValues, runIDKey, r.id.String(), "cause", string(r.cause))...)
}

// recordEventLocked records a warning, or a recovery if err is nil.
func (s *scheduler[T]) recordEventLocked(obj T, reason string, err error) {
	s.mu.afterUnlock(func() { s.events.record(event{obj: obj, reason: reason, err: err}) })
}

func (s *scheduler[T]) countFailure(f *task.Failure) {
	switch {
	case f.Panicked:
		s.metrics.panicked.Inc()
	case f.Terminal:
		s.metrics.terminal.Inc()
	case f.TimedOut:
		s.metrics.timedOut.Inc()
	default:
		s.metrics.failed.Inc()
	}
}

// reportCancelledLocked counts a run that returned an error after its cancellation. That is no failure, but a
// clean-up that the run has tried on its own will not be tried again.
func (s *scheduler[T]) reportCancelledLocked(r *run[T], f *task.Failure) {
	s.metrics.cancelled.Inc()
	switch {
	case f.Panicked:
		s.logAboutRun(r, f.Err, "Run panicked after it was cancelled")
	case errors.Is(context.Cause(&r.ctx), ErrDeleted) && !errors.Is(f.Err, ErrDeleted) && !errors.Is(f.Err, context.Canceled):
		s.setLastError(f.Err)
		s.logAboutRun(r, f.Err, "Run failed after its object was deleted, and is not retried; to clean up, use OnDelete")
		s.recordEventLocked(r.obj, task.ReasonFailing, f.Err)
	}
}

// recordFailureLocked counts and reports a run's error, and plans the retry or parks the task.
func (s *scheduler[T]) recordFailureLocked(r *run[T], f *task.Failure, now instant) {
	s.countFailure(f)
	t := r.task
	change := t.RunFailed(&s.policy, f, r.scheduled, r.outdated, now)
	s.setLastError(f.Err)
	s.logAboutRun(r, f.Err, "Run failed", "attempt", r.attempt, "parked", t.Parked())
	s.reportHealthLocked(t, change)
}

func (s *scheduler[T]) recordSuccessLocked(t *taskEntry[T]) {
	s.reportHealthLocked(t, t.RunSucceeded())
}

func (s *scheduler[T]) setScheduleErrorLocked(t *taskEntry[T], err error) {
	known := t.HasScheduleError()
	if err == nil && !known {
		return
	}
	if err != nil {
		s.setLastError(err)
	}
	if !known { // every update of the object finds the error anew
		s.logAbout(t.obj, err, "Cannot schedule the object")
	}
	s.reportHealthLocked(t, t.SetScheduleError(err))
}

// reportHealthLocked records an Event if a task has started failing, was parked or has recovered.
func (s *scheduler[T]) reportHealthLocked(t *taskEntry[T], change task.Transition) {
	if change.Reason == "" {
		return
	}
	s.countLocked(counts{failing: change.Failing})
	if change.Reason == task.ReasonRecovered {
		s.logAbout(t.obj, nil, "Task has recovered")
	}
	s.recordEventLocked(t.obj, change.Reason, change.Err)
}

// reportStuckLocked reports a run that has not returned, once.
func (s *scheduler[T]) reportStuckLocked(r *run[T], err error) {
	if r.stuck {
		return
	}
	r.stuck = true
	s.setLastError(err)
	s.metrics.stuck.Inc()
	s.logAboutRun(r, err, "Run is stuck")
	s.recordEventLocked(r.obj, "TaskStuck", err)
}

func (v *supervisor[T]) reportFailedWrite(result writeback.Result[T]) {
	if result.Operation == writeback.WriteFinalizer {
		v.metrics.finalizerErrors.Inc()
	} else {
		v.metrics.statusErrors.Inc()
	}
	v.setLastError(result.Err)
	v.logAbout(result.Object, result.Err, "Write failed", "failures", result.Failures, "givingUp", result.GaveUp)
}

// reportLagLocked logs that a run waits for status writes, but only if it is very late, and seldom.
func (s *scheduler[T]) reportLagLocked(obj T, late, now time.Duration) {
	if late >= lagLogInterval && now >= s.nextLagLog {
		s.nextLagLog = now + lagLogInterval
		s.logAbout(obj, errWritesLag, "Runs are late because they wait for status writes", "late", late)
	}
}

// reportControlsLocked reports a pause, its end, and the annotations that cannot be obeyed.
func (s *scheduler[T]) reportControlsLocked(obj T, change task.ControlChange) {
	for _, problem := range change.Problems {
		s.logAbout(obj, problem, "An annotation is invalid")
		s.recordEventLocked(obj, "InvalidAnnotation", problem)
	}
	switch {
	case change.Paused:
		s.logAbout(obj, nil, "Task is paused")
	case change.Unpaused:
		s.logAbout(obj, nil, "Task is no longer paused")
	}
}

// flushReports sends what was held back, for a timer that is stopping.
func (v *supervisor[T]) flushReports() {
	v.events.flush()
	ctx, cancel := context.WithTimeout(context.Background(), returnTimeout)
	defer cancel()
	v.objectLog.Flush(ctx)
}
