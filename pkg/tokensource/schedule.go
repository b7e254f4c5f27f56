package tokensource

import (
	"math/rand/v2"
	"sync/atomic"
	"time"

	"github.com/tenure-operator/tenure/internal/backoff"
)

var (
	// pauses separate two calls to the source, however urgent. They grow while calls bring no progress.
	pauses = backoff.Exponential{Initial: 100 * time.Millisecond, Max: time.Second}
	// retries pace the calls that no request is waiting for.
	retries = backoff.Exponential{Initial: 500 * time.Millisecond, Max: 30 * time.Second}
)

// held is a token in use.
type cachedToken struct {
	value, header string
	// issued and expiry are what the token claims; expiry is zero if unknown.
	issued, expiry time.Time
	// usableUntil is when requests stop using it and wait for another.
	usableUntil instant
	// interval is the longest to go without asking the source.
	interval time.Duration
	// reinstated means that the source supplied it again after a refusal. Further refusals then hold
	// up no other request, since they may come from one endpoint alone.
	suppliedAgain bool
	// secondTry means that it replaced another token that never worked.
	replacesRejected bool

	accepted, refused atomic.Bool
}

func (h *cachedToken) usable(now instant) bool {
	return h != nil && !now.reached(h.usableUntil) && (h.suppliedAgain || !h.refused.Load())
}

// schedule is the token in hand and when to ask for the next. Each call to the source yields a new one.
type schedule struct {
	token     *cachedToken // nil until a call succeeds
	refreshAt instant
	// calledAt is when the last call ended. The next may not start within pause of it.
	calledAt instant
	pause    time.Duration
	err      error // of the last call
	// troubled means that the last call failed, or was made after a refusal. Any other call says
	// nothing of what the source will supply once the token is refused.
	recovering bool
	// stalls counts calls in quick succession that brought no progress; it sets pause.
	fruitlessCalls int
	// setbacks counts calls in a row that failed or brought an expired token; it paces retries.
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

// afterFailure keeps the token in hand.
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

// afterSuccess takes token in hand, whatever its expiry: the server is the judge of that.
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

	next := s.nextSchedule(now, !unchanged && !shortLived && !neverWorked)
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
		// Nothing better can be had during the pause, so even a fleeting token serves that long.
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
