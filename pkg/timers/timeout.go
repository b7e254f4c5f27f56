package timers

import (
	"context"
	"time"
)

// sharedTimeout is the parent context of runs that start at nearly the same time. A runtime timer for each
// would be the largest cost of a short run. The scheduler's lock guards runs.
type sharedTimeout struct {
	ctx    context.Context
	cancel context.CancelFunc
	// deadline is on the real clock.
	deadline time.Duration
	runs     int
}

// joinTimeoutLocked returns the timeout for a run that starts now. It may end a little early: by at most a
// thousandth of Options.Timeout, and at most a millisecond.
func (s *scheduler[T]) joinTimeoutLocked(started time.Duration) *sharedTimeout {
	deadline, last := started+s.opts.Timeout, s.lastTimeout
	if last == nil || deadline < last.deadline || deadline-last.deadline > min(s.opts.Timeout/1000, time.Millisecond) {
		s.lastTimeout = &sharedTimeout{deadline: deadline}
		s.lastTimeout.ctx, s.lastTimeout.cancel = context.WithDeadlineCause(s.work, s.realClock.At(deadline), ErrTimeout)
		if last != nil && last.runs == 0 {
			last.cancel()
		}
	}
	s.lastTimeout.runs++
	return s.lastTimeout
}

// leaveTimeoutLocked stops the timer once no run uses it or can join it.
func (s *scheduler[T]) leaveTimeoutLocked(timeout *sharedTimeout) {
	if timeout.runs--; timeout.runs == 0 && timeout != s.lastTimeout {
		timeout.cancel()
	}
}
