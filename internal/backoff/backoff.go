// Package backoff paces retry loops.
package backoff

import (
	"context"
	"math/rand/v2"
	"time"
)

// Exponential is a delay that doubles from Initial up to Max. It holds no state.
type Exponential struct {
	Initial, Max time.Duration
}

// Use one of these unless a protocol or a user's option sets the pace.
var (
	// Quick is for a failure that usually passes within a moment, while somebody waits.
	Quick = Exponential{Initial: 100 * time.Millisecond, Max: time.Second}
	// Standard is for a request that has failed.
	Standard = Exponential{Initial: 250 * time.Millisecond, Max: 10 * time.Second}
	// Slow is for what needs a person to fix it, such as a missing permission, and for work that nobody waits for.
	Slow = Exponential{Initial: time.Second, Max: time.Minute}
)

// Delay returns the pause after that many failures in a row: Initial after the first.
func (e Exponential) Delay(failures int) time.Duration {
	delay := e.Initial
	for ; failures > 1 && delay > 0; failures-- {
		if delay > e.Max/2 {
			return e.Max
		}
		delay *= 2
	}
	return min(delay, e.Max)
}

// Jittered returns between half of [Exponential.Delay] and all of it, so that clients that failed
// together do not retry together.
func (e Exponential) Jittered(failures int) time.Duration {
	delay := e.Delay(failures)
	if delay <= 0 {
		return 0
	}
	return delay - rand.N(delay/2+1)
}

// Sleep pauses for d. It returns false if ctx ends first.
func Sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return ctx.Err() == nil
	}
}
