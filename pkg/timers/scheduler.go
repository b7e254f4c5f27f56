package timers

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/go-logr/logr"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tenure-operator/tenure/internal/channels"
	"github.com/tenure-operator/tenure/internal/checkpoint"
	"github.com/tenure-operator/tenure/internal/term"
	"github.com/tenure-operator/tenure/internal/text"
	"github.com/tenure-operator/tenure/pkg/timers/internal/duequeue"
	"github.com/tenure-operator/tenure/pkg/timers/internal/feed"
	"github.com/tenure-operator/tenure/pkg/timers/internal/writeback"
)

// instant is one reading of a clock.
type instant = duequeue.Instant

// farFuture stands in for any longer wait, so that sums of durations cannot overflow.
const farFuture = duequeue.FarFuture

// returnTimeout is how long runs that are cancelled at the end of the grace have to return and be written.
const returnTimeout = time.Second

// scheduler runs the tasks during one term, or during one call of Start if that is in no term.
//
// Methods whose names end in Locked need mu, and never release it. The others must be called without it,
// unless they only read fields that do not change. The inner packages' locks are taken after mu, and none
// of them is held during a call back into the scheduler that takes mu.
type scheduler[T client.Object] struct {
	*supervisor[T]

	// ctx ends when nothing new may start, work when runs must end, and flush when writes must.
	ctx, work, flush context.Context
	// owner admits each run. Outside a term it admits all.
	owner term.Owner
	// held reports whether the term's Lease is still good.
	held func() bool
	// scope is the keys that it has, and began when it got them.
	scope checkpoint.Scope
	began time.Time
	// unsaved is true if its checkpoint is to be written.
	unsaved atomic.Bool
	// previous is kept until its last run has returned.
	previous *scheduler[T]
	// progress is signalled when a run or a write ends after the stop has begun.
	progress chan struct{}

	// Each of these guards its own state. subscription is nil if the scheduler has the informer to itself.
	subscription *feed.Subscription
	contexts     *contextFactory

	mu deferringMutex
	// state goes from StateActive through StateStopping to StateInactive. Only snapshots tell StateSyncing apart.
	state State
	// tasks is indexed by namespace and name.
	tasks map[string]map[string]*taskEntry[T]
	// inherited is what earlier terms have left, or nil. knowsAll is true once all of its objects are known to have come.
	inherited *checkpoint.Index
	knowsAll  bool
	// departed outranks inherited for the objects that have left the cache. A nil value is for none.
	departed map[checkpoint.ID]*checkpoint.Start
	// openings has the tasks that wait for a window, by the Unix nanosecond at which it opens.
	openings map[int64]*opening[T]
	// These have only the tasks that wait for a window, have a tick, or whose object is being cleaned up after.
	openingOf    map[*taskEntry[T]]*opening[T]
	waitingTicks map[*taskEntry[T]]*tick
	cleanups     map[*taskEntry[T]]*cleanup
	// resting has the objects of a source whose reconciles a pause has dropped.
	resting map[types.NamespacedName]struct{}
	// writer is nil until begin.
	writer *writeback.Writer[T]
	counts counts
	// clockBaseline is a reading of the clock from after its last jump.
	clockBaseline time.Time
	// nextLagLog is when a run that waits for writes may next be logged.
	nextLagLog time.Duration
	// running has the runs under way, the abandoned ones included.
	running runList[T]
	// abandoned counts the runs that no task waits for any more.
	abandoned int
}

