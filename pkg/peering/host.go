package peering

import (
	"context"
	"errors"
	"sync"
)

// host lets a peer outlive the [Manager] that starts it, so that it can release the lock last.
type host struct {
	// stopManager is set before the peer starts.
	stopManager func()
	// letManagerStop closes drained: the peer's work has returned, and it waits for the manager.
	letManagerStop func()
	drained        chan struct{}
	// stopped closes when the manager's Start has returned. timedOut is set before.
	stopped  chan struct{}
	timedOut bool
}

func newHost() *host {
	h := &host{drained: make(chan struct{}), stopped: make(chan struct{})}
	h.letManagerStop = sync.OnceFunc(func() { close(h.drained) })
	return h
}

func (h *host) managerReturned(err error) {
	h.timedOut = errors.Is(err, context.DeadlineExceeded)
	close(h.stopped)
}

// awaitManager stops the manager, and reports whether everything that it ran has returned.
func (h *host) awaitManager() bool {
	h.stopManager()
	h.letManagerStop()
	<-h.stopped
	return !h.timedOut
}

// hostedPeer is the Runnable through which a Manager starts its peer.
type hostedPeer struct{ *Peer }

// Start returns while the peer still renews, if that waits for the manager: the manager's stop goes
// no further until this Runnable has returned.
func (p hostedPeer) Start(ctx context.Context) error {
	result := make(chan error, 1)
	go func() { result <- p.Peer.Start(ctx) }()
	select {
	case err := <-result:
		return err
	case <-p.host.drained:
		return nil
	}
}
