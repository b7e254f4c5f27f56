package await

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/tenure-operator/tenure/internal/term"
)

var (
	errClosed   = fmt.Errorf("%w: it was closed", ErrStopped)
	errShutdown = fmt.Errorf("%w: %w", ErrStopped, term.ErrShuttingDown)
)

// lifetime ends waits when their Waiter stops. Until then it needs no goroutine.
type lifetime struct {
	stopping    context.Context // ends when the Waiter stops; its cause is the error of the waits
	drained     context.Context // ends when the manager no longer waits for any work
	closed      context.Context // ends on Close, which also ends the waits that have a grace period
	markStopped context.CancelCauseFunc
	markDrained context.CancelFunc
	markClosed  context.CancelFunc
	disconnect  func()

	mu      sync.Mutex
	open    int
	lastErr error
	started context.Context // the context of Start; nil until then
}

func newLifetime(disconnect func()) *lifetime {
	l := &lifetime{disconnect: disconnect}
	l.stopping, l.markStopped = context.WithCancelCause(context.Background())
	l.drained, l.markDrained = context.WithCancel(context.Background())
	l.closed, l.markClosed = context.WithCancel(context.Background())
	return l
}

func (l *lifetime) start(ctx context.Context) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.started = ctx
}

// stopCause returns why the Waiter stopped, or nil while it is active. It checks the context of Start
// itself: Runnables that need no election share that context, so their waits may notice its end before
// Start does.
func (l *lifetime) stopCause() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.started != nil && l.started.Err() != nil {
		l.markStopped(errShutdown)
	}
	return context.Cause(l.stopping)
}

func (l *lifetime) stop(cause error) {
	l.markStopped(cause)
	l.addOpen(0)
}

func (l *lifetime) close() {
	l.markClosed()
	l.stop(errClosed)
}

// bind returns the context of one wait. The caller must call release.
func (l *lifetime) bind(ctx context.Context) (bound context.Context, release func()) {
	l.addOpen(1)
	bound, cancel := context.WithCancelCause(ctx)
	if l.stopping.Err() != nil && !l.inGrace(ctx) {
		cancel(context.Cause(l.stopping))
	}
	stopAfterFunc := context.AfterFunc(l.stopping, func() {
		if l.inGrace(bound) {
			l.waitForGrace(bound)
		}
		cancel(context.Cause(l.stopping))
	})
	return bound, func() {
		stopAfterFunc()
		cancel(nil)
		l.addOpen(-1)
	}
}

func (l *lifetime) inGrace(ctx context.Context) bool {
	work, hasGrace := term.WorkFrom(ctx)
	return hasGrace && work.Err() == nil && l.closed.Err() == nil
}

// waitForGrace returns when the grace period of the timer run or reconcile that ctx belongs to is
// over. That period cannot be counted from the Waiter's stop, because the manager stops the work an
// unknown time later. The fallback timer is for work that this manager does not stop at all.
func (l *lifetime) waitForGrace(ctx context.Context) {
	work, _ := term.WorkFrom(ctx)
	grace, _ := term.GraceFrom(ctx)
	drained := l.drained.Done()
	var graceOver <-chan time.Time
	for {
		select {
		case <-drained:
			drained, graceOver = nil, time.After(grace)
			continue
		case <-graceOver:
		case <-work.Done():
		case <-l.closed.Done():
		case <-ctx.Done():
		}
		return
	}
}

// interruptedBy returns why bound, the context from bind(caller), has ended. A shutdown cancels the
// caller and stops the Waiter in either order, so the error matches every cause that applies.
func (l *lifetime) interruptedBy(caller, bound context.Context) error {
	err := context.Cause(bound)
	include := func(other error) {
		if other != nil && !errors.Is(err, other) {
			err = fmt.Errorf("%w: %w", other, err)
		}
	}
	include(caller.Err())
	if errors.Is(err, context.Canceled) && !errors.Is(err, ErrStopped) {
		if errors.Is(err, term.ErrShuttingDown) {
			include(ErrStopped)
		} else {
			include(l.stopCause())
		}
	}
	return err
}

// addOpen updates the number of open waits, and closes the connections when a stopped Waiter has none.
func (l *lifetime) addOpen(delta int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.open += delta
	if l.open == 0 && l.stopping.Err() != nil {
		l.disconnect()
	}
}

func (l *lifetime) noteError(err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.lastErr = err
}

func (l *lifetime) status() Status {
	l.mu.Lock()
	defer l.mu.Unlock()
	status := Status{State: StateActive, Open: l.open, LastError: l.lastErr}
	if l.stopping.Err() != nil {
		status.State = StateStopped
	}
	return status
}
