package ledger

import (
	"errors"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tenure-operator/tenure/pkg/timers/internal/task"
	"github.com/tenure-operator/tenure/pkg/timers/internal/writeback"
)

// lagLogInterval is how late status writes must make a run for that to be logged, and how often it is.
const lagLogInterval = time.Minute

var errWritesLag = errors.New("the runs change statuses faster than the API server or the client's rate limit takes them; " +
	"raise the limit, run less often, or change the status less often")

// RunFailed counts and logs a run's error.
func (l *Ledger) RunFailed(obj metav1.Object, result *task.Failure, attempt int32, parked bool) {
	switch metrics := l.book.metrics; {
	case result.Panicked:
		metrics.Panicked.Inc()
	case result.Terminal:
		metrics.Terminal.Inc()
	case result.TimedOut:
		metrics.TimedOut.Inc()
	default:
		metrics.Failed.Inc()
	}
	l.book.SetLastError(result.Err)
	l.Log(obj, result.Err, "Run failed", "attempt", attempt, "parked", parked)
}

// RunCancelled counts a run whose error does not matter any more. Only a panic is logged.
func (l *Ledger) RunCancelled(obj metav1.Object, result *task.Failure) {
	l.book.metrics.Cancelled.Inc()
	if result.Panicked {
		l.Log(obj, result.Err, "Run panicked after it was cancelled")
	}
}

// SlotSkipped counts and logs a slot that was too late.
func (l *Ledger) SlotSkipped(obj metav1.Object, slot time.Time) {
	l.book.metrics.Skipped.Inc()
	l.Log(obj, nil, "Skipping a slot that is too late", "slot", slot)
}

// RunStuck reports a run that has not returned. It counts until [Ledger.StuckRunReturned], even after Close.
func (l *Ledger) RunStuck(obj metav1.Object, err error) {
	l.book.SetLastError(err)
	l.book.metrics.Stuck.Inc()
	l.Log(obj, err, "Run is stuck")
	l.record(obj, "TaskStuck", err)
}

// StuckRunReturned stops counting a run as stuck.
func (l *Ledger) StuckRunReturned(obj metav1.Object) {
	l.book.metrics.Stuck.Dec()
	l.Log(obj, nil, "Stuck run has returned")
}

// ScheduleFailed notes why an object cannot be scheduled. Every update of the object finds the error anew, so
// it is not logged again.
func (l *Ledger) ScheduleFailed(obj metav1.Object, err error, again bool) {
	l.book.SetLastError(err)
	if !again {
		l.Log(obj, err, "Cannot schedule the object")
	}
}

// WriteFailed counts and logs a failed attempt.
func (l *Ledger) WriteFailed(obj metav1.Object, operation writeback.Operation, err error, failures int, gaveUp bool) {
	switch metrics := l.book.metrics; operation {
	case writeback.WriteStatus, writeback.WriteRecord:
		metrics.StatusErrors.Inc()
	case writeback.WriteFinalizer:
		metrics.FinalizerErrors.Inc()
	}
	l.book.SetLastError(err)
	l.Log(obj, err, "Write failed", "failures", failures, "givingUp", gaveUp)
}

// WritesLag notes how late a run is that waits for status writes. Only long waits are logged, and seldom.
func (l *Ledger) WritesLag(obj metav1.Object, late, now time.Duration) {
	if late >= lagLogInterval && now >= l.nextLagLog {
		l.nextLagLog = now + lagLogInterval
		l.Log(obj, errWritesLag, "Runs are late because they wait for status writes", "late", late)
	}
}

// HealthChanged records an Event if a task has started failing, was parked or has recovered.
func (l *Ledger) HealthChanged(obj metav1.Object, change task.Transition) {
	l.add(Counts{Failing: change.Failing})
	if change.Reason == task.ReasonRecovered {
		l.Log(obj, nil, "Task has recovered")
	}
	if change.Reason != "" {
		l.record(obj, change.Reason, change.Err)
	}
}

// AnnotationsChanged reports a pause, its end, and the annotations that cannot be obeyed.
func (l *Ledger) AnnotationsChanged(obj metav1.Object, change task.ControlChange) {
	for _, problem := range change.Problems {
		l.Log(obj, problem, "Ignoring an annotation")
		l.record(obj, "InvalidAnnotation", problem)
	}
	switch {
	case change.Paused:
		l.Log(obj, nil, "Task is paused")
	case change.Unpaused:
		l.Log(obj, nil, "Task is no longer paused")
	}
}
