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

// trouble is the state of a task for which something has gone wrong.
type trouble struct {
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

func (t *trouble) err() error {
	if t == nil {
		return nil
	}
	return cmp.Or(t.scheduleErr, t.runErr, t.writeErr)
}

func (t *task[T]) troubled() *trouble {
	if t.trouble == nil {
		t.trouble = &trouble{}
	}
	return t.trouble
}

// failed decides what follows a run's error.
func (s *session[T]) failed(r *run[T], f *failure, now instant) {
	trouble, retry := r.task.troubled(), s.opts.Retry
	trouble.runErr, trouble.slot = f.err, r.scheduled
	trouble.failures = min(trouble.failures, 1<<30) + 1
	delay := backoff.Exponential{Initial: retry.Delay, Max: retry.MaxDelay}.Delay(int(trouble.failures))
	if trouble.holdSlots = f.retryAfter > 0; trouble.holdSlots {
		delay = f.retryAfter
	}
	trouble.retryAt = now.Elapsed + min(delay, farFuture)

	// An edit during the run may be the very fix that a parked object would wait for.
	terminal := f.terminal && !r.outdated
	exhausted := retry.Limit != 0 && trouble.retries >= retry.Limit
	trouble.retries++
	trouble.parked = terminal || exhausted && s.daemon != nil
	// A parked daemon keeps its retry for when it is unparked, since it has no slot to wait for.
	if (terminal || exhausted) && s.daemon == nil {
		trouble.retryAt = 0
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
	s.logLater(r.obj, f.err, "Run failed", "attempt", r.attempt, "parked", trouble.parked)
	s.report(r.task)
}

func (s *session[T]) succeeded(t *task[T]) {
	if old := t.trouble; old != nil {
		*old = trouble{scheduleErr: old.scheduleErr, writeErr: old.writeErr, reported: old.reported}
		s.report(t)
	}
}

func (s *session[T]) unpark(t *task[T]) {
	if t.trouble != nil && t.trouble.parked {
		t.trouble.parked, t.trouble.retries = false, 0
	}
}

func (s *session[T]) setScheduleError(t *task[T], err error) {
	if err == nil && (t.trouble == nil || t.trouble.scheduleErr == nil) {
		return
	}
	trouble := t.troubled()
	if err != nil {
		s.lastError = err
		// Every update of the object finds the error anew.
		if trouble.scheduleErr == nil {
			s.logLater(t.obj, err, "Cannot schedule the object")
		}
	}
	trouble.scheduleErr = err
	s.report(t)
}

func (s *session[T]) setWriteError(t *task[T], err error) {
	if t.live && (err != nil || t.trouble != nil) {
		t.troubled().writeErr = err
		s.report(t)
	}
}

func (s *session[T]) reportStuck(r *run[T], err error) {
	if r.stuck {
		return
	}
	r.stuck, s.lastError = true, err
	s.metrics.stuck.Inc()
	s.logLater(r.obj, err, "Run is stuck")
	s.emit(r.obj, "TaskStuck", err)
}

// report marks a change in the task's health.
func (s *session[T]) report(t *task[T]) {
	trouble := t.trouble
	err, was := trouble.err(), trouble.reported
	switch {
	case err == nil:
		t.trouble = nil
		if was != healthy {
			s.countFailing(-1)
			s.logLater(t.obj, nil, "Task has recovered")
			s.emit(t.obj, "TaskRecovered", nil)
		}
		return
	case trouble.parked && was != parked:
		trouble.reported = parked
		s.emit(t.obj, "TaskParked", trouble.runErr)
	case trouble.parked:
	case was == healthy:
		trouble.reported = failing
		s.emit(t.obj, "TaskFailing", err)
	default:
		trouble.reported = failing
	}
	if was == healthy {
		s.countFailing(1)
	}
}

func (s *session[T]) countFailing(delta int) {
	s.failing += delta
	s.metrics.failing.Add(float64(delta))
}

func (e *engine[T]) newReporter(held func() bool) *reporter.Reporter {
	return reporter.New(reporter.Options{
		Name: e.opts.Name, Type: e.typeMeta, Budget: e.siblings.budget, Recorder: e.recorder, MayRecord: held,
		Logger: func(obj metav1.Object) logr.Logger { return e.log.WithValues(e.objectKeys(obj)...) },
	})
}

// emit records an Event once the lock is released; a warning if err is not nil.
func (s *session[T]) emit(obj T, reason string, err error) {
	s.mu.afterUnlock(func() { s.reporter.Record(reporter.Event{Object: obj, Reason: reason, Err: err}) })
}

// logLater logs about an object once the lock is released; as an error if err is not nil.
func (s *session[T]) logLater(obj T, err error, message string, keysAndValues ...any) {
	s.mu.afterUnlock(func() {
		s.reporter.Log(reporter.Line{Object: obj, Err: err, Message: message, KeysAndValues: keysAndValues})
	})
}
