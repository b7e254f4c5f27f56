package peering

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/leaderelection/resourcelock"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/webhook"

	"github.com/tenure-operator/tenure/internal/catchup"
	"github.com/tenure-operator/tenure/pkg/peering/internal/gate"
)

// ungated gives the embedded manager an unexported name: what is added to it would run on every replica.
type ungated = manager.Manager

// Manager is a manager.Manager whose leader-only work follows a [Peer].
type Manager struct {
	ungated
	peer    *Peer
	started atomic.Bool
}

var _ manager.Manager = (*Manager)(nil)

// NewManager replaces ctrl.NewManager. It holds the election that mgrOpts describe in place of the
// built-in one, on the same Lease; a field that is set in opts wins over its counterpart there.
//
// A standby fills the informers that its controllers and timers watch in the manager's cache, unless
// Controller.EnableWarmup is false. Its sources start with its first term, unless that option is true.
// A term still begins as a stock leader's does: the cache is as new as the server was when the Lease was
// taken, and every object is reconciled. A custom lock is an error.
//
// LeaderElectionConfig and LeaderElectionLabels are honoured, but Events always go to the manager's cluster.
func NewManager(cfg *rest.Config, mgrOpts manager.Options, opts Options) (*Manager, error) {
	if mgrOpts.LeaderElectionResourceLockInterface != nil {
		return nil, errors.New("peering: the manager's LeaderElectionResourceLockInterface is set, but the lock is always a Lease; unset it and set LeaderElectionID")
	}
	if lock := mgrOpts.LeaderElectionResourceLock; lock != "" && lock != resourcelock.LeasesResourceLock {
		return nil, errors.New("peering: the manager's LeaderElectionResourceLock is " + lock + ", but the lock is always a Lease; unset it")
	}
	given, ownLimit := opts, opts.ShutdownTimeout
	opts, err := opts.inherit(mgrOpts).complete()
	if err != nil {
		return nil, err
	}
	if opts.exits() {
		ownLimit = opts.ShutdownTimeout // the peer waits for the manager, which must therefore wait too
	}

	mgrOpts.LeaderElection = false
	// The caches and webhooks must serve for as long as the work may drain.
	if limit := ptr.Deref(mgrOpts.GracefulShutdownTimeout, defaultShutdownTimeout); limit >= 0 && (ownLimit < 0 || ownLimit > limit) {
		mgrOpts.GracefulShutdownTimeout = &ownLimit
	}
	var tracker *catchup.Tracker
	if !opts.Standalone {
		tracker = catchup.Install(&mgrOpts)
	}
	mgr, err := manager.New(cfg, mgrOpts)
	if err != nil {
		return nil, err
	}
	tracker, err = ifItSeesInto(tracker, mgr, opts)
	if err != nil {
		return nil, err
	}
	mgrOpts.LeaderElectionConfig = cmp.Or(mgrOpts.LeaderElectionConfig, cfg)
	peer, err := newPeer(mgr, mgrOpts, tracker, opts, opts.hardyTiming(given, mgrOpts))
	if err != nil {
		return nil, err
	}
	peer.host.reportsStop.Store(true)
	peer.added.Store(true)
	peer.hosted.Do(func() { err = mgr.Add(hostedPeer{peer}) })
	if err != nil {
		return nil, err
	}
	return peer.manager, nil
}

// ifItSeesInto returns tracker, which may be nil, if it can check the manager's cache before a term.
func ifItSeesInto(tracker *catchup.Tracker, mgr manager.Manager, opts Options) (*catchup.Tracker, error) {
	if tracker == nil {
		return nil, nil
	}
	ctx, cancel := context.WithTimeout(context.Background(), gate.DefaultCacheSyncTimeout)
	defer cancel()
	switch err := tracker.CheckCache(ctx, mgr.GetCache()); {
	case err == nil:
		return tracker, nil
	case opts.outlivesTerms():
		return nil, fmt.Errorf("peering: TermEndPause and Options.Shards need a cache that can be checked before each term, but %w", err)
	default:
		loggerOf(mgr, opts).Info("A standby keeps its cache cold, since it could not be checked before a term", "reason", err.Error())
		return nil, nil
	}
}

func (o Options) inherit(from manager.Options) Options {
	o.Standalone = o.Standalone || !from.LeaderElection && !o.Dev
	o.ReleaseOnCancel = o.ReleaseOnCancel || from.LeaderElectionReleaseOnCancel
	o.Name = cmp.Or(o.Name, from.LeaderElectionID)
	o.Namespace = cmp.Or(o.Namespace, from.LeaderElectionNamespace)
	o.LeaseDuration = cmp.Or(o.LeaseDuration, ptr.Deref(from.LeaseDuration, 0))
	o.RenewDeadline = cmp.Or(o.RenewDeadline, ptr.Deref(from.RenewDeadline, 0))
	o.RenewInterval = cmp.Or(o.RenewInterval, ptr.Deref(from.RetryPeriod, 0))
	if timeout := from.GracefulShutdownTimeout; timeout != nil {
		// A manager's 0 means not to wait. Idle work still gets the moment that it needs to return.
		o.ShutdownTimeout = cmp.Or(o.ShutdownTimeout, *timeout, 100*time.Millisecond)
	}
	return o
}

// Peer returns the manager's peer, which the manager starts itself.
func (m *Manager) Peer() *Peer { return m.peer }

// Add passes a leader-only Runnable to [Peer.Add]. Any other runs on every replica, as usual.
func (m *Manager) Add(r manager.Runnable) error {
	if runsOnEveryReplica(r) && !m.peer.work.NeedsQueueOf(r) {
		return m.ungated.Add(r)
	}
	return m.peer.Add(r)
}

// runsOnEveryReplica sorts Runnables as a stock manager does.
func runsOnEveryReplica(r manager.Runnable) bool {
	switch r := r.(type) {
	case interface{ GetCache() cache.Cache }, webhook.Server:
		return true
	case manager.LeaderElectionRunnable:
		return !r.NeedLeaderElection()
	default:
		return false
	}
}

// Elected closes when the first term begins, and stays closed. Under [TermEndPause], code that waits for
// it therefore works on beside the next holder: use [EachTerm], [Peer.Active] or [Peer.Changes] there.
func (m *Manager) Elected() <-chan struct{} {
	if p := m.peer; p.opts.exits() && p.work.Terms.Current().Lost() {
		return make(chan struct{}) // the process is about to exit, and this caller must not start beside the successor
	}
	return m.peer.work.Elected()
}

// Start runs the manager until ctx ends, and returns when the peer has left. If the Lease is lost
// under [TermEndExit], or work is about to outlast it, Start returns [ErrLeaseLost] at once, with no
// graceful stop. It skips that stop too if work outlasts Options.ShutdownTimeout. After an error the
// process must exit.
func (m *Manager) Start(ctx context.Context) error {
	if m.started.Swap(true) {
		return errors.New("peering: the manager was started twice")
	}
	m.peer.work.ManagerStarts()
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(ErrShuttingDown)
	stopped := make(chan error, 1)
	m.peer.host.stopManager = func() { cancel(ErrShuttingDown) }
	go func() {
		err := m.ungated.Start(ctx)
		m.peer.host.managerStopped(err)
		stopped <- err
	}()

	var err error
	select {
	case <-m.peer.abandoned:
		return m.peer.result
	case err = <-stopped:
	}
	if !m.peer.started.Load() {
		return err
	}
	<-m.peer.done
	// A manager only logs the errors that come while it stops.
	if m.peer.result != nil && !errors.Is(err, m.peer.result) {
		return errors.Join(err, m.peer.result)
	}
	return err
}
