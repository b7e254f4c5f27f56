package peering

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-logr/logr"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/tenure-operator/tenure/internal/catchup"
	"github.com/tenure-operator/tenure/internal/conversion"
	"github.com/tenure-operator/tenure/internal/election"
	"github.com/tenure-operator/tenure/internal/home"
	"github.com/tenure-operator/tenure/internal/lease"
	"github.com/tenure-operator/tenure/internal/seam"
	"github.com/tenure-operator/tenure/internal/shard"
	"github.com/tenure-operator/tenure/internal/term"
	"github.com/tenure-operator/tenure/internal/unexported"
	"github.com/tenure-operator/tenure/pkg/peering/internal/campaign"
	"github.com/tenure-operator/tenure/pkg/peering/internal/gate"
)

// Peer is one replica's part in an election. Its methods are safe for concurrent use.
type Peer struct {
	opts    Options
	log     logr.Logger
	manager *Manager
	host    *host
	work    *gate.Workload
	// loop is nil for a standalone peer.
	loop      *campaign.Loop
	reporter  *reporter
	readiness readiness

	// added is true once the peer's Start is spoken for, and hosted adds a hostedPeer. The first of the two
	// to start sets started.
	added, started atomic.Bool
	hosted         sync.Once

	// overdue closes ShutdownTimeout after the peer has begun to quit.
	overdue chan struct{}
	// abandoned closes, before done, if work runs on under a Lease that is no longer renewed. result
	// is set before either.
	abandoned, done chan struct{}
	result          error
}

// New returns a peer for a manager that exists already. Pass it to mgr.Add, and build the controllers on
// [Peer.Manager]. What is added to mgr itself runs on every replica. Leave the manager's own
// LeaderElection off, or give it another Lease.
//
// Such a peer cannot check the manager's cache. So its controllers start cold, as a stock leader's do, and
// the process exits with its first term. [NewManager] hands over faster, and can pause and shard.
//
// The peer takes no setting from the manager's election, so give the name, the timings and ReleaseOnCancel in opts.
func New(mgr manager.Manager, opts Options) (*Peer, error) {
	if mgr == nil {
		return nil, errors.New("peering: the manager is nil")
	}
	if opts.Shards != 0 {
		return nil, errors.New("peering: Options.Shards is set, but a peer from New cannot reach the cache and the queues that a moving shard needs; use NewManager")
	}
	timeout := unexported.GracefulShutdownTimeoutOf(mgr)
	completed, err := opts.inherit(manager.Options{LeaderElection: true, GracefulShutdownTimeout: timeout}).complete()
	if err != nil {
		return nil, err
	}
	if completed.pauses() {
		return nil, errors.New("peering: Options.OnTermEnd is TermEndPause, but a peer from New cannot check the cache before a second term; " +
			"replace ctrl.NewManager with peering.NewManager, or unset OnTermEnd")
	}
	if !completed.Standalone && unexported.OwnLockOf(mgr) == completed.Namespace+"/"+completed.Name {
		return nil, fmt.Errorf("peering: the manager's own election uses the Lease %s too, so each would wait for the other; set its LeaderElection to false", unexported.OwnLockOf(mgr))
	}
	p, err := newPeer(mgr, manager.Options{LeaderElectionConfig: mgr.GetConfig()}, nil, completed, completed.hardyTiming(opts, manager.Options{}))
	if err != nil || completed.Standalone {
		return p, err
	}
	if timeout != nil {
		p.host.skipGracefulStop = func() { *timeout = 0 }
	} else {
		p.log.Info("After a lost Lease this manager stops gracefully, which may take longer than the Lease; pass the result of ctrl.NewManager to peering.New")
	}
	if err := mgr.Add(stopWatcher{p}); err != nil {
		return nil, fmt.Errorf("peering: %w", err)
	}
	return p, nil
}

// Manager returns the peer's manager, with an Add and an Elected that follow the election.
func (p *Peer) Manager() manager.Manager {
	// Work that is added to it must not wait for ever because the peer itself was not.
	p.hosted.Do(func() { _ = p.manager.ungated.Add(hostedPeer{p}) }) // it fails only once the manager stops
	return p.manager
}

