package runcontext

import (
	"context"
	"sync"
	"time"

	"github.com/go-logr/logr"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

type runKey struct{}

// Context is the context of one run on an object of type T. It is meant to be a field of the run, so that
// it costs no allocation. After Begin it is safe for concurrent use.
type Context[T metav1.Object] struct {
	factory *Factory
	obj     T
	run     any
	// timeout is nil without Options.Timeout.
	timeout *sharedTimeout

	mu sync.Mutex
	// cause is the first cancellation, if that came before inner was made.
	cause       error
	inner       context.Context
	cancelInner context.CancelCauseFunc
}

// RunFrom returns the run that was passed to Begin for ctx or an ancestor of it, if that is an R.
func RunFrom[R any](ctx context.Context) (R, bool) {
	run, ok := ctx.Value(runKey{}).(R)
	return run, ok
}

// Begin sets up a zero Context for a run that started at this reading of Options.Clock. The caller must
// call End.
func (c *Context[T]) Begin(f *Factory, obj T, run any, started time.Duration) {
	c.factory, c.obj, c.run = f, obj, run
	if f.opts.Timeout > 0 {
		c.timeout = f.joinTimeout(started)
	}
}

// End cancels the context and releases its timeout. It must be called once.
func (c *Context[T]) End() {
	c.Cancel(context.Canceled)
	if c.timeout != nil {
		c.factory.leaveTimeout(c.timeout)
	}
}

// Cancel ends the context. The first cause stays.
func (c *Context[T]) Cancel(cause error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.inner != nil {
		c.cancelInner(cause)
	} else if c.cause == nil {
		c.cause = cause
	}
}

// TimedOut reports whether the timeout had passed at this reading of Options.Clock.
func (c *Context[T]) TimedOut(at time.Duration) bool {
	return c.timeout != nil && at >= c.timeout.deadline
}

// Deadline implements [context.Context].
func (c *Context[T]) Deadline() (time.Time, bool) { return c.parent().Deadline() }

// Done implements [context.Context].
func (c *Context[T]) Done() <-chan struct{} { return c.cancellable().Done() }

// Err implements [context.Context].
func (c *Context[T]) Err() error { return c.cancellable().Err() }

// Value implements [context.Context]. It replaces the parent's logger with [Context.Logger].
func (c *Context[T]) Value(key any) any {
	if key == (runKey{}) {
		return c.run
	}
	value := c.cancellable().Value(key)
	if _, ok := value.(logr.Logger); ok {
		return c.Logger()
	}
	return value
}

// String keeps fmt from walking the run when someone prints the context.
func (c *Context[T]) String() string {
	return "timers.Run(" + c.obj.GetNamespace() + "/" + c.obj.GetName() + ")"
}

func (c *Context[T]) parent() context.Context {
	if c.timeout != nil {
		return c.timeout.ctx
	}
	return c.factory.parent
}

// cancellable returns the standard context behind c, which it makes on the first call.
func (c *Context[T]) cancellable() context.Context {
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
