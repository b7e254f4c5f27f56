package duequeue

import (
	"sync"
	"time"

	"k8s.io/utils/clock"
)

// Alarm calls a function on a new goroutine at a deadline. It is safe for concurrent use.
//
// An alarm is unset when it rings, even if it was set again at that very moment. So the function
// must work out for itself what is due, and set the alarm for what is not.
type Alarm struct {
	clock *Clock
	ring  func()

	mu sync.Mutex
	// deadline is zero while the alarm is not set.
	deadline time.Duration
	real     *time.Timer
	injected clock.Timer
}

// NewAlarm returns an alarm that is not set.
func NewAlarm(clock *Clock, ring func()) *Alarm { return &Alarm{clock: clock, ring: ring} }

// Deadline returns when the alarm will ring, or zero if it is not set.
func (a *Alarm) Deadline() time.Duration {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.deadline
}

// Set replaces the deadline.
func (a *Alarm) Set(deadline time.Duration) {
	a.mu.Lock()
	defer a.mu.Unlock()
	switch {
	case deadline == a.deadline:
	case !a.clock.IsReal():
		a.setInjectedLocked(deadline)
	case a.real == nil:
		a.real = time.AfterFunc(time.Until(a.clock.At(deadline)), a.fire)
	default:
		a.real.Reset(time.Until(a.clock.At(deadline)))
	}
	a.deadline = deadline
}

// setInjectedLocked tries again if a fake clock was stepped between being read and being given the
// wait, which would then be too long.
func (a *Alarm) setInjectedLocked(deadline time.Duration) {
	for {
		if a.injected != nil {
			a.injected.Stop()
		}
		now := a.clock.Now().Elapsed
		if now >= deadline {
			go a.fire()
			return
		}
		// A fake clock calls back under its own lock, so the callback must not use the clock.
		a.injected = a.clock.injected.AfterFunc(deadline-now, func() { go a.fire() })
		if a.clock.Now().Elapsed-now < 10*time.Millisecond {
			return
		}
	}
}

// resync sets an injected clock's timer again. The real clock's timers and Elapsed cannot drift apart.
func (a *Alarm) resync() {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.deadline != 0 && !a.clock.IsReal() {
		a.setInjectedLocked(a.deadline)
	}
}

// Stop unsets the alarm. It does not wait for a call that has begun.
func (a *Alarm) Stop() {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.deadline == 0 {
		return
	}
	a.deadline = 0
	if a.real != nil {
		a.real.Stop()
	}
	if a.injected != nil {
		a.injected.Stop()
	}
}

func (a *Alarm) fire() {
	a.Stop()
	a.ring()
}
