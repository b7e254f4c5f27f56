package timers

import (
	"cmp"
	"time"

	"github.com/go-logr/logr"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tenure-operator/tenure/internal/backoff"
	"github.com/tenure-operator/tenure/pkg/timers/internal/reporter"
)

const reportingController = "tenure.dev/timers"

// health is what the last Event said of a task.
type health uint8

const (
	healthy health = iota
	failing
	parked
)

// failureState is kept for a task while its runs, its schedule or its writes fail.
type failureState struct {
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

// err returns why the task fails, or nil. The receiver may be nil.
func (f *failureState) err() error {
	if f == nil {
		return nil
	}
	return cmp.Or(f.scheduleErr, f.runErr, f.writeErr)
}

func (t *task[T]) ensureFailure() *failureState {
	if t.failure == nil {
		t.failure = &failureState{}
	}
	return t.failure
}

// recordFailureLocked counts and reports a run's error, and plans the retry or parks the task.
func (s *scheduler[T]) recordFailureLocked(r *run[T], f *runError, now instant) {
	failure, retry := r.task.ensureFailure(), s.opts.Retry
	failure.runErr, failure.slot = f.err, r.scheduled
	failure.failures = min(failure.failures, 1<<30) + 1
	delay := backoff.Exponential{Initial: retry.Delay, Max: retry.MaxDelay}.Delay(int(failure.failures))
	if failure.holdSlots = f.retryAfter > 0; failure.holdSlots {
		delay = f.retryAfter
	}
	failure.retryAt = now.Elapsed + min(delay, farFuture)

	// An edit during the run may be the very fix that a parked object would wait for.
	terminal := f.terminal && !r.outdated
	exhausted := retry.Limit != 0 && failure.retries >= retry.Limit
	failure.retries++
	failure.parked = terminal || exhausted && s.daemon != nil
	// A parked daemon keeps its retry for when it is unparked, since it has no slot to wait for.
	if (terminal || exhausted) && s.daemon == nil {
		failure.retryAt = 0
	}

	switch {
	case f.panicked:
		s.metrics.panicked.Inc()
	case f.terminal:
		s.metrics.terminal.Inc()
	case f.timedOut:
		s.metrics.timedOut.Inc()
	default:
		s.metrics.failed.Inc()
	}
	s.lastError = f.err
	s.logLocked(r.obj, f.err, "Run failed", "attempt", r.attempt, "parked", failure.parked)
	s.reportHealthLocked(r.task)
}

// recordSuccessLocked forgets the failed runs. An error of the schedule or of a write stays.
func (s *scheduler[T]) recordSuccessLocked(t *task[T]) {
	if old := t.failure; old != nil {
		*old = failureState{scheduleErr: old.scheduleErr, writeErr: old.writeErr, reported: old.reported}
		s.reportHealthLocked(t)
	}
}

func (s *scheduler[T]) unparkLocked(t *task[T]) {
	if t.failure != nil && t.failure.parked {
		t.failure.parked, t.failure.retries = false, 0
	}
}

func (s *scheduler[T]) setScheduleErrorLocked(t *task[T], err error) {
	if err == nil && (t.failure == nil || t.failure.scheduleErr == nil) {
		return
	}
	failure := t.ensureFailure()
	if err != nil {
		s.lastError = err
		// Every update of the object finds the error anew.
		if failure.scheduleErr == nil {
			s.logLocked(t.obj, err, "Cannot schedule the object")
		}
	}
	failure.scheduleErr = err
	s.reportHealthLocked(t)
}

func (s *scheduler[T]) setWriteErrorLocked(t *task[T], err error) {
	if t.live && (err != nil || t.failure != nil) {
		t.ensureFailure().writeErr = err
		s.reportHealthLocked(t)
	}
}

// reportStuckLocked reports a run that has not returned, once.
func (s *scheduler[T]) reportStuckLocked(r *run[T], err error) {
	if r.stuck {
		return
	}
	r.stuck, s.lastError = true, err
	s.metrics.stuck.Inc()
	s.logLocked(r.obj, err, "Run is stuck")
	s.recordEventLocked(r.obj, "TaskStuck", err)
}

// reportHealthLocked records an Event if the task has started failing, was parked or has recovered.
func (s *scheduler[T]) reportHealthLocked(t *task[T]) {
	failure := t.failure
	err, was := failure.err(), failure.reported
	switch {
	case err == nil:
		t.failure = nil
		if was != healthy {
			s.countFailingLocked(-1)
			s.logLocked(t.obj, nil, "Task has recovered")
			s.recordEventLocked(t.obj, "TaskRecovered", nil)
		}
		return
	case failure.parked && was != parked:
		failure.reported = parked
		s.recordEventLocked(t.obj, "TaskParked", failure.runErr)
	case failure.parked:
	case was == healthy:
		failure.reported = failing
		s.recordEventLocked(t.obj, "TaskFailing", err)
	default:
		failure.reported = failing
	}
	if was == healthy {
		s.countFailingLocked(1)
	}
}

func (s *scheduler[T]) countFailingLocked(delta int) {
	s.failing += delta
	s.metrics.failing.Add(float64(delta))
}

func (e *engine[T]) newReporter(held func() bool) *reporter.Reporter {
	return reporter.New(reporter.Options{
		Name: e.opts.Name, Type: e.typeMeta, Budget: e.siblings.budget, Recorder: e.recorder, MayRecord: held,
		Logger: func(obj metav1.Object) logr.Logger { return e.log.WithValues(e.objectKeys(obj)...) },
	})
}

// recordEventLocked records an Event once the lock is released; a warning if err is not nil.
func (s *scheduler[T]) recordEventLocked(obj T, reason string, err error) {
	s.mu.afterUnlock(func() { s.reporter.Record(reporter.Event{Object: obj, Reason: reason, Err: err}) })
}

// logLocked logs about an object once the lock is released; as an error if err is not nil.
func (s *scheduler[T]) logLocked(obj T, err error, message string, keysAndValues ...any) {
	s.mu.afterUnlock(func() {
		s.reporter.Log(reporter.Line{Object: obj, Err: err, Message: message, KeysAndValues: keysAndValues})
	})
}
