package tokensource

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"

	"golang.org/x/oauth2"

	"github.com/tenure-operator/tenure/internal/usercode"
)

// Source supplies tokens. It need not cache or retry: [Credentials] do both.
type Source interface {
	// Token returns the best token available now, and should give up when ctx ends. Credentials
	// make one call at a time, except that they do not wait for a call that outlives its ctx.
	Token(ctx context.Context) (Token, error)
}

// Func is a function that is a [Source].
type Func func(ctx context.Context) (Token, error)

// Token calls f.
func (f Func) Token(ctx context.Context) (Token, error) { return f(ctx) }

// OAuth2 takes access tokens from src. If src caches its token, as most do, the token is replaced only
// when src considers it expired, even if the server has refused it.
func OAuth2(src oauth2.TokenSource) Source {
	if src == nil {
		return invalidSource("the argument of OAuth2 is nil; pass an oauth2.TokenSource")
	}
	return Func(func(context.Context) (Token, error) {
		token, err := src.Token()
		switch {
		case err != nil:
			return Token{}, err
		case token == nil:
			return Token{}, errors.New("the oauth2.TokenSource returned neither a token nor an error")
		case !strings.EqualFold(token.Type(), "Bearer"):
			return Token{}, errors.New("the oauth2.TokenSource returned a token whose type is not Bearer")
		}
		return Token{Value: token.AccessToken, Expiry: token.Expiry}, nil
	})
}

// invalidSource is a source that was built from bad arguments. It is the message that [New] reports.
type invalidSource string

func (i invalidSource) Token(context.Context) (Token, error) { return Token{}, errors.New(string(i)) }

// validateSource returns why src can never work, or "".
func validateSource(src Source) invalidSource {
	switch src := src.(type) {
	case nil:
		return "the source is nil; pass one, such as File(path)"
	case Func:
		if src == nil {
			return "the source is a nil Func; pass a function"
		}
	case invalidSource:
		return src
	}
	return ""
}

// maxRunningCalls limits the goroutines, and perhaps threads, that a source can leak by ignoring its
// context. It is well above one so that a few calls that never return do not stop all fetching.
const maxRunningCalls = 32

var errNoAnswer = errors.New("the source did not answer in time")

// safeSource wraps a source so that it cannot block or crash its caller, and returns only valid
// tokens.
type safeSource struct {
	source  Source
	running atomic.Int32
}

func (s *safeSource) Token(ctx context.Context) (Token, error) {
	if s.running.Load() >= maxRunningCalls {
		return Token{}, fmt.Errorf("%w: %d calls have yet to return; make it honour its context", errNoAnswer, maxRunningCalls)
	}
	type answer struct {
		token Token
		err   error
	}
	answered := make(chan answer, 1)
	s.running.Add(1)
	go func() {
		defer s.running.Add(-1)
		token, err := usercode.Get(func() (Token, error) { return s.source.Token(ctx) })
		answered <- answer{token, err}
	}()

	select {
	case <-ctx.Done():
	case a := <-answered:
		if a.err == nil {
			return a.token.normalized()
		}
		if ctx.Err() == nil {
			return Token{}, a.err
		}
	}
	// Do not return ctx.Err(), which the sender of a request would mistake for its own deadline.
	return Token{}, errNoAnswer
}
