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

// maxPauseForRequest is the longest pause that a request waits through for another call to a failing
// source. It is enough for a brief failure. In an outage the pauses are longer, and requests get the
// last result at once.
const maxPauseForRequest = 400 * time.Millisecond

// Credentials cache a [Source]'s token and replace it before it expires. They are safe for concurrent
// use, and do not need to be started or closed.
type Credentials struct {
	source  safeSource
	opts    Options
	log     logr.Logger
	metrics *collectors
	now     func() instant

	// schedule is read without mu, and replaced under it.
	schedule atomic.Pointer[schedule]
	// rejected is set when the server refuses a token that it never accepted, and cleared when it
	// accepts one. A new token from the source also clears it, unless the previous new token was
	// rejected too.
	rejected atomic.Bool

	mu      sync.Mutex
	pending *fetch
	calls   uint64 // the number of calls to the source that have started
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

// Start refreshes each token when it is due, rather than at the next request, until ctx ends. It
// always returns nil, and the Credentials keep working afterwards.
func (c *Credentials) Start(ctx context.Context) error {
	// Timers follow the monotonic clock, so the wall clock is checked at least this often.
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

// NeedLeaderElection returns false, because a replica that is not the leader needs credentials too.
func (c *Credentials) NeedLeaderElection() bool { return false }

// Token implements [oauth2.TokenSource]. If no usable token is cached, it waits for one fetch, and its
// error matches [ErrNoToken]. Prefer [Credentials.Transport], which also reacts to a 401, or else call
// [Credentials.RetireIf] when the token is refused.
//
// The result's Expiry may be earlier than the token's, so that a caller that caches it asks again in
// time.
func (c *Credentials) Token() (*oauth2.Token, error) {
	// The oauth2 package treats a token as expired 10 seconds early. One more second leaves time to use
	// it.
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

// tokenToSend returns the token for a request. If a usable one is cached, it neither waits nor
// allocates.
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

// waitForToken waits for a token other than refused. If the source has no other, it returns the
// source's latest result, which may be the same token again.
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
		if c.pending == nil && current.recovering && current.pauseLeft(now) > maxPauseForRequest && current.hasOutcome() {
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
		if result := fetch.result; result.err != nil || isNew(result.token) && !result.token.isRetired() || fetch.number > callsBefore {
			return result.outcome()
		}
	}
}

// hasOutcome is false if the last call returned a token that has been retired since.
func (s *schedule) hasOutcome() bool { return s.err != nil || !s.token.isRetired() }

func (s *schedule) outcome() (*cachedToken, error) {
	if s.err != nil {
		return nil, &noTokenError{cause: s.err}
	}
	return s.token, nil
}

// recordAccepted records that the server answered a request that carried sent with something other
// than a refusal.
func (c *Credentials) recordAccepted(sent *cachedToken) {
	// Load before storing, so that requests on different cores do not contend for the cache line.
	if !sent.accepted.Load() {
		sent.accepted.Store(true)
	}
	if c.rejected.Load() && sent.value == c.schedule.Load().token.value {
		c.rejected.Store(false)
	}
}

// recordRefused records a 401 for sent. A 401 that arrives after sent was replaced does not affect the
// new token.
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
