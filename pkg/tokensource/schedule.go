package tokensource

import (
	"math/rand/v2"
	"sync/atomic"
	"time"

	"github.com/tenure-operator/tenure/internal/backoff"
)

var (
	// pauses is the minimum time between two calls to the source. It grows while calls bring no new
	// working token.
	pauses = backoff.Quick
	// retries is the time between background calls after a failure.
	retries = backoff.Exponential{Initial: 500 * time.Millisecond, Max: 30 * time.Second}
)

// cachedToken is a token in use.
type cachedToken struct {
	value, header string
	// issued and expiry are what the token claims; expiry is zero if unknown.
	issued, expiry time.Time
	// usableUntil is when requests stop using it and wait for another.
	usableUntil instant
	// interval is the longest time between two calls to the source.
	interval time.Duration
	// suppliedAgain means that the source returned this token again after a 401. Further 401s then do
	// not block other requests, because they may come from a single endpoint.
	suppliedAgain bool
	// replacesRejected means that this token replaced one that the server never accepted.
	replacesRejected bool

	accepted, refused, retired atomic.Bool
}

func (t *cachedToken) usable(now instant) bool {
	return t != nil && !now.reached(t.usableUntil) && (t.suppliedAgain || !t.refused.Load()) && !t.retired.Load()
}

func (t *cachedToken) isRetired() bool { return t != nil && t.retired.Load() }

// schedule is the cached token and when to fetch the next. Each call to the source produces a new
// schedule.
type schedule struct {
	token     *cachedToken // nil until a call succeeds
	refreshAt instant
	// calledAt is when the last call ended. The next may not start within pause of it.
	calledAt instant
	pause    time.Duration
	err      error // of the last call
	// recovering means that the last call failed, or was made after a 401. Only such a call predicts
	// what the source will return for a request whose token is refused.
	recovering bool
	// fruitlessCalls counts calls in quick succession that brought no new working token. It sets pause.
	fruitlessCalls int
	// failedCalls counts consecutive calls that failed or returned an expired token. It sets the retry
	// delay.
	failedCalls int
}

func (s *schedule) pauseLeft(now instant) time.Duration {
	return s.calledAt.monotonic + s.pause - now.monotonic
}

func (s *schedule) nextSchedule(now instant, progress bool) *schedule {
	next := &schedule{token: s.token, calledAt: now}
	if !progress {
		next.fruitlessCalls = 1
		// Routine reads of an unchanged token are far apart, and must not slow an urgent one.
		if now.monotonic-s.calledAt.monotonic < 2*pauses.Max {
			next.fruitlessCalls += s.fruitlessCalls
		}
	}
	next.pause = pauses.Jittered(next.fruitlessCalls + 1)
	return next
}

// afterFailure returns the schedule after a failed call, which keeps the cached token.
func (s *schedule) afterFailure(now instant, err error) *schedule {
	next := s.nextSchedule(now, false)
	next.err, next.failedCalls = err, s.failedCalls+1
	wait := retries.Jittered(next.failedCalls)
	if s.token != nil {
		wait = min(wait, s.token.interval)
		if left := now.until(s.token.usableUntil); left > 0 {
			wait = min(wait, left/2)
		}
	}
	next.refreshAt = now.add(max(wait, next.pause))
	return next
}

// afterSuccess returns a schedule that caches token, even if it looks expired: only the server can
// tell.
func (s *schedule) afterSuccess(now instant, token Token, opts Options) *schedule {
	previous := s.token
	unchanged := previous != nil && previous.value == token.Value
	refused := previous != nil && previous.refused.Load()
	life := forever
	if !token.Expiry.IsZero() {
		life = min(token.Expiry.Sub(now.time()), forever)
	}
	shortLived := life > 0 && life < pauses.Initial
	neverWorked := refused && !previous.accepted.Load()

	next := s.nextSchedule(now, !unchanged && !shortLived && !neverWorked && !previous.isRetired())
	next.token = &cachedToken{
		value:            token.Value,
		header:           "Bearer " + token.Value,
		issued:           now.time(),
		expiry:           token.Expiry,
		interval:         readInterval(token, opts.Period),
		suppliedAgain:    unchanged && refused,
		replacesRejected: !unchanged && neverWorked,
	}
	next.token.accepted.Store(unchanged && !refused && previous.accepted.Load())
	if issued, _ := jwtTimes(token.Value); !issued.IsZero() && issued.Before(now.time()) {
		next.token.issued = issued
	} else if unchanged && previous.expiry.Equal(token.Expiry) {
		next.token.issued = previous.issued
	}

	var wait time.Duration
	if life > 0 {
		// The source is not called during the pause, so even a very short-lived token is used that long.
		next.token.usableUntil = now.add(max(life, next.pause))
		wait = time.Duration(float64(life) * opts.RefreshAt * (1 - rand.Float64()/8))
	} else {
		// The local clock may be ahead, or the server lenient. Use it until it is refused.
		next.token.usableUntil = now.add(forever)
		next.failedCalls = s.failedCalls + 1
		wait = retries.Jittered(next.failedCalls)
	}
	next.refreshAt = now.add(max(min(wait, next.token.interval), next.pause))
	return next
}

func readInterval(token Token, period time.Duration) time.Duration {
	switch {
	case token.RefreshAfter > 0:
		return min(token.RefreshAfter, period)
	case token.Expiry.IsZero():
		return period
	default:
		return forever
	}
}
