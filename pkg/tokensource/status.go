package tokensource

import (
	"context"
	"errors"
	"net/http"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/healthz"
)

// State says whether [Credentials] can authenticate a request.
type State string

const (
	// StatePending means that no token has been fetched yet.
	StatePending State = "Pending"
	// StateActive means that a usable token is cached.
	StateActive State = "Active"
	// StateDegraded means that a usable token is cached, but the last fetch failed.
	StateDegraded State = "Degraded"
	// StateExpired means that the token has expired and has not been replaced.
	StateExpired State = "Expired"
	// StateRefused means that the token was refused or retired, and has not been replaced.
	StateRefused State = "Refused"
)

// Status is a snapshot of [Credentials]. It holds no token.
type Status struct {
	State State
	// Expiry is when the cached token expires, or zero if unknown.
	Expiry time.Time
	// NextFetch is when the source is next due to be called, or zero before the first call.
	NextFetch time.Time
	// LastError is why the last fetch failed, or nil if it succeeded.
	LastError error
}

// Status returns a snapshot. It fetches nothing.
func (c *Credentials) Status() Status {
	now, current := c.now(), c.schedule.Load()
	status := Status{State: StatePending, LastError: current.err}
	if current.refreshAt != (instant{}) {
		status.NextFetch = now.time().Add(now.until(current.refreshAt))
	}
	token := current.token
	if token == nil {
		return status
	}
	status.Expiry = token.expiry
	switch {
	case now.reached(token.usableUntil):
		status.State = StateExpired
	case c.rejected.Load() || !token.usable(now):
		status.State = StateRefused
	case current.err != nil:
		status.State = StateDegraded
	default:
		status.State = StateActive
	}
	return status
}

// ReadinessCheck returns a check that fails while no usable token is available, or the server refuses
// the source's tokens. If the source fails, the check passes for as long as the cached token is
// usable. It fetches a token whenever a request would, so it does not depend on [Credentials.Start].
func (c *Credentials) ReadinessCheck() healthz.Checker {
	// This is below the kubelet's default timeout of a second, so that a failed probe shows the cause.
	const longestWait = 800 * time.Millisecond
	return func(*http.Request) error {
		ctx, cancel := context.WithTimeout(context.Background(), longestWait)
		defer cancel()
		if _, err := c.tokenToSend(ctx); err != nil {
			return err
		}
		if c.rejected.Load() {
			return errors.New("tokensource: the server refuses the source's token; check its audience, issuer and expiry")
		}
		return nil
	}
}
