package timers

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/healthz"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/tenure-operator/tenure/pkg/timers/internal/duequeue"
	"github.com/tenure-operator/tenure/pkg/timers/internal/writeback"
)

// Daemon keeps a function running for each object of a kind, on a goroutine of its own. Pass it to the
// manager's Add.
//
// The function should return when its context ends. It is restarted with backoff after an error, and not
// after returning nil. [Latest] gives it the object's newest state.
type Daemon[T client.Object] struct {
	engine *engine[T]
}

// daemonRules are the options that only daemons have.
type daemonRules struct {
	restartOnChange bool
	stopTimeout     time.Duration
}

// NewDaemon returns a Daemon that runs fn for each object of kind's type. It makes no API request.
func NewDaemon[T client.Object](mgr manager.Manager, kind T, fn Func[T], opts DaemonOptions[T]) (*Daemon[T], error) {
	if fn == nil {
		return nil, errNoFunc
	}
	shared := Options[T]{
		Name: opts.Name, When: opts.When, Selector: opts.Selector, Finalizer: opts.Finalizer, OnDelete: opts.OnDelete,
		InitialDelay: opts.InitialDelay, InitialDelayFor: opts.InitialDelayFor,
		Controls: opts.Controls, Limiter: opts.Limiter, LimiterFor: opts.LimiterFor,
		Retry: opts.Retry, Grace: opts.Grace, DisableEvents: opts.DisableEvents, Clock: opts.Clock, Home: opts.Home,
	}
	if err := cmp.Or(shared.validate(), notNegative("StopTimeout", opts.StopTimeout)); err != nil {
		return nil, fmt.Errorf("timers: DaemonOptions.%w", err)
	}
	e, err := newEngine(mgr, kind, shared, &daemonRules{
		restartOnChange: opts.RestartOnChange,
		stopTimeout:     cmp.Or(opts.StopTimeout, defaultStopTimeout),
	})
	if err != nil {
		return nil, err
	}
	e.fn = fn
	return &Daemon[T]{engine: e}, nil
}

// Start runs the daemons until ctx ends. It then cancels them and gives them the grace to return.
// It may be called again after it has returned.
//
// If a daemon ignores its cancellation, Start names it in the log and returns [ErrStuck]. Under peering it
// waits instead, for abandoned daemons too, because returning would let another replica start.
func (d *Daemon[T]) Start(ctx context.Context) error { return d.engine.start(ctx) }

// Warmup fills the daemon's informer on a standby of peering.NewManager, and does nothing elsewhere. The
// manager calls it.
func (d *Daemon[T]) Warmup(ctx context.Context) error {
	return d.engine.named(d.engine.cache.Warmup(ctx))
}

// NeedLeaderElection is true: only the leader runs daemons.
func (d *Daemon[T]) NeedLeaderElection() bool { return true }

// Restartable is true: peering starts the daemon once per term.
func (d *Daemon[T]) Restartable() bool { return true }

// Sharded is true: under peering's shards, each replica runs the daemons of its own objects.
func (d *Daemon[T]) Sharded() bool { return true }

// Name returns DaemonOptions.Name, by which peering's Options.Singletons may name the daemon.
func (d *Daemon[T]) Name() string { return d.engine.opts.Name }

// Task returns the state of one object's daemon. It fails with [ErrNotActive] or [ErrNoTask].
func (d *Daemon[T]) Task(key types.NamespacedName) (TaskStatus, error) { return d.engine.task(key) }

// Status returns a snapshot of all the daemons.
func (d *Daemon[T]) Status() Status { return d.engine.status() }

// ReadinessCheck fails while the daemon has been started and does not know its objects yet. A standby is ready.
func (d *Daemon[T]) ReadinessCheck() healthz.Checker { return d.engine.ready }

// launchDaemonLocked gives a daemon its goroutine.
func (s *scheduler[T]) launchDaemonLocked(r *run[T], state writeback.View[T], now instant) {
	t := r.task
	var stable *duequeue.Alarm
	if t.Failures() > 0 {
		stable = duequeue.NewAlarm(s.clock, func() {
			s.mu.Lock()
			defer s.mu.Unlock()
			if t.run == r && !r.ended && s.state != StateStopping {
				s.recordSuccessLocked(t)
			}
		})
		stable.Set(now.Elapsed + min(s.opts.Retry.MaxDelay, farFuture))
	}

	go func() {
		result := s.execute(r, state)
		s.mu.Lock()
		defer s.mu.Unlock()
		if stable != nil {
			stable.Stop()
		}
		s.finishRunLocked(r, &result)
	}()
}

// abandonLaterLocked frees the task of a cancelled daemon that does not return.
func (s *scheduler[T]) abandonLaterLocked(r *run[T]) {
	if r.abandon != nil {
		r.abandon.Stop()
	}
	r.abandon = time.AfterFunc(s.daemon.stopTimeout, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		t := r.task
		if t.run != r || s.state == StateInactive {
			return
		}
		t.run = nil
		s.abandoned++
		s.reportStuckLocked(r, fmt.Errorf("%w %v after it was cancelled, and is abandoned", ErrStuck, s.daemon.stopTimeout))
		s.advanceLocked(t, s.clock.Now())
		s.notifyProgressLocked()
	})
}
