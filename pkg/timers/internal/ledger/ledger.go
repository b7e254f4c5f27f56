package ledger

import (
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tenure-operator/tenure/pkg/timers/internal/deferring"
	"github.com/tenure-operator/tenure/pkg/timers/internal/reporter"
)

// Counts are numbers of tasks.
type Counts struct {
	Tasks, Failing, Paused int
}

// Ledger keeps the accounts of one scheduler.
type Ledger struct {
	book   *Book
	mu     *deferring.Mutex
	counts Counts
	// nextLagLog is when a run that waits for writes may next be logged.
	nextLagLog time.Duration
}

// Counts returns the ledger's own counts. The gauges have the sums of all ledgers.
func (l *Ledger) Counts() Counts { return l.counts }

// TaskBegan counts a task.
func (l *Ledger) TaskBegan() { l.add(Counts{Tasks: 1}) }

// TaskEnded stops counting a task.
func (l *Ledger) TaskEnded(wasFailing bool) {
	delta := Counts{Tasks: -1}
	if wasFailing {
		delta.Failing = -1
	}
	l.add(delta)
}

// PauseMark remembers whether one task is counted as paused. The zero value is not.
type PauseMark struct{ counted bool }

// CountPaused counts the task that has mark as paused, or stops doing so. A repeated call changes nothing.
func (l *Ledger) CountPaused(mark *PauseMark, paused bool) {
	switch {
	case paused && !mark.counted:
		l.add(Counts{Paused: 1})
	case !paused && mark.counted:
		l.add(Counts{Paused: -1})
	}
	mark.counted = paused
}

// Close stops counting all of the ledger's tasks.
func (l *Ledger) Close() {
	l.add(Counts{Tasks: -l.counts.Tasks, Failing: -l.counts.Failing, Paused: -l.counts.Paused})
}

// add is the only way to change a count, so that the gauges always agree with Status.
func (l *Ledger) add(delta Counts) {
	if delta.Tasks != 0 {
		l.counts.Tasks += delta.Tasks
		l.book.metrics.Tasks.Add(float64(delta.Tasks))
	}
	if delta.Failing != 0 {
		l.counts.Failing += delta.Failing
		l.book.metrics.Failing.Add(float64(delta.Failing))
	}
	if delta.Paused != 0 {
		l.counts.Paused += delta.Paused
		l.book.metrics.Paused.Add(float64(delta.Paused))
	}
}

// Log logs about an object; as an error if err is not nil.
func (l *Ledger) Log(obj metav1.Object, err error, message string, keysAndValues ...any) {
	l.mu.AfterUnlock(func() {
		l.book.reporter.Log(reporter.Line{Object: obj, Err: err, Message: message, KeysAndValues: keysAndValues})
	})
}

// record records an Event; a warning if err is not nil.
func (l *Ledger) record(obj metav1.Object, reason string, err error) {
	l.mu.AfterUnlock(func() { l.book.reporter.Record(reporter.Event{Object: obj, Reason: reason, Err: err}) })
}
