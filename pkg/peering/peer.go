package peering

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-logr/logr"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/tenure-operator/tenure/internal/catchup"
	"github.com/tenure-operator/tenure/internal/channels"
	"github.com/tenure-operator/tenure/internal/conversion"
	"github.com/tenure-operator/tenure/internal/election"
	"github.com/tenure-operator/tenure/internal/lease"
	"github.com/tenure-operator/tenure/internal/seam"
	"github.com/tenure-operator/tenure/internal/shard"
	"github.com/tenure-operator/tenure/internal/stop"
	"github.com/tenure-operator/tenure/internal/term"
)

// Peer is one replica's part in an election. Its methods are safe for concurrent use.
type Peer struct {
	opts Options
	log  logr.Logger
	// store is nil for a standalone peer.
	store *lease.Store
	// tracker is nil unless the peer can check the manager's cache before a term.
	tracker   *catchup.Tracker
	manager   *Manager
	host      *host
	reporter  *reporter
	workload  workload
	readiness readiness
	// cacheSyncTimeout is the manager's, and warmsInformers is false if its EnableWarmup is. NewManager sets both.
	cacheSyncTimeout time.Duration
	warmsInformers   bool
	// madeGate is true once Gate or GateTyped has been called.
	madeGate atomic.Bool

	// terms are the leader's. shards is nil without Options.Shards, and share unless the cache follows them.
	terms  *term.Sequence
	shards *term.Shards
	share  *share
	// added is true once the peer's Start is spoken for, and hosted adds a hostedPeer. The first of the two
	// to start sets started.
	added, started atomic.Bool
	hosted         sync.Once
	// looped is when the election loop last ran, and nil while it is not meant to.
	looped atomic.Pointer[time.Time]
	poked  chan struct{}

	// quitting ends when the peer must leave. Its cause is ErrShuttingDown or a failure.
	quitting context.Context
	quit     context.CancelCauseFunc
	// overdue closes ShutdownTimeout after that.
	overdue chan struct{}
	elected chan struct{}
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
func New(mgr manager.Manager, opts Options) (*Peer, error) {
	if mgr == nil {
		return nil, errors.New("peering: the manager is nil")
	}
	if opts.Shards != 0 {
		return nil, errors.New("peering: Options.Shards is set, but a peer from New cannot reach the cache and the queues that a moving shard needs; use NewManager")
	}
	timeout := gracefulShutdownTimeoutOf(mgr)
	completed, err := opts.inherit(manager.Options{LeaderElection: true, GracefulShutdownTimeout: timeout}).complete()
	if err != nil {
		return nil, err
	}
	if completed.pauses() {
		return nil, errors.New("peering: Options.OnTermEnd is TermEndPause, but a peer from New cannot check the cache before a second term; " +
			"replace ctrl.NewManager with peering.NewManager, or unset OnTermEnd")
	}
	if !completed.Standalone && ownLockOf(mgr) == completed.Namespace+"/"+completed.Name {
		return nil, fmt.Errorf("peering: the manager's own election uses the Lease %s too, so each would wait for the other; set its LeaderElection to false", ownLockOf(mgr))
	}
	p, err := newPeer(mgr, mgr.GetConfig(), completed, completed.hardyTiming(opts, manager.Options{}))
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

func newPeer(mgr manager.Manager, cfg *rest.Config, opts Options, timing election.Timing) (*Peer, error) {
	p := &Peer{
		opts:      opts,
		log:       mgr.GetLogger().WithName("peering").WithValues("election", opts.Name, "identity", opts.Identity),
		host:      newHost(),
		terms:     term.NewSequence(),
		poked:     make(chan struct{}, 1),
		overdue:   make(chan struct{}),
		elected:   make(chan struct{}),
		abandoned: make(chan struct{}),
		done:      make(chan struct{}),
	}
	p.manager = &Manager{ungated: mgr, peer: p}
	p.quitting, p.quit = context.WithCancelCause(context.Background())
	p.readiness.cache, _ = mgr.GetCache().(seam.Server)
	p.readiness.servesConversion = func() bool { return conversion.Served(mgr.GetScheme(), mgr) }
	p.readiness.recheck = make(chan struct{}, 1)

	follower, err := shareFollowerOf(mgr, opts)
	if err != nil {
		return nil, err
	}
	if opts.Shards > 0 {
		p.shards, p.share = term.NewShards(opts.layout(), p.terms), newShare(follower, opts.layout())
	}
	if !opts.Standalone {
		if p.store, err = lease.NewStore(cfg, types.NamespacedName{Namespace: opts.Namespace, Name: opts.Name}, timing); err != nil {
			return nil, fmt.Errorf("peering: %w", err)
		}
	}
	if p.reporter, err = newReporter(opts, p.log, mgr.GetEventRecorder("tenure.dev/peering")); err != nil {
		return nil, err
	}
	return p, nil
}

// NeedLeaderElection is false. That also puts the peer among the first Runnables that a manager
// stops, so its work drains while the caches and webhooks still serve.
func (p *Peer) NeedLeaderElection() bool { return false }

// Active reports whether this replica may start work at this instant. With Options.Shards it is true
// only on the leader; see [Peer.Owns].
func (p *Peer) Active() bool { return p.terms.Current().IsOpen() }

// TermFrom returns the number of the term that a work context belongs to. It grows with every term
// of an election, across replicas, so another system can refuse a write that carries a lower one
// than it has seen. It is 0 for a standalone replica. With Options.Shards each shard has its own
// terms, so compare only numbers that were given for the same key.
func TermFrom(ctx context.Context) (number int64, ok bool) {
	current, ok := stop.TermFrom(ctx)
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
	defer context.AfterFunc(ctx, func() { p.quit(ErrShuttingDown) })()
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
	if cause := context.Cause(p.quitting); cause != ErrShuttingDown { //nolint:errorlint // a failure may wrap it
		return cause
	}
	return nil
}

func (p *Peer) run(ctx context.Context) {
	defer close(p.done)
	if ctx.Err() != nil {
		p.quit(ErrShuttingDown)
	}
	if err := cmp.Or(p.checkSingletons(), p.checkGates()); err != nil {
		p.quit(err)
	}
	go p.timeShutdown()

	life, endLife := context.WithCancelCause(context.WithoutCancel(ctx))
	p.startWorkload(life)
	var stuck error
	if p.opts.Standalone {
		stuck = p.standAlone()
	} else {
		stuck = p.takePart(logr.NewContext(ctx, p.log))
	}
	endLife(ErrShuttingDown)
	defer p.reporter.stopped()

	if stuck == nil {
		p.quit(ErrShuttingDown)
		p.result = p.failure()
		select {
		case <-p.workload.returnedAll():
		case <-p.overdue:
		}
		return
	}
	// In this order, since serve may return the cause at any moment.
	p.result = errors.Join(p.failure(), stuck)
	if !p.opts.Standalone && ctx.Err() == nil {
		p.host.skipGracefulStop()
	}
	p.quit(stuck)
	if !p.opts.Standalone {
		close(p.abandoned)
	}
}

func (p *Peer) timeShutdown() {
	<-p.quitting.Done()
	p.poke()
	if p.outlastsManager() {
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

// ownerOf returns what admits sharded work, or the leader's.
func (p *Peer) ownerOf(sharded bool) term.Owner {
	if sharded {
		return p.shards
	}
	return p.terms
}

// sequence returns the terms of a shard, or of shard.Leader.
func (p *Peer) sequence(number int) *term.Sequence {
	if number == shard.Leader {
		return p.terms
	}
	return p.shards.Sequence(number)
}

// latestTerms yields the term that began last, of the leader and of each shard.
func (p *Peer) latestTerms(yield func(*term.Term) bool) {
	for number := shard.Leader; number < p.opts.Shards; number++ {
		if !yield(p.sequence(number).Current()) {
			return
		}
	}
}

func (p *Peer) termConfig(number int64) term.Config {
	return term.Config{Number: number, Grace: p.opts.Grace, OnChange: p.poke}
}

func (p *Peer) poke() { channels.Signal(p.poked) }

func (p *Peer) standAlone() error {
	t := p.terms.NewTerm(term.Config{Grace: p.opts.Grace})
	p.begin(t)
	p.reporter.publish(Status{State: StateActive, Leader: true, Holder: p.opts.Identity}, nil)
	<-p.quitting.Done()
	t.Close(ErrShuttingDown)
	p.reporter.publish(Status{State: StateDraining, Holder: p.opts.Identity, Reason: ErrShuttingDown.Error()}, nil)
	select {
	case <-t.Drained():
		if p.workload.hasGated() {
			time.Sleep(lastWorkerReturn)
		}
		return nil
	case <-p.overdue:
		return p.giveUp()
	}
}

func (p *Peer) giveUp() error {
	for t := range p.latestTerms {
		t.Abort(ErrShuttingDown)
	}
	return fmt.Errorf("peering: work was still running %s after the shutdown began: %w", p.opts.ShutdownTimeout, context.DeadlineExceeded)
}