func newScheduler[T client.Object](ctx context.Context, v *supervisor[T], shard int) *scheduler[T] {
	layout, number := v.division.Shard(shard)
	s := &scheduler[T]{
		supervisor: v, ctx: ctx, owner: term.OwnerFrom(ctx), held: term.Held(ctx), previous: v.schedulers[shard].Load(),
		scope: checkpoint.Scope{Shards: layout.Count, By: layout.By, Shard: number}, began: v.clock.Now().Time,
		departed: map[checkpoint.ID]*checkpoint.Start{},
		openings: map[int64]*opening[T]{}, resting: map[types.NamespacedName]struct{}{},
		openingOf: map[*taskEntry[T]]*opening[T]{}, waitingTicks: map[*taskEntry[T]]*tick{}, cleanups: map[*taskEntry[T]]*cleanup{},
		progress:      make(chan struct{}, 1),
		state:         StateActive,
		clockBaseline: v.clock.Now().Time,
		tasks:         map[string]map[string]*taskEntry[T]{},
	}
	s.running.watchdog = duequeue.NewAlarm(s.realClock, s.reportOverdue)
	if v.daemon == nil && v.ticks == nil { // a daemon is meant to keep running, and a controller has its own timeout
		s.running.limit = v.opts.StuckAfter
	}
	return s
}

// realAt returns the real clock's reading for one just taken from the schedules' clock.
func (s *scheduler[T]) realAt(now instant) time.Duration {
	if !s.clock.IsReal() {
		return s.realClock.Now().Elapsed
	}
	return now.Elapsed
}

// mayStart is false once the stop has begun.
func (s *scheduler[T]) mayStart() bool { return s.ctx.Err() == nil && s.work.Err() == nil }

// admit asks the owner whether a run may start for obj. If so, no other replica gets the object until
// the caller has called leave. Runs do not use the owner's context, since Options.Grace sets their grace.
func (s *scheduler[T]) admit(obj T) (leave func(), ok bool) {
	key := client.ObjectKeyFromObject(obj)
	if s.daemon != nil && obj.GetDeletionTimestamp() == nil {
		leave, ok = s.owner.Join(context.Background(), key) // it would keep its shard busy for ever
	} else {
		_, leave, ok = s.owner.Enter(key)
	}
	if !ok {
		return nil, false
	}
	// This comes second, so that a scheduler whose term is over cannot start a run in a later one.
	if !s.mayStart() {
		leave()
		return nil, false
	}
	return leave, true
}

// wouldAdmit reports whether admit succeeds at this moment.
func (s *scheduler[T]) wouldAdmit(obj T) bool {
	leave, ok := s.admit(obj)
	if ok {
		leave()
	}
	return ok
}

// begin runs the tasks of the objects that follow announces. Call finish once the scheduler's context has ended.
func (s *scheduler[T]) begin(follow func(context.Context) (unwatch func())) (finish func() error) {
	work, endWork := term.WithGrace(s.ctx, s.opts.Grace)
	flush, endFlush := term.WithGrace(logr.NewContext(s.ctx, s.log), s.opts.Grace+returnTimeout)
	writer := s.dispatcher.NewWriter(flush, s.written)
	s.mu.Lock()
	s.work, s.flush, s.writer = work, flush, writer
	s.contexts = newContextFactory(work, s.mgr.GetLogger(), s.gvk.Kind, s.realClock, s.opts.Timeout, s.logKeys...)
	s.mu.Unlock()
	release := func() {
		s.close()
		endFlush(ErrShuttingDown)
		endWork(ErrShuttingDown)
	}

	// Runs that the last scheduler gave up on must not overlap new ones.
	for ; s.previous != nil; s.previous = s.previous.previous {
		if !s.previous.await(s.ctx.Done(), s.previous.runsReturnedLocked) {
			release()
			return func() error { return nil }
		}
	}

	s.inherit()

	// The handler stays through the grace, so that a deletion still cancels its run.
	unwatch := follow(s.ctx)
	return func() error {
		defer release()
		return s.stop(unwatch)
	}
}

func (s *scheduler[T]) stop(unwatch func()) error {
	if s.division.Len() == 1 { // peering logs the shards that move
		s.log.Info("Stopping tasks", "cause", term.Cause(s.ctx).Error())
	}
	s.beginStop()
	s.finishWork()
	unwatch()
	return s.awaitRemainingRuns()
}

