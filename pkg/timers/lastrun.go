package timers

import (
	"time"

	"github.com/tenure-operator/tenure/internal/inquiry"
)

// lastRun is how a task's last run ended and, above that, in which second of its scheduler's life. It is zero if
// there has been none since the task began. Four bytes fit into a task's padding, and more would cost each 16.
type lastRun uint32

const (
	runSucceeded lastRun = iota + 1
	runFailed
	runCancelled
	runSkipped

	resultBits = 3
	// lastSecond is after 17 years.
	lastSecond = 1<<(32-resultBits) - 1
)

var resultNames = [...]inquiry.Result{runSucceeded: inquiry.Succeeded, runFailed: inquiry.Failed, runCancelled: inquiry.Cancelled, runSkipped: inquiry.Skipped}

func (t *taskEntry[T]) noteResult(result lastRun, now instant) {
	second := min(max(now.Time.Unix()-t.scheduler.began.Unix(), 0), lastSecond)
	t.lastRun = lastRun(second)<<resultBits | result
}

// describeLastRun returns nil if no run is known.
func (t *taskEntry[T]) describeLastRun() *inquiry.Run {
	s, result := t.scheduler, resultNames[t.lastRun&(1<<resultBits-1)]
	switch {
	case result == "" && t.Failures() > 0: // in an earlier term
		return &inquiry.Run{Result: inquiry.Failed}
	case result == "":
		return nil
	case result == inquiry.Succeeded && s.ticks != nil && !s.seesReconciles.Load():
		result = inquiry.Enqueued
	}
	return &inquiry.Run{Result: result, Time: showable(time.Unix(s.began.Unix()+int64(t.lastRun>>resultBits), 0))}
}
