package tokensource

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/log"
)

// Chain takes each token from the first source that supplies one. It skips a source that fails,
// panics, returns a malformed token, or uses up its equal share of the remaining time. It also skips a
// token that has both expired and been refused by the server; one of those alone is not enough to
// switch to another identity. While a later source is in use, the earlier ones are tried every minute.
func Chain(sources ...Source) Source {
	if len(sources) == 0 {
		return invalidSource("Chain has no sources; pass at least one")
	}
	members := make(chain, len(sources))
	for i, src := range sources {
		if problem := validateSource(src); problem != "" {
			return invalidSource(fmt.Sprintf("source %d of Chain: %s", i+1, problem))
		}
		members[i] = &chainedSource{source: safeSource{source: src}}
	}
	return members
}

type chain []*chainedSource

type chainedSource struct {
	source safeSource
	// refused is the last of this source's tokens that a server refused.
	refused atomic.Pointer[string]
	// last is the source's latest token. It is kept to remove it from the source's errors, which may
	// quote it long after a fallback has taken over.
	last atomic.Pointer[string]
}

func (c chain) Token(ctx context.Context) (Token, error) {
	var (
		failures   []error
		lastResort Token
	)
	for i, member := range c {
		token, err := member.fetch(ctx, len(c)-i)
		if err == nil && member.isExpiredAndRefused(ctx, token) {
			if lastResort.Value == "" {
				lastResort = token
			}
			err = errors.New("the token has expired and the server refused it")
		}
		if err == nil {
			if i > 0 {
				log.FromContext(ctx).V(1).Info("Using a fallback source", "source", i+1, "reason", errors.Join(failures...).Error())
				if token.RefreshAfter <= 0 || token.RefreshAfter > remoteRefresh {
					token.RefreshAfter = remoteRefresh
				}
			}
			return token, nil
		}
		failures = append(failures, fmt.Errorf("source %d of %d: %w", i+1, len(c), err))
		if ctx.Err() != nil {
			break
		}
	}
	if lastResort.Value != "" {
		return lastResort, nil
	}
	return Token{}, errors.Join(failures...)
}

// fetch calls the source with its share of the time. remaining counts this source and those after it.
func (m *chainedSource) fetch(ctx context.Context, remaining int) (Token, error) {
	if deadline, ok := ctx.Deadline(); ok {
		// The extra tenth lets the chain report each source's failure before its own time is up.
		share := time.Until(deadline) / time.Duration(remaining*10+1) * 10
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, share)
		defer cancel()
	}
	token, err := m.source.Token(ctx)
	if err == nil {
		m.last.Store(&token.Value)
	} else if last := m.last.Load(); last != nil {
		err = withoutToken(err, *last)
	}
	return token, err
}

func (m *chainedSource) isExpiredAndRefused(ctx context.Context, token Token) bool {
	if fetch := fetchFrom(ctx); fetch != nil && fetch.refused != nil && fetch.refused.value == token.Value {
		m.refused.Store(&token.Value)
	}
	refused := m.refused.Load()
	return refused != nil && *refused == token.Value && !token.Expiry.IsZero() && time.Now().After(token.Expiry)
}
