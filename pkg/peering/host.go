package peering

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"

	"sigs.k8s.io/controller-runtime/pkg/cache"

	"github.com/tenure-operator/tenure/pkg/peering/internal/gate"
)

// host lets a peer outlive the manager that starts it, so that it holds the lock until all work has stopped.
type host struct {
	// reportsStop is true if managerStopped will be called.
	reportsStop atomic.Bool
	// stopManager begins a graceful stop. It is set before the peer starts, unless only the peer's error can do that.
	stopManager func()
	// skipGracefulStop makes that error end a stock manager at once.
	skipGracefulStop func()
	// letManagerStop closes drained: the peer's work has returned, and it waits for the manager.
	letManagerStop func()
	drained        chan struct{}
	// stopped closes when the manager's Runnables have returned. timedOut is set before.
	stopped  chan struct{}
	stopOnce sync.Once
	timedOut bool
}

func newHost() *host {
	h := &host{skipGracefulStop: func() {}, drained: make(chan struct{}), stopped: make(chan struct{})}
	h.letManagerStop = sync.OnceFunc(func() { close(h.drained) })
	return h
}

func (h *host) managerStopped(err error) {
	h.stopOnce.Do(func() {
		h.timedOut = errors.Is(err, context.DeadlineExceeded)
		close(h.stopped)
	})
}

func (h *host) beginStop() {
	if h.stopManager != nil {
		h.stopManager()
	}
}

// awaitManager stops the manager, and reports whether everything that it ran has returned.
func (h *host) awaitManager() bool {
	h.beginStop()
	h.letManagerStop()
	<-h.stopped
	return !h.timedOut
}

// hostedPeer is the Runnable through which a [Manager] starts its peer.
type hostedPeer struct{ *Peer }

func (p hostedPeer) Start(ctx context.Context) error { return p.serve(ctx) }

// stopWatcher tells a peer from [New] when a stock manager's work has stopped, and keeps that manager's
// Start from returning until the peer has left. It poses as a cache, since a manager stops those after
// all other Runnables but its servers.
type stopWatcher struct{ peer *Peer }

func (w stopWatcher) GetCache() cache.Cache { return gate.Synced(w.peer.manager.GetCache()) }

func (w stopWatcher) Start(ctx context.Context) error {
	p := w.peer
	p.host.reportsStop.Store(true)
	<-ctx.Done()
	p.host.managerStopped(nil)
	if p.started.Load() {
		<-p.done
	}
	return nil
}
