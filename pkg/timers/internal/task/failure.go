package task

import (
	"errors"
	"fmt"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/tenure-operator/tenure/internal/usercode"
)

// ErrTimeout is wrapped into the error of a run that outlasted its timeout.
var ErrTimeout = errors.New("the run timed out")

// Failure is a run's error, and what the decisions need to know of it.
type Failure struct {
	Err                          error
	Terminal, Panicked, TimedOut bool
	// RetryAfter is the delay that the run asked for, if it is positive.
	RetryAfter time.Duration
}

// Classify returns nil for a nil error. exceeded is the run's timeout, if that had passed.
func Classify(err error, exceeded time.Duration) *Failure {
	if err == nil {
		return nil
	}
	f := &Failure{
		Err: err, TimedOut: exceeded > 0,
		Terminal: errors.Is(err, reconcile.TerminalError(nil)), Panicked: usercode.IsPanic(err),
	}
	if asked, ok := errors.AsType[*retryAfterError](err); ok {
		f.RetryAfter = asked.delay
	}
	if f.TimedOut && !errors.Is(err, ErrTimeout) {
		f.Err = fmt.Errorf("%w after %v: %w", ErrTimeout, exceeded, err)
	}
	return f
}

// RetryAfter wraps err, which may be nil, so that [Classify] finds the delay.
func RetryAfter(err error, delay time.Duration) error {
	return &retryAfterError{err: err, delay: delay}
}

type retryAfterError struct {
	err   error
	delay time.Duration
}

func (e *retryAfterError) Error() string {
	if e.err == nil {
		return fmt.Sprintf("retry after %v", e.delay)
	}
	return fmt.Sprintf("%v (retry after %v)", e.err, e.delay)
}

func (e *retryAfterError) Unwrap() error { return e.err }