// finishWork waits for runs and writes, and leaves a checkpoint. What outlasts the grace leaves a slow server
// too little time for that afterwards, so the work that is done by then is recorded earlier too.
func (s *scheduler[T]) finishWork() {
	s.unsaved.Store(true) // also to replace a Lease that has been deleted
	halfway, cancel := context.WithTimeout(s.work, s.opts.Grace/2)
	defer cancel()
	for _, limit := range []context.Context{halfway, s.work, s.flush} {
		s.await(limit.Done(), func() bool { return s.runsReturnedLocked() && s.writer.Pending() == 0 })
		if s.keeper != nil && s.unsaved.Load() && s.flush.Err() == nil {
			s.keeper.saveLast(s)
		}
	}
}

// beginStop lets no further run start, and tells the writer to finish what is pending.
func (s *scheduler[T]) beginStop() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.state = StateStopping
	if s.daemon != nil {
		// A daemon only returns when told to, so waiting out the grace first would just delay every stop.
		for r := range s.running.all {
			if !r.cleansUp {
				r.ctx.cancel(term.Cause(s.ctx))
			}
		}
	}
	s.writer.Drain()
	if s.division == nil {
		s.pool.Close() // which is quicker than taking each task out
		s.tokens.Close()
	}
	if s.division != nil || s.opts.Finalizer != "" || s.ticks != nil && s.opts.Controls {
		now := s.clock.Now()
		for t := range s.allTasksLocked {
			s.advanceLocked(t, now) // it leaves the pool, and no finalizer is added any more
		}
	}
}

// awaitRemainingRuns reports the runs and writes that have outlasted the grace. In a term it also waits
// for those runs, because returning would let another replica start.
func (s *scheduler[T]) awaitRemainingRuns() error {
	current, inTerm := term.InfoFrom(s.ctx)
	requestsEnded := s.writer.Close()
	if lost := s.writer.Pending(); lost > 0 {
		s.log.Error(context.Cause(s.flush), "Stopped before all writes had landed", "objects", lost)
	}
	// Requests end with their context, but a lost lease has not yet given runs any time to notice it.
	brief, cancel := context.WithTimeout(context.Background(), returnTimeout)
	defer cancel()
	select {
	case <-requestsEnded:
	case <-brief.Done():
	}
	if inTerm && current.Abort.Err() != nil {
		s.await(brief.Done(), s.runsReturnedLocked)
	}

	s.mu.Lock()
	var names []types.NamespacedName
	for r := range s.running.all {
		if inTerm || r.task.run == r {
			names = append(names, r.key())
			s.reportStuckLocked(r, fmt.Errorf("%w although it was cancelled: %w", ErrStuck, term.Cause(s.ctx)))
		}
	}
	s.mu.Unlock()

	switch {
	case len(names) == 0:
		return nil
	case inTerm:
		s.log.Info("Waiting for runs that ignore cancellation", "objects", text.NameSome(names))
		s.await(nil, func() bool { return s.running.size == 0 })
		return nil
	default:
		return fmt.Errorf("timers: %q: %w for %s; make the function return when its context ends", s.opts.Name, ErrStuck, text.NameSome(names))
	}
}

// close stops every timer and forgets the tasks.
func (s *scheduler[T]) close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.writer.Close()
	s.running.stop()
	s.countLocked(counts{tasks: -s.counts.tasks, failing: -s.counts.failing, paused: -s.counts.paused})
	for _, o := range s.openings {
		o.alarm.Stop()
	}
	s.unsaved.Store(false)
	s.state, s.tasks, s.inherited, s.departed = StateInactive, nil, nil, nil
	s.openings, s.openingOf, s.waitingTicks, s.cleanups, s.resting = nil, nil, nil, nil, nil
}

func (s *scheduler[T]) runsReturnedLocked() bool { return s.running.size == s.abandoned }

// await waits until done, which it calls under the lock, or until giveUp is closed.
func (s *scheduler[T]) await(giveUp <-chan struct{}, done func() bool) bool {
	for {
		s.mu.Lock()
		ok := done()
		s.mu.Unlock()
		if ok {
			return true
		}
		select {
		case <-s.progress:
		case <-giveUp:
			return false
		}
	}
}

func (s *scheduler[T]) notifyProgressLocked() {
	if s.state != StateActive {
		channels.Signal(s.progress)
	}
}
