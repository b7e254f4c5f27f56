package tokensource

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-logr/logr"
	"golang.org/x/oauth2"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/tenure-operator/tenure/internal/backoff"
)

// patience is the longest pause that a request sits out for the sake of another call to a troubled source.
// It covers a blip. In an outage the pauses are longer, and requests get their answer at once.
const maxPauseForRequest = 400 * time.Millisecond

// Credentials cache a [Source]'s token and replace it in time. They are safe for concurrent use,
// and need neither starting nor closing.
type Credentials struct {
	source  safeSource
	opts    Options
	log     logr.Logger
	metrics *collectors
	now     func() instant

	// schedule is read without mu, and replaced under it.
	schedule atomic.Pointer[schedule]
	// rejected is set when the server refuses a token that it never accepted, until it accepts one.
	// A new token from the source clears it too, unless that has been tried already.
	rejected atomic.Bool

	mu      sync.Mutex
	pending *fetch
	calls   uint64 // to the source, begun so far
}

var (
	_ manager.Runnable               = (*Credentials)(nil)
	_ manager.LeaderElectionRunnable = (*Credentials)(nil)
	_ oauth2.TokenSource             = (*Credentials)(nil)
)

// New returns Credentials that take their tokens from src, or from [Options.File] if src is nil.
// It fetches nothing yet.
func New(src Source, opts Options) (*Credentials, error) {
	if src == nil {
		if opts.File == "" {
			return nil, errors.New("tokensource: the source is nil and Options.File (--token-file) is empty; set one of them")
		}
		src = File(opts.File)
	}
	if problem := validateSource(src); problem != "" {
		return nil, fmt.Errorf("tokensource: %s", problem)
	}
	opts, err := opts.withDefaults()
	if err != nil {
		return nil, err
	}
	metrics, err := newCollectors(opts.Name)
	if err != nil {
		return nil, fmt.Errorf("tokensource: %w", err)
	}
	c := &Credentials{
		source:  safeSource{source: src},
		opts:    opts,
		log:     opts.Logger.WithValues("credentials", opts.Name),
		metrics: metrics,
		now:     systemClock(),
	}
	c.schedule.Store(&schedule{})
	return c, nil
}

// Start fetches each token when it is due, rather than at the next request, until ctx ends. It
// always returns nil, and the Credentials go on working after it has.
func (c *Credentials) Start(ctx context.Context) error {
	// Timers follow the monotonic clock, so the wall clock is looked at this often.
	const longestSleep = 10 * time.Second
	for ctx.Err() == nil {
		if fetch := c.refreshIfDue(); fetch != nil {
			select {
			case <-fetch.done:
			case <-ctx.Done():
			}
			continue
		}
		backoff.Sleep(ctx, min(c.now().until(c.schedule.Load().refreshAt), longestSleep))
	}
	return nil
}

// NeedLeaderElection is false: a standby needs credentials too.
func (c *Credentials) NeedLeaderElection() bool { return false }

// Token makes the Credentials an [oauth2.TokenSource]. With no usable token in hand it waits for one
// fetch, and its error matches [ErrNoToken]. Prefer [Credentials.Transport], which also learns of a 401.
//
// The result's Expiry is brought forward where that is needed to make a cache ask again in time.
func (c *Credentials) Token() (*oauth2.Token, error) {
	// How long before Expiry the oauth2 package stops calling a token valid, and a second to use it in.
	const oauth2Margin = 11 * time.Second
	token, err := c.tokenToSend(context.Background())
	if err != nil {
		return nil, err
	}
	now := c.now()
	expiry := now.time().Add(max(now.until(c.schedule.Load().refreshAt), 0) + oauth2Margin)
	if token.expiry.After(now.time()) && token.expiry.Before(expiry) {
		expiry = token.expiry
	}
	return &oauth2.Token{AccessToken: token.value, TokenType: "Bearer", Expiry: expiry}, nil
}

// acquire returns the token to send. With a usable one in hand it neither waits nor allocates.
func (c *Credentials) tokenToSend(ctx context.Context) (*cachedToken, error) {
	now, current := c.now(), c.schedule.Load()
	if !current.token.usable(now) {
		return c.waitForToken(ctx, nil)
	}
	if now.reached(current.refreshAt) {
		c.refreshIfDue()
	}
	return current.token, nil
}

// obtain waits for a token, and for one other than refused if the source has any. What it returns may
// be no better than the last, but it is the source's latest word.
func (c *Credentials) waitForToken(ctx context.Context, refused *cachedToken) (*cachedToken, error) {
	isNew := func(token *cachedToken) bool { return refused == nil || token.value != refused.value }
	c.mu.Lock()
	callsBefore := c.calls
	c.mu.Unlock()

	for {
		c.mu.Lock()
		now, current := c.now(), c.schedule.Load()
		if current.token.usable(now) && isNew(current.token) {
			c.mu.Unlock()
			return current.token, nil
		}
		if c.pending == nil && current.recovering && current.pauseLeft(now) > maxPauseForRequest {
			c.mu.Unlock()
			return current.outcome()
		}
		fetch := c.ensureFetchLocked(now)
		c.mu.Unlock()

		if fetchFrom(ctx) == fetch {
			return nil, &noTokenError{cause: errors.New("the source sends requests with the credentials that it supplies; give it a client with credentials of its own")}
		}
		select {
		case <-ctx.Done():
			return nil, gaveUp(ctx, c.schedule.Load().err)
		case <-fetch.done:
		}
		// A call that began before the refusal may have read the token just before it was replaced.
		if result := fetch.result; result.err != nil || isNew(result.token) || fetch.number > callsBefore {
			return result.outcome()
		}
	}
}

func (s *schedule) outcome() (*cachedToken, error) {
	if s.err != nil {
		return nil, &noTokenError{cause: s.err}
	}
	return s.token, nil
}

// accept records that the server answered sent with something other than a 401.
func (c *Credentials) recordAccepted(sent *cachedToken) {
	// Loads first, so that requests on different cores do not fight over the cache line.
	if !sent.accepted.Load() {
		sent.accepted.Store(true)
	}
	if c.rejected.Load() && sent.value == c.schedule.Load().token.value {
		c.rejected.Store(false)
	}
}

// retire records a 401. One that arrives late leaves the successor of sent alone.
func (c *Credentials) recordRefused(sent *cachedToken) {
	c.metrics.refusals.Inc()
	c.mu.Lock()
	current := c.schedule.Load().token
	isCurrent := current.value == sent.value
	first := isCurrent && !current.refused.Swap(true) && !current.suppliedAgain
	if isCurrent && !sent.accepted.Load() {
		c.rejected.Store(true)
	}
	c.mu.Unlock()
	if first {
		c.log.Info("The server refused the token")
	}
}