// newPeer takes the election's config from mgrOpts. tracker is nil if the cache cannot be checked.
func newPeer(mgr manager.Manager, mgrOpts manager.Options, tracker *catchup.Tracker, opts Options, timing election.Timing) (*Peer, error) {
	p := &Peer{opts: opts, log: loggerOf(mgr, opts), host: newHost(), overdue: make(chan struct{}), abandoned: make(chan struct{}), done: make(chan struct{})}
	p.manager = &Manager{ungated: mgr, peer: p}
	p.readiness.cache, _ = mgr.GetCache().(seam.Server)
	p.readiness.servesConversion = func() bool { return conversion.Served(mgr.GetScheme(), mgr) }
	follower, err := shareFollowerOf(mgr, opts)
	if err != nil {
		return nil, err
	}
	p.reporter, err = newReporter(opts, p.log, mgr.GetEventRecorder("tenure.dev/peering"))
	if err != nil {
		return nil, err
	}

	replica := gate.Config{
		Log: p.log, Terms: term.NewSequence(), Singletons: namesIn(opts.Singletons), Sharded: namesIn(opts.Sharded),
		Cache: mgr.GetCache(), Tracker: tracker,
		Standalone: opts.Standalone, Pauses: opts.pauses(), StaysCold: !ptr.Deref(mgrOpts.Controller.EnableWarmup, true), FollowsShards: follower != nil,
	}
	replica.Quitting, replica.Quit = context.WithCancelCause(context.Background())
	if opts.Shards > 0 {
		replica.Shards = term.NewShards(opts.layout(), replica.Terms)
	}
	p.work = gate.New(replica)
	if opts.Standalone {
		return p, nil
	}

	lock := types.NamespacedName{Namespace: opts.Namespace, Name: opts.Name}
	store, err := lease.NewStore(mgrOpts.LeaderElectionConfig, lock, timing)
	if err != nil {
		return nil, fmt.Errorf("peering: %w", err)
	}
	store.LockLabels = maps.Clone(mgrOpts.LeaderElectionLabels)
	self := campaign.NewCandidate(opts.Name, opts.Identity)
	self.Priority = opts.Priority
	p.loop = campaign.NewLoop(campaign.Config{
		Store: store, Self: self, Settings: shard.Settings{Layout: opts.layout(), Singletons: opts.Singletons}, Follower: follower,
		Work: p.work, Process: process{p}, Observer: p.reporter,
		Grace: opts.Grace, CacheSyncTimeout: cmp.Or(mgrOpts.Controller.CacheSyncTimeout, gate.DefaultCacheSyncTimeout), KeepsLock: !opts.releasesAtExit(),
	})
	if member, ok := mgr.GetCache().(seam.ElectionMember); ok {
		for _, runnable := range member.JoinElection(lock) {
			if err := p.Add(runnable); err != nil {
				return nil, err
			}
		}
	}
	return p, nil
}

func loggerOf(mgr manager.Manager, opts Options) logr.Logger {
	return mgr.GetLogger().WithName("peering").WithValues("election", opts.Name, "identity", opts.Identity)
}

// NeedLeaderElection is false. That also puts the peer among the first Runnables that a manager
// stops, so its work drains while the caches and webhooks still serve.
func (p *Peer) NeedLeaderElection() bool { return false }

// Active reports whether this replica may start work at this instant. With Options.Shards it is true
// only on the leader; see [Peer.Owns].
func (p *Peer) Active() bool { return p.work.Terms.Current().IsOpen() }

// TermFrom returns the number of the term that a work context belongs to. It grows with every term
// of an election, across replicas, so another system can refuse a write that carries a lower one
// than it has seen. It is 0 for a standalone replica. With Options.Shards each shard has its own
// terms, so compare only numbers that were given for the same key.
// The number can fall back if someone deletes the lock.
func TermFrom(ctx context.Context) (number int64, ok bool) {
	current, ok := term.InfoFrom(ctx)
	return current.Number, ok
}

