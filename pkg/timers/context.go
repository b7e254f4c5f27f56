package timers

import (
	"context"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tenure-operator/tenure/pkg/timers/internal/runcontext"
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

// RunFrom returns the run that ctx belongs to, or the zero Run outside a [Func].
func RunFrom(ctx context.Context) Run {
	if r, ok := runcontext.RunFrom[interface{ describe() Run }](ctx); ok {
		return r.describe()
	}
	return Run{}
}

// Latest returns a copy of the newest known state of obj, the object that a [Func] was called with.
// Once the object is gone that is its last known state. It is never a replacement of the same name:
// once there is one, and outside a Func, it returns obj.
func Latest[T client.Object](ctx context.Context, obj T) T {
	r, ok := runcontext.RunFrom[*run[T]](ctx)
	if !ok {
		return obj
	}
	s := r.task.scheduler
	s.mu.Lock()
	state := r.task.viewLocked()
	s.mu.Unlock()
	if state.Object.GetUID() != obj.GetUID() {
		return obj
	}
	latest, err := s.resolve(state)
	if err != nil {
		return s.copyOf(state.Object)
	}
	return latest
}
