package tokensource

import (
	"context"
	"errors"
	"fmt"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

// ErrNoToken matches the error of a request for which no usable token was available. That error also
// matches the source's error, or the context's if the request was cancelled first.
var ErrNoToken = errors.New("tokensource: no usable token")

// noTokenError has no Unwrap method, in order to hide any API status in its cause. If the source finds
// no Secret, a reconciler's Get must not appear to say that its own object is gone.
type noTokenError struct{ cause error }

func (e *noTokenError) Error() string { return ErrNoToken.Error() + ": " + e.cause.Error() }

func (e *noTokenError) Is(target error) bool {
	return target == ErrNoToken || errors.Is(e.cause, target)
}

func (e *noTokenError) As(target any) bool {
	switch target.(type) {
	case *apierrors.APIStatus, **apierrors.StatusError:
		return false
	}
	return errors.As(e.cause, target)
}

// gaveUp is the error of a caller whose context ended during a fetch.
func gaveUp(ctx context.Context, lastFailure error) error {
	err := fmt.Errorf("waiting for the source: %w", ctx.Err())
	if cause := context.Cause(ctx); !errors.Is(ctx.Err(), cause) {
		err = fmt.Errorf("%w: %w", err, cause)
	}
	if lastFailure != nil {
		err = fmt.Errorf("%w; its last failure: %w", err, lastFailure)
	}
	return &noTokenError{cause: err}
}

// scrubbedError is a source's error with a token removed from its text.
type scrubbedError struct {
	text  string
	cause error
}

func (e *scrubbedError) Error() string { return e.text }
func (e *scrubbedError) Unwrap() error { return e.cause }

// withoutToken removes token from the text of err. An issuer may echo the token that it was asked to renew.
func withoutToken(err error, token string) error {
	const shortestSecret = 8 // anything shorter would match ordinary words
	if len(token) < shortestSecret {
		return err
	}
	return &scrubbedError{text: strings.ReplaceAll(err.Error(), token, redacted), cause: err}
}
