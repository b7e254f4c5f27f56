package await

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/tenure-operator/tenure/internal/stop"
)

var (
	errClosed   = fmt.Errorf("%w: it was closed", ErrStopped)
	errShutdown = fmt.Errorf("%w: %w", ErrStopped, stop.ErrShuttingDown)
)

// lifetime ends waits when their Waiter stops. Until then it needs no goroutine.
type lifetime struct {
	stopping    context.Context // ends first, with the cause that waits get
	drained     context.Context // ends when the manager no longer waits for any work
	closed      context.Context // ends every wait, whatever its grace
	markStopped context.CancelCauseFunc
	markDrained context.CancelFunc
	markClosed  context.CancelFunc
	disconnect  func()

	mu      sync.Mutex
	open    int
	lastErr error
	started context.Context // that of Start; nil before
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

// stopCause is nil while the Waiter is active. It does not wait for Start to wake up: Runnables
// that need no election share its context, and their waits may wake first.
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
	work, hasGrace := stop.WorkFrom(ctx)
	return hasGrace && work.Err() == nil && l.closed.Err() == nil
}

// sitOutGrace returns when the work that ctx belongs to has had its grace. That cannot be counted
// from the Waiter's stop, since the manager stops the work later, by an unknown time. The timer is
// for work that this manager does not stop at all.
func (l *lifetime) waitForGrace(ctx context.Context) {
	work, _ := stop.WorkFrom(ctx)
	grace, _ := stop.GraceFrom(ctx)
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

// interruption says why bound, the context from bind(caller), has ended. A shutdown cancels the
// caller and stops the Waiter in either order, so the error matches all that applies.
func (l *lifetime) interruptedBy(caller, bound context.Context) error {
	err := context.Cause(bound)
	include := func(other error) {
		if other != nil && !errors.Is(err, other) {
			err = fmt.Errorf("%w: %w", other, err)
		}
	}
	include(caller.Err())
	if errors.Is(err, context.Canceled) && !errors.Is(err, ErrStopped) {
		if errors.Is(err, stop.ErrShuttingDown) {
			include(ErrStopped)
		} else {
			include(l.stopCause())
		}
	}
	return err
}

// addOpen counts waits, and drops the connections whenever a stopped Waiter has none.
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
