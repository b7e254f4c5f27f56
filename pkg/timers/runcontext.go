package timers

import (
	"context"
	"sync"
	"time"

	"github.com/go-logr/logr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tenure-operator/tenure/internal/seam"
	"github.com/tenure-operator/tenure/pkg/timers/internal/duequeue"
)

type runKey = seam.RunKey

// onlyALogger has a value for logr's private key, and for no other.
var onlyALogger = logr.NewContext(context.Background(), logr.Discard())

// runContext is the context of one run. It is a field of the run, so that it costs no allocation. After begin
// it is safe for concurrent use.
//
// The standard library's contexts would cost more than the rest of a short run. So the cancellable context
// is made only on demand, and runs that start together share one timer.
type runContext[T client.Object] struct {
	factory *contextFactory
	run     *run[T]
	// timeout is nil without Options.Timeout.
	timeout *sharedTimeout

	mu sync.Mutex
	// cause is the first cancellation, if that came before inner was made.
	cause       error
	inner       context.Context
	cancelInner context.CancelCauseFunc
}

// begin sets up a zero runContext. The caller must call end.
func (c *runContext[T]) begin(f *contextFactory, r *run[T]) {
	c.factory, c.run = f, r
	if f.timeout > 0 {
		c.timeout = f.joinTimeout(r.started)
	}
}

// end cancels the context and releases its timeout. It must be called once.
func (c *runContext[T]) end() {
	c.cancel(context.Canceled)
	if c.timeout != nil {
		c.factory.leaveTimeout(c.timeout)
	}
}

// cancel ends the context. The first cause stays.
func (c *runContext[T]) cancel(cause error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.inner != nil {
		c.cancelInner(cause)
	} else if c.cause == nil {
		c.cause = cause
	}
}

// timedOut reports whether the timeout had passed at this reading of the real clock.
func (c *runContext[T]) timedOut(at time.Duration) bool {
	return c.timeout != nil && at >= c.timeout.deadline
}

// Deadline implements [context.Context].
func (c *runContext[T]) Deadline() (time.Time, bool) { return c.parent().Deadline() }

// Done implements [context.Context].
func (c *runContext[T]) Done() <-chan struct{} { return c.cancellable().Done() }

// Err implements [context.Context].
func (c *runContext[T]) Err() error { return c.cancellable().Err() }

// Value implements [context.Context]. It replaces the parent's logger with one that names the run and its object.
func (c *runContext[T]) Value(key any) any {
	if key == (runKey{}) {
		return c.run
	}
	switch value := c.parent().Value(key); value.(type) {
	case logr.Logger:
		if onlyALogger.Value(key) == nil {
			return value // the adopter's, under a key of their own
		}
		return c.logger()
	case context.Context: // this is how the standard library finds the cause, and whom to register a child with
		return c.cancellable().Value(key)
	default:
		return value
	}
}

// String keeps fmt from walking the run when someone prints the context.
func (c *runContext[T]) String() string {
	return "timers.Run(" + c.run.obj.GetNamespace() + "/" + c.run.obj.GetName() + ")"
}

func (c *runContext[T]) parent() context.Context {
	if c.timeout != nil {
		return c.timeout.ctx
	}
	return c.factory.parent
}

// cancellable returns the standard context behind c, which it makes on the first call.
func (c *runContext[T]) cancellable() context.Context {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case c.inner != nil:
	case c.cause == nil:
		c.inner, c.cancelInner = context.WithCancelCause(c.parent())
	default:
		// The parent may have ended since, with a cause that must not replace this one.
		c.inner, c.cancelInner = context.WithCancelCause(context.WithoutCancel(c.parent()))
		c.cancelInner(c.cause)
	}
	return c.inner
}

// contextFactory holds what the contexts of one scheduler share. It is safe for concurrent use.
type contextFactory struct {
	parent context.Context
	log    logr.Logger
	// sink is that of log, set up to be called through an objectSink. It is nil if log discards all.
	sink logr.LogSink
	// names are the keys and values that name the timer.
	names []any
	// kind is the key under which log lines name the object.
	kind string
	// clock is the real clock, and timeout is zero for none.
	clock   *duequeue.Clock
	timeout time.Duration

	mu sync.Mutex
	// lastTimeout is the one that the next run may join.
	lastTimeout *sharedTimeout
}

// newContextFactory makes contexts that have parent's values and end with it. The caller must end parent, which
// stops the last timer.
func newContextFactory(parent context.Context, log logr.Logger, kind string, clock *duequeue.Clock, timeout time.Duration, names ...any) *contextFactory {
	return &contextFactory{
		parent: logr.NewContext(parent, log), log: log, sink: log.WithCallDepth(1).GetSink(),
		names: names, kind: kind, clock: clock, timeout: timeout,
	}
}

// sharedTimeout is the parent context of runs that start at nearly the same time. A runtime timer for each
// would be the largest cost of a short run. The factory's lock guards runs.
type sharedTimeout struct {
	ctx      context.Context
	cancel   context.CancelFunc
	deadline time.Duration
	runs     int
}

// joinTimeout returns the timeout for a run that starts now. It may end a little early: by at most a
// thousandth of Options.Timeout, and at most a millisecond.
func (f *contextFactory) joinTimeout(started time.Duration) *sharedTimeout {
	f.mu.Lock()
	defer f.mu.Unlock()
	deadline, last := started+f.timeout, f.lastTimeout
	if last == nil || deadline < last.deadline || deadline-last.deadline > min(f.timeout/1000, time.Millisecond) {
		f.lastTimeout = &sharedTimeout{deadline: deadline}
		f.lastTimeout.ctx, f.lastTimeout.cancel = context.WithDeadlineCause(f.parent, f.clock.At(deadline), ErrTimeout)
		if last != nil && last.runs == 0 {
			last.cancel()
		}
	}
	f.lastTimeout.runs++
	return f.lastTimeout
}

// leaveTimeout stops the timer once no run uses it or can join it.
func (f *contextFactory) leaveTimeout(timeout *sharedTimeout) {
	f.mu.Lock()
	defer f.mu.Unlock()
	timeout.runs--
	if timeout.runs == 0 && timeout != f.lastTimeout {
		timeout.cancel()
	}
}
