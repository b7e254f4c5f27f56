package timers

import (
	"errors"
	"fmt"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/tenure-operator/tenure/internal/usercode"
)

// runError is a run's error and what the scheduler needs to know of it. An error's methods are the
// adopter's code, so classify calls them outside the lock.
type runError struct {
	err                          error
	terminal, panicked, timedOut bool
	retryAfter                   time.Duration
}

// classify returns nil for a nil error. exceeded is the run's timeout, if that had passed.
func classify(err error, exceeded time.Duration) *runError {
	if err == nil {
		return nil
	}
	f := &runError{err: err, timedOut: exceeded > 0}
	// A nil pointer in an error interface would otherwise panic later, in a logger.
	if panicked := usercode.Call(func() error {
		_ = err.Error()
		f.terminal = errors.Is(err, reconcile.TerminalError(nil))
		_, f.panicked = errors.AsType[*usercode.PanicError](err)
		if asked, ok := errors.AsType[*retryAfterError](err); ok {
			f.retryAfter = asked.delay
		}
		if f.timedOut && !errors.Is(err, ErrTimeout) {
			f.err = fmt.Errorf("%w after %v: %w", ErrTimeout, exceeded, err)
		}
		return nil
	}); panicked != nil {
		return &runError{err: panicked, panicked: true}
	}
	return f
}
