package duequeue

import (
	"time"

	"k8s.io/utils/clock"
)

// FarFuture stands in for any longer wait, so that sums of durations cannot overflow.
const FarFuture = 100 * 365 * 24 * time.Hour

// Instant is one reading of a [Clock].
type Instant struct {
	Time time.Time
	// Elapsed is the monotonic time since the clock's epoch, and is always positive.
	// Deadlines are kept in this form, with zero for none.
	Elapsed time.Duration
}

// Deadline converts t, which may have only a wall reading, as the clocks stand at this instant.
func (i Instant) Deadline(t time.Time) time.Duration {
	return max(i.Elapsed+min(t.Sub(i.Time), FarFuture), 1)
}

// At is the inverse of Deadline.
func (i Instant) At(deadline time.Duration) time.Time { return i.Time.Add(deadline - i.Elapsed) }

// Clock is the real clock or an injected one. It is immutable.
type Clock struct {
	injected clock.WithDelayedExecution
	epoch    time.Time
}

// NewClock returns a Clock that reads injected, or the real clock if that is nil.
func NewClock(injected clock.WithDelayedExecution) *Clock {
	c := &Clock{injected: injected}
	// Slots from before the start must keep their order, and an injected clock may be set back.
	c.epoch = c.Now().Time.Add(-FarFuture / 2)
	return c
}

// Now reads the clock.
func (c *Clock) Now() Instant {
	var now time.Time
	if c.injected == nil {
		now = time.Now()
	} else {
		now = c.injected.Now()
	}
	return Instant{Time: now, Elapsed: now.Sub(c.epoch)}
}

// At returns the time of a deadline, without reading the clock.
func (c *Clock) At(deadline time.Duration) time.Time { return c.epoch.Add(deadline) }

// IsReal reports whether no clock was injected.
func (c *Clock) IsReal() bool { return c.injected == nil }