// Start is for the manager to call, once. It takes part in the election until ctx ends, and then drains
// the work. The peer leaves when the manager's other Runnables have returned too.
//
// No API error makes it return. It fails if an added Runnable does, if work outlasts
// Options.ShutdownTimeout, and with [ErrLeaseLost].
func (p *Peer) Start(ctx context.Context) error {
	if p.added.Swap(true) {
		return errors.New("peering: the peer was started twice; add it to one manager once, and not to one from NewManager")
	}
	return p.serve(ctx)
}

// serve returns while the peer still renews, if that waits for the manager: the manager's stop goes no
// further until this has returned.
func (p *Peer) serve(ctx context.Context) error {
	defer context.AfterFunc(ctx, func() { p.work.Quit(ErrShuttingDown) })()
	if !p.started.Swap(true) {
		go p.run(ctx)
	}
	select {
	case <-p.done:
		return p.result
	case <-p.host.drained:
		if p.host.stopManager != nil {
			return nil // Manager.Start returns the failure, which a manager that stops would only log
		}
		return p.failure()
	}
}

// failure returns why the peer quits, or nil if it was told to.
func (p *Peer) failure() error {
	if cause := context.Cause(p.work.Quitting); cause != ErrShuttingDown { //nolint:errorlint // a failure may wrap it
		return cause
	}
	return nil
}

func (p *Peer) run(ctx context.Context) {
	defer close(p.done)
	if ctx.Err() != nil {
		p.work.Quit(ErrShuttingDown)
	}
	if err := p.work.Check(); err != nil {
		p.work.Quit(err)
	}
	go p.timeShutdown()

	ctx = home.WithReplica(ctx, p.opts.Identity)
	if !p.opts.Standalone {
		ctx = home.WithElection(ctx, types.NamespacedName{Namespace: p.opts.Namespace, Name: p.opts.Name})
	}
	life, endLife := context.WithCancelCause(context.WithoutCancel(ctx))
	p.work.Start(life)
	var stuck error
	if p.opts.Standalone {
		stuck = p.standAlone()
	} else {
		go p.watchReadiness(life)
		stuck = p.loop.Run(logr.NewContext(ctx, p.log))
	}
	endLife(ErrShuttingDown)
	defer p.reporter.stopped()

	if stuck == nil {
		p.work.Quit(ErrShuttingDown)
		p.result = p.failure()
		select {
		case <-p.work.ReturnedAll():
		case <-p.overdue:
		}
		return
	}
	// In this order, since serve may return the cause at any moment.
	p.result = errors.Join(p.failure(), stuck)
	if !p.opts.Standalone && ctx.Err() == nil {
		p.host.skipGracefulStop()
	}
	p.work.Quit(stuck)
	if !p.opts.Standalone {
		close(p.abandoned)
	}
}

func (p *Peer) timeShutdown() {
	<-p.work.Quitting.Done()
	p.poke()
	if (process{p}).OutlastsManager() {
		p.host.beginStop()
	}
	if p.opts.ShutdownTimeout < 0 {
		return
	}
	select {
	case <-p.done:
	case <-time.After(p.opts.ShutdownTimeout):
		close(p.overdue)
		p.poke()
	}
}

// latestTerms yields the term that began last, of the leader and of each shard.
func (p *Peer) latestTerms(yield func(*term.Term) bool) {
	for number := shard.Leader; number < p.opts.Shards; number++ {
		if !yield(p.work.Sequence(number).Current()) {
			return
		}
	}
}

func (p *Peer) poke() {
	if p.loop != nil {
		p.loop.Poke()
	}
}

func (p *Peer) standAlone() error {
	t := p.work.Terms.NewTerm(term.Config{Grace: p.opts.Grace})
	p.work.BeginTerms(map[int]*term.Term{shard.Leader: t})
	p.reporter.publish(Status{State: StateActive, Leader: true, Holder: p.opts.Identity}, nil)
	<-p.work.Quitting.Done()
	t.Close(ErrShuttingDown)
	p.reporter.publish(Status{State: StateDraining, Holder: p.opts.Identity, Reason: ErrShuttingDown.Error()}, nil)
	select {
	case <-t.Drained():
		p.work.LetWorkersPark()
		return nil
	case <-p.overdue:
		return process{p}.GiveUp()
	}
}
