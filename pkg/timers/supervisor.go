package timers

import (
	"context"
	"sync"
	"sync/atomic"

	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tenure-operator/tenure/internal/logqueue"
	"github.com/tenure-operator/tenure/internal/term"
	"github.com/tenure-operator/tenure/pkg/timers/internal/duequeue"
	"github.com/tenure-operator/tenure/pkg/timers/internal/feed"
	"github.com/tenure-operator/tenure/pkg/timers/internal/writeback"
)

// supervisor serves one call of Start. It has one scheduler or, if the call outlasts terms, one for each term
// of each shard. They share its workers and its bounds on requests, Events and log lines.
type supervisor[T client.Object] struct {
	*engine[T]

	// life is the context of the call.
	life context.Context
	// clock drives the schedules, and may be a fake one. realClock drives timeouts and the watchdog.
	clock, realClock *duequeue.Clock
	// verbose is read once, because asking a logger costs a good part of a tick.
	verbose bool
	// ticks takes the place of the function in a source.
	ticks *tickQueue
	// keeper is the engine's, or nil on a standby.
	keeper *keeper[T]
	// changed is signalled when a scheduler's checkpoint is to be written.
	changed chan struct{}

	// Each of these guards its own state. division and router are nil if there is only one scheduler, and
	// dispatcher until supervise has begun.
	division   *feed.Division
	router     *feed.Router
	follower   *feed.Follower
	pool       *duequeue.Pool[*taskEntry[T]]
	tokens     *duequeue.Lines[*taskEntry[T]]
	dispatcher *writeback.Dispatcher[T]
	events     *eventSender
	objectLog  logqueue.Logger
	lastError  atomic.Pointer[error]

	// schedulers has the latest of each shard, or nil.
	schedulers []atomic.Pointer[scheduler[T]]
	finished   atomic.Bool
	// awaitsElection is set for a source on a standby that will not tick there.
	awaitsElection atomic.Bool
}

func newSupervisor[T client.Object](ctx context.Context, e *engine[T], previous *supervisor[T], ticks *tickQueue) *supervisor[T] {
	v := &supervisor[T]{
		engine: e, life: ctx, ticks: ticks, keeper: e.checkpoints, changed: make(chan struct{}, 1), division: feed.DivisionFrom(ctx),
		realClock: duequeue.NewClock(nil), verbose: e.log.V(5).Enabled(),
		events: &eventSender{timerName: e.opts.Name, kind: e.cache.TypeMeta(), bucket: e.siblings.events, recorder: e.recorder},
	}
	v.objectLog.SetOutput(e.log)
	v.clock = v.realClock
	if e.opts.Clock != nil {
		v.clock = duequeue.NewClock(e.opts.Clock)
	}
	v.pool = duequeue.NewPool(duequeue.Options[*taskEntry[T]]{
		Clock: v.clock, Workers: e.opts.Workers, MayStart: func() bool { return ctx.Err() == nil },
		Run: func(t *taskEntry[T], now instant) instant { return t.scheduler.runTask(t, now) },
	})
	// A task whose turn has come goes before all others, since those in its line wait for it.
	v.tokens = duequeue.NewLines(v.clock, func(t *taskEntry[T], now instant) { v.pool.Put(t, 1, now) })
	v.schedulers = make([]atomic.Pointer[scheduler[T]], v.division.Len())
	if previous != nil && len(previous.schedulers) == len(v.schedulers) {
		for i := range v.schedulers {
			v.schedulers[i].Store(previous.schedulers[i].Load())
		}
	}

	if v.division == nil {
		held := term.Held(ctx)
		v.events.leaseHeld = func(types.NamespacedName) bool { return held() }
		s := newScheduler(ctx, v, 0)
		v.schedulers[0].Store(s)
		v.follower = e.cache.NewFollower(handler[T]{s})
		return v
	}
	var version feed.VersionFunc
	if v.readsOwnWrites() {
		version = e.cache.Version
	}
	v.events.leaseHeld = v.division.Held
	v.router = feed.NewRouter(v.division, version)
	v.follower = e.cache.NewFollower(v.router)
	return v
}

// supervise is the body of Start.
func (v *supervisor[T]) supervise() error {
	v.dispatcher = v.newDispatcher()
	// Checkpoints are still written during the grace.
	keeping, stopKeeping := context.WithCancel(context.WithoutCancel(v.life))
	var keeper sync.WaitGroup
	if v.keeper != nil {
		keeper.Go(func() { v.keeper.keep(keeping, v) })
	}
	keeper.Go(func() { v.answerQuestions(keeping) })
	defer func() {
		stopKeeping()
		keeper.Wait()
		v.pool.Close()
		v.tokens.Close()
		v.dispatcher.Stop()
		v.flushReports()
		v.finished.Store(true)
	}()
	if v.division == nil {
		return v.schedulers[0].Load().begin(v.follower.Run)()
	}

	unwatch := make(chan func(), 1)
	go func() { unwatch <- v.follower.Run(v.life) }()
	v.division.EachTerm(v.life, func(ctx context.Context, shard int) func() {
		s := newScheduler(ctx, v, shard)
		s.subscription = v.router.Subscribe(shard, handler[T]{s})
		v.schedulers[shard].Store(s)
		finish := s.begin(s.subscription.Start)
		return func() { _ = finish() } // in a term it does not fail
	})
	(<-unwatch)()
	return nil
}

// isRunning reports whether another Start must be refused.
func (v *supervisor[T]) isRunning() bool {
	if v.division == nil {
		return v.summarize().State != StateInactive
	}
	return !v.finished.Load()
}

// readsOwnWrites reports whether a run depends on what the object's last owner wrote to it.
func (v *supervisor[T]) readsOwnWrites() bool {
	return v.opts.Controls || v.ticks == nil && (v.opts.LastRun != nil || v.opts.NextRun != nil || v.opts.PatchStatus)
}
