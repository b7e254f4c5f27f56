package timers

import (
	"time"

	"k8s.io/utils/clock"
)

// farFuture stands in for any longer wait, so that sums of durations cannot overflow.
const farFuture = 100 * 365 * 24 * time.Hour

// instant is one reading of a timeline.
type instant struct {
	time time.Time
	// elapsed is positive and monotonic. Deadlines are kept in this form.
	elapsed time.Duration
}

// deadline converts t, which may have only a wall reading, as the clocks stand now.
func (i instant) deadline(t time.Time) time.Duration {
	return max(i.elapsed+min(t.Sub(i.time), farFuture), 1)
}

// at is the inverse of deadline.
func (i instant) at(elapsed time.Duration) time.Time { return i.time.Add(elapsed - i.elapsed) }

// timeline is the real clock or an injected one.
type timeline struct {
	injected clock.WithDelayedExecution
	epoch    time.Time
}

func newTimeline(injected clock.WithDelayedExecution) timeline {
	if injected == nil {
		return timeline{epoch: time.Now().Add(-time.Second)}
	}
	return timeline{injected: injected, epoch: injected.Now().Add(-time.Second)}
}

func (t *timeline) now() instant {
	var now time.Time
	if t.injected == nil {
		now = time.Now()
	} else {
		now = t.injected.Now()
	}
	return instant{time: now, elapsed: now.Sub(t.epoch)}
}

// alarm calls ring on a new goroutine at a deadline. Its owner's lock guards it, and ring calls stop.
type alarm struct {
	timeline *timeline
	ring     func()
	// at is zero while the alarm is not set.
	at       time.Duration
	real     *time.Timer
	injected clock.Timer
}

func (a *alarm) set(at time.Duration) {
	if at == a.at {
		return
	}
	if a.timeline.injected != nil {
		a.setInjected(at)
		return
	}
	a.at = at
	if wait := at - time.Since(a.timeline.epoch); a.real == nil {
		a.real = time.AfterFunc(wait, a.ring)
	} else {
		a.real.Reset(wait)
	}
}

func (a *alarm) setInjected(at time.Duration) {
	// A fake clock may be stepped between being read and being given a wait, which would then be too long.
	for {
		a.stop()
		a.at = at
		now := a.timeline.now().elapsed
		if now >= at {
			go a.ring()
			return
		}
		// It also calls back under its own lock.
		a.injected = a.timeline.injected.AfterFunc(at-now, func() { go a.ring() })
		if a.timeline.now().elapsed-now < 10*time.Millisecond {
			return
		}
	}
}

func (a *alarm) stop() {
	if a.at == 0 {
		return
	}
	a.at = 0
	if a.real != nil {
		a.real.Stop()
	}
	if a.injected != nil {
		a.injected.Stop()
	}
}
