package runcontext

import (
	"context"
	"sync"
	"time"

	"github.com/go-logr/logr"

	"github.com/tenure-operator/tenure/pkg/timers/internal/duequeue"
)

// Options configure a [Factory].
type Options struct {
	Log logr.Logger
	// Kind is the key under which log lines name the object.
	Kind string
	// Clock must be the real clock. Timeout is zero for none, and TimeoutCause is the cause that it gives.
	Clock        *duequeue.Clock
	Timeout      time.Duration
	TimeoutCause error
}

// Factory holds what the contexts of one scheduler share. It is safe for concurrent use.
type Factory struct {
	parent context.Context
	opts   Options
	// sink is that of opts.Log, set up to be called through an objectSink. It is nil if Log discards all.
	sink logr.LogSink

	mu sync.Mutex
	// lastTimeout is the one that the next run may join.
	lastTimeout *sharedTimeout
}

// NewFactory returns a Factory whose contexts have parent's values and end with it. The caller must
// end parent, which stops the last timer.
func NewFactory(parent context.Context, opts Options) *Factory {
	return &Factory{parent: logr.NewContext(parent, opts.Log), opts: opts, sink: opts.Log.WithCallDepth(1).GetSink()}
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
func (f *Factory) joinTimeout(started time.Duration) *sharedTimeout {
	f.mu.Lock()
	defer f.mu.Unlock()
	deadline, last := started+f.opts.Timeout, f.lastTimeout
	if last == nil || deadline < last.deadline || deadline-last.deadline > min(f.opts.Timeout/1000, time.Millisecond) {
		f.lastTimeout = &sharedTimeout{deadline: deadline}
		f.lastTimeout.ctx, f.lastTimeout.cancel = context.WithDeadlineCause(f.parent, f.opts.Clock.At(deadline), f.opts.TimeoutCause)
		if last != nil && last.runs == 0 {
			last.cancel()
		}
	}
	f.lastTimeout.runs++
	return f.lastTimeout
}

// leaveTimeout stops the timer once no run uses it or can join it.
func (f *Factory) leaveTimeout(timeout *sharedTimeout) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if timeout.runs--; timeout.runs == 0 && timeout != f.lastTimeout {
		timeout.cancel()
	}
}
