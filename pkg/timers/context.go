package timers

import (
	"context"
	"sync"
	"time"

	"github.com/go-logr/logr"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// Run describes one call of a [Func].
type Run struct {
	// Scheduled is the slot that the run serves: the last one, if several were missed. A retry keeps its
	// slot. For [Timer.RunNow] it is the time of the run. Record it for [Options.LastRun].
	Scheduled time.Time
	// Next is the slot after that, or zero if there is none. For [FixedDelay] it is the earliest possible.
	Next time.Time
	// Attempt is 1, plus the number of failures since the object's last success.
	Attempt int
}

type runKey struct{}

// RunFrom returns the run that ctx belongs to, or the zero Run outside a [Func].
func RunFrom(ctx context.Context) Run {
	if r, ok := ctx.Value(runKey{}).(interface{ describe() Run }); ok {
		return r.describe()
	}
	return Run{}
}

// Latest returns a copy of the newest known state of obj, the object that a [Func] was called with.
// Once the object is gone that is its last known state. It is never a replacement of the same name:
// once there is one, and outside a Func, it returns obj.
func Latest[T client.Object](ctx context.Context, obj T) T {
	r, ok := ctx.Value(runKey{}).(*run[T])
	if !ok {
		return obj
	}
	r.scheduler.mu.Lock()
	state := r.task.viewLocked()
	r.scheduler.mu.Unlock()
	if state.Object.GetUID() != obj.GetUID() {
		return obj
	}
	latest, err := r.scheduler.resolve(state)
	if err != nil {
		return r.scheduler.copyOf(state.Object)
	}
	return latest
}

// run is one call of the function, and also its context. The cancellable context behind it is made only
// if the function asks for it.
type run[T client.Object] struct {
	scheduler *scheduler[T]
	task      *task[T]
	// obj names the object, which the task may since have replaced.
	obj             T
	scheduled, next time.Time
	// leave tells the owner that the run has returned.
	leave func()
	// started is on the real clock.
	started time.Duration
	// timeout is nil without Options.Timeout.
	timeout *sharedTimeout

	// The scheduler's lock guards these.
	older, newer *run[T]
	abandon      *time.Timer
	attempt      int32
	// ended: the task no longer wants the result. outdated: the object was edited meanwhile.
	ended, outdated, stuck bool

	mu sync.Mutex
	// cause is the first cancellation, if that came before inner was made.
	cause       error
	inner       context.Context
	cancelInner context.CancelCauseFunc
}

func (r *run[T]) Deadline() (time.Time, bool) { return r.parent().Deadline() }
func (r *run[T]) Done() <-chan struct{}       { return r.context().Done() }
func (r *run[T]) Err() error                  { return r.context().Err() }

func (r *run[T]) Value(key any) any {
	if key == (runKey{}) {
		return r
	}
	value := r.context().Value(key)
	if _, ok := value.(logr.Logger); ok {
		return r.logger()
	}
	return value
}

func (r *run[T]) parent() context.Context {
	if r.timeout != nil {
		return r.timeout.ctx
	}
	return r.scheduler.work
}

func (r *run[T]) context() context.Context {
	r.mu.Lock()
	defer r.mu.Unlock()
	switch {
	case r.inner != nil:
	case r.cause == nil:
		r.inner, r.cancelInner = context.WithCancelCause(r.parent())
	default:
		// The parent may have ended since, with a cause that must not replace this one.
		r.inner, r.cancelInner = context.WithCancelCause(context.WithoutCancel(r.parent()))
		r.cancelInner(r.cause)
	}
	return r.inner
}

func (r *run[T]) cancel(cause error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.inner != nil {
		r.cancelInner(cause)
	} else if r.cause == nil {
		r.cause = cause
	}
}

func (r *run[T]) describe() Run {
	return Run{Scheduled: r.scheduled, Next: r.next, Attempt: int(r.attempt)}
}

func (r *run[T]) key() types.NamespacedName { return client.ObjectKeyFromObject(r.obj) }

// String keeps fmt from walking the scheduler when someone prints the context.
func (r *run[T]) String() string { return "timers.Run(" + r.key().String() + ")" }
