package tokensource

import "time"

// forever stands for no limit, and is short enough to add to an instant without overflow.
const forever = 100 * 365 * 24 * time.Hour

// instant is a reading of both clocks. The monotonic one stops while a machine is suspended and the
// wall one can be set back, so a deadline has passed as soon as either says so.
type instant struct {
	monotonic time.Duration
	wall      int64 // Unix nanoseconds
}

func systemClock() func() instant {
	origin := time.Now()
	return func() instant {
		now := time.Now()
		return instant{monotonic: now.Sub(origin), wall: now.UnixNano()}
	}
}

func (i instant) add(d time.Duration) instant {
	d = min(d, forever)
	return instant{monotonic: i.monotonic + d, wall: i.wall + int64(d)}
}

// until returns the time left to deadline on the clock that is nearer to it.
func (i instant) until(deadline instant) time.Duration {
	return min(deadline.monotonic-i.monotonic, time.Duration(deadline.wall-i.wall))
}

func (i instant) reached(deadline instant) bool { return i.until(deadline) <= 0 }

func (i instant) time() time.Time { return time.Unix(0, i.wall) }
