package tokensource

import (
	"context"
	"errors"
	"fmt"
	"math/bits"
	"time"

	"github.com/go-logr/logr"

	"github.com/tenure-operator/tenure/internal/usercode"
)

// fetch is one call to the source. All requests that need a token share it, and none of them can
// cancel it.
type fetch struct {
	number  uint64
	refused *cachedToken // the cached token, if the server has refused it
	// outdated means that the cached token was retired during the call, so the same token must not be
	// used again. Credentials.mu guards it.
	outdated bool
	// superseded means that Retire was called during the call. Even a new token may then come from the
	// old login. Credentials.mu guards it.
	superseded bool

	done   chan struct{}
	result *schedule // set before done is closed
}

type fetchKey struct{}

// fetchFrom returns the fetch that ctx was made for, or nil.
func fetchFrom(ctx context.Context) *fetch {
	f, _ := ctx.Value(fetchKey{}).(*fetch)
	return f
}

// refreshIfDue returns the fetch that is now under way, or nil if none is due.
func (c *Credentials) refreshIfDue() *fetch {
	c.mu.Lock()
	defer c.mu.Unlock()
	now := c.now()
	if !now.reached(c.schedule.Load().refreshAt) {
		return nil
	}
	return c.ensureFetchLocked(now)
}

// ensureFetchLocked starts a fetch unless one is under way.
func (c *Credentials) ensureFetchLocked(now instant) *fetch {
	if c.pending == nil {
		c.pending = &fetch{number: c.calls + 1, done: make(chan struct{})}
		go c.run(c.pending, c.schedule.Load().pauseLeft(now))
	}
	return c.pending
}

func (c *Credentials) run(f *fetch, pause time.Duration) {
	defer close(f.done)
	time.Sleep(pause)

	c.mu.Lock()
	c.calls = f.number
	before := c.schedule.Load()
	if before.token != nil && before.token.refused.Load() {
		f.refused = before.token
	}
	c.mu.Unlock()

	began := time.Now()
	token, err := c.call(f)
	c.metrics.fetchDuration.Observe(time.Since(began).Seconds())
	result := classify(before.token, token, err)
	if err != nil && before.token != nil {
		err = withoutToken(err, before.token.value)
	}

	c.mu.Lock()
	if err != nil {
		f.result = before.afterFailure(c.now(), err)
	} else {
		f.result = before.afterSuccess(c.now(), token, c.opts)
		f.result.token.retired.Store(f.superseded || f.outdated && result == resultUnchanged)
	}
	// A source that asks to be polled, as a file does, has no say in when its token is replaced.
	c.metrics.track(f.result.token, result == resultUnchanged && token.RefreshAfter <= 0)
	f.result.recovering = err != nil || f.refused != nil
	if result == resultSuccess && (before.token == nil || !before.token.replacesRejected) {
		c.rejected.Store(false)
	}
	c.schedule.Store(f.result)
	c.pending = nil
	c.mu.Unlock()

	c.metrics.fetches[result].Inc()
	c.logFetch(result, before, f.result)
}

// call gives the source a context of its own, so that one request's deadline or values do not affect
// the others.
func (c *Credentials) call(f *fetch) (Token, error) {
	ctx := logr.NewContext(context.WithValue(context.Background(), fetchKey{}, f), c.log)
	ctx, cancel := context.WithTimeout(ctx, c.opts.Timeout)
	defer cancel()
	token, err := c.source.Token(ctx)
	if errors.Is(err, errNoAnswer) {
		err = fmt.Errorf("%w (Options.Timeout is %v)", err, c.opts.Timeout)
	}
	return token, err
}

func classify(previous *cachedToken, token Token, err error) result {
	switch {
	case usercode.IsPanic(err):
		return resultPanic
	case errors.Is(err, errNoAnswer):
		return resultTimeout
	case err != nil:
		return resultError
	case previous != nil && previous.value == token.Value:
		return resultUnchanged
	default:
		return resultSuccess
	}
}

func (c *Credentials) logFetch(result result, before, after *schedule) {
	if after.err != nil {
		// An outage may last for hours, so log only the 1st, 2nd, 4th and 8th failure, and so on.
		if before.err != nil && bits.OnesCount(uint(after.failedCalls)) != 1 {
			return
		}
		log := usercode.WithStack(c.log, after.err).WithValues("tokenInHand", after.token.usable(after.calledAt))
		// Log only the text, because a logger that inspects the error by reflection could reach the token.
		log.Error(errors.New(after.err.Error()), "Could not fetch a token")
		return
	}

	log := c.log
	if expiry := after.token.expiry; !expiry.IsZero() {
		log = log.WithValues("expiry", expiry)
	}
	switch {
	case after.failedCalls == 1:
		log.Info("The token looks expired on this machine's clock; sending it until the server refuses it")
	case result == resultSuccess || before.err != nil:
		log.Info("Fetched a token")
	default:
		log.V(5).Info("The token is unchanged")
	}
}
