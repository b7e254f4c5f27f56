package timers

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/healthz"
	"sigs.k8s.io/controller-runtime/pkg/manager"
)

var errNoFunc = errors.New("timers: fn is nil; pass the function to call for each object")

// Timer calls a function for each object of a kind, on a schedule. Pass it to the manager's Add.
//
// Runs on one object never overlap, and slots that were missed meanwhile collapse into one run.
type Timer[T client.Object] struct {
	engine *engine[T]
}

// New returns a Timer that calls fn for each object of kind's type. It makes no API request.
func New[T client.Object](mgr manager.Manager, kind T, fn Func[T], opts Options[T]) (*Timer[T], error) {
	if fn == nil {
		return nil, errNoFunc
	}
	if err := cmp.Or(opts.validate(), opts.validateSchedule()); err != nil {
		return nil, fmt.Errorf("timers: Options.%w", err)
	}
	e, err := newEngine(mgr, kind, opts, nil)
	if err != nil {
		return nil, err
	}
	e.fn = fn
	return &Timer[T]{engine: e}, nil
}

// Start runs the timer until ctx ends. It then starts nothing new, gives runs the grace to return,
// and flushes their status. It may be called again after it has returned.
//
// If a run ignores its cancellation, Start names it in the log and returns [ErrStuck]. Under peering it
// waits for that run instead, because returning would let another replica start.
func (t *Timer[T]) Start(ctx context.Context) error { return t.engine.start(ctx) }

// Warmup fills the timer's informer on a standby of peering.NewManager, and does nothing elsewhere. The
// manager calls it.
func (t *Timer[T]) Warmup(ctx context.Context) error {
	return t.engine.named(t.engine.cache.Warmup(ctx))
}

// NeedLeaderElection is true: only the leader runs timers.
func (t *Timer[T]) NeedLeaderElection() bool { return true }

// Restartable is true: peering starts the timer once per term.
func (t *Timer[T]) Restartable() bool { return true }

// Sharded is true: under peering's shards, each replica runs the timer for its own objects.
func (t *Timer[T]) Sharded() bool { return true }

// Name returns Options.Name, by which peering's Options.Singletons may name the timer.
func (t *Timer[T]) Name() string { return t.engine.opts.Name }

// RunNow asks for one run of an object as soon as a worker is free, or after the run under way, even if
// the object is parked, not idle or outside its windows. For a paused object the run waits until the pause
// ends. It moves no slot, except that [FixedDelay] counts from every run.
// It does not wait, and fails with [ErrNotActive] or [ErrNoTask].
func (t *Timer[T]) RunNow(key types.NamespacedName) error {
	return t.engine.withTask(key, (*scheduler[T]).runNowLocked)
}

// SetNextRun makes at the time of an object's next run, in place of its next slot. The schedule goes on from
// that run. A time that has passed is due at once, but the same time gives only one run. The zero time
// restores the slot. An object whose schedule is nil or invalid still does not run.
//
// The checkpoint has room for the times of about 3,000 objects. For more, use [Options.NextRun].
// It fails with [ErrNotActive] or [ErrNoTask].
func (t *Timer[T]) SetNextRun(key types.NamespacedName, at time.Time) error {
	return t.engine.setNextRun(key, at)
}

// Task returns one object's next run and last error. It fails with [ErrNotActive] or [ErrNoTask].
func (t *Timer[T]) Task(key types.NamespacedName) (TaskStatus, error) { return t.engine.task(key) }

// Status returns a snapshot of the timer.
func (t *Timer[T]) Status() Status { return t.engine.status() }

// ReadinessCheck fails while the timer has been started and does not know its objects yet. A standby is ready.
// A timer that cannot watch its kind keeps trying and does not stop the manager, so add this check to notice that.
func (t *Timer[T]) ReadinessCheck() healthz.Checker { return t.engine.ready }

// LivenessCheck fails while every worker is held by a stuck run, so that no object can run.
func (t *Timer[T]) LivenessCheck() healthz.Checker { return t.engine.alive }
