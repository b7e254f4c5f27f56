package timers

import (
	"context"
	"fmt"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/client"
)

// Run describes one call of a [Func].
type Run struct {
	// ID is 16 random hexadecimal digits. The run's log lines have it as runID. A retry has a new one.
	ID string
	// Cause says why the run was made.
	Cause Cause
	// Scheduled is the slot that the run serves: the last one, if several were missed. A retry keeps its
	// slot. For [Timer.RunNow], a request and a next run that was set, it is the time of the run, unless a slot is due too.
	// Record it for [Options.LastRun].
	Scheduled time.Time
	// Next is the slot after that, or zero if there is none. For [FixedDelay] it is the earliest possible.
	Next time.Time
	// Attempt is 1, plus the number of failures since the object's last success.
	Attempt int
	// Request is the value of [RunNowAnnotation] if that asked for this run, and otherwise empty. A run that is
	// interrupted is made again with the same value, so store it with an effect that must not be repeated.
	Request string
	// WindowCloses is when [Options.Windows] next close. The run is not cancelled then. It is zero if there
	// are no windows, or the run began outside them.
	WindowCloses time.Time
}

// RunFrom returns the run that ctx belongs to, or the zero Run outside a [Func] and the reconcile of a tick.
func RunFrom(ctx context.Context) Run {
	if r, ok := ctx.Value(runKey{}).(interface{ Describe() Run }); ok {
		return r.Describe()
	}
	return Run{}
}

// SetNextRun is [Timer.SetNextRun] for the object of the run that ctx belongs to. It fails with [ErrNoTask]
// outside a timer's [Func], and once the object's task has ended.
func SetNextRun(ctx context.Context, at time.Time) error {
	r, ok := ctx.Value(runKey{}).(interface{ SetNextRun(time.Time) bool })
	if !ok || !r.SetNextRun(at) {
		return fmt.Errorf("timers: SetNextRun needs the context of a timer's run that is under way: %w", ErrNoTask)
	}
	return nil
}

// Latest returns a copy of the newest known state of obj, the object that a [Func] was called with.
// Once the object is gone that is its last known state. It is never a replacement of the same name:
// once there is one, and outside a Func, it returns obj.
func Latest[T client.Object](ctx context.Context, obj T) T {
	if r, ok := ctx.Value(runKey{}).(interface{ Latest(T) T }); ok {
		return r.Latest(obj)
	}
	return obj
}

// Latest implements the function of that name.
func (r *run[T]) Latest(obj T) T {
	s := r.task.scheduler
	s.mu.Lock()
	state := r.task.viewLocked()
	s.mu.Unlock()
	if state.Object.GetUID() != obj.GetUID() {
		return obj
	}
	latest, err := s.resolve(state)
	if err != nil {
		return s.copy(state.Object)
	}
	return latest
}
