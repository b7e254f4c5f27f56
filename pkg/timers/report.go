package timers

import (
	"github.com/go-logr/logr"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/tenure-operator/tenure/pkg/timers/internal/failure"
	"github.com/tenure-operator/tenure/pkg/timers/internal/reporter"
	"github.com/tenure-operator/tenure/pkg/timers/internal/runcontext"
)

const reportingController = "tenure.dev/timers"

// recordFailureLocked counts and reports a run's error, and plans the retry or parks the task.
func (s *scheduler[T]) recordFailureLocked(r *run[T], f *failure.Result, now instant) {
	r.task.RunFailed(&s.policy, f, r.scheduled, r.outdated, now)

	switch {
	case f.Panicked:
		s.metrics.Panicked.Inc()
	case f.Terminal:
		s.metrics.Terminal.Inc()
	case f.TimedOut:
		s.metrics.TimedOut.Inc()
	default:
		s.metrics.Failed.Inc()
	}
	s.setLastError(f.Err)
	s.logLocked(r.obj, f.Err, "Run failed", "attempt", r.attempt, "parked", r.task.Failure().Parked())
	s.reportHealthLocked(r.task)
}

func (s *scheduler[T]) recordSuccessLocked(t *task[T]) {
	if t.Failure() != nil {
		t.RunSucceeded()
		s.reportHealthLocked(t)
	}
}

func (s *scheduler[T]) setScheduleErrorLocked(t *task[T], err error) {
	known := t.Failure().HasScheduleError()
	if err == nil && !known {
		return
	}
	if err != nil {
		s.setLastError(err)
	}
	// Every update of the object finds the error anew, so only the first is logged.
	if !known {
		s.logLocked(t.obj, err, "Cannot schedule the object")
	}
	t.SetScheduleError(err)
	s.reportHealthLocked(t)
}

func (s *scheduler[T]) setWriteErrorLocked(t *task[T], err error) {
	if t.Live() {
		t.SetWriteError(err)
		s.reportHealthLocked(t)
	}
}

// reportStuckLocked reports a run that has not returned, once.
func (s *scheduler[T]) reportStuckLocked(r *run[T], err error) {
	if r.stuck {
		return
	}
	r.stuck = true
	s.setLastError(err)
	s.metrics.Stuck.Inc()
	s.logLocked(r.obj, err, "Run is stuck")
	s.recordEventLocked(r.obj, "TaskStuck", err)
}

// reportHealthLocked records an Event if the task has started failing, was parked or has recovered.
func (s *scheduler[T]) reportHealthLocked(t *task[T]) {
	change := t.HealthChange()
	s.countFailingLocked(change.Failing)
	if change.Reason == failure.ReasonRecovered {
		s.logLocked(t.obj, nil, "Task has recovered")
	}
	if change.Reason != "" {
		s.recordEventLocked(t.obj, change.Reason, change.Err)
	}
}

func (s *scheduler[T]) countFailingLocked(delta int) {
	s.failing += delta
	s.metrics.Failing.Add(float64(delta))
}

func (e *engine[T]) newReporter(held func(types.NamespacedName) bool) *reporter.Reporter {
	return reporter.New(reporter.Options{
		Name: e.opts.Name, Type: e.typeMeta, Budget: e.siblings.Budget(), Recorder: e.recorder, MayRecord: held,
		Logger: func(obj metav1.Object) logr.Logger {
			return e.log.WithValues(runcontext.ObjectKeys(e.gvk.Kind, obj)...)
		},
	})
}

// recordEventLocked records an Event once the lock is released; a warning if err is not nil.
func (s *scheduler[T]) recordEventLocked(obj T, reason string, err error) {
	s.mu.AfterUnlock(func() { s.reporter.Record(reporter.Event{Object: obj, Reason: reason, Err: err}) })
}

// logLocked logs about an object once the lock is released; as an error if err is not nil.
func (s *scheduler[T]) logLocked(obj T, err error, message string, keysAndValues ...any) {
	s.mu.AfterUnlock(func() {
		s.reporter.Log(reporter.Line{Object: obj, Err: err, Message: message, KeysAndValues: keysAndValues})
	})
}
