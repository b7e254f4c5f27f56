package peering

import (
	"context"
	"fmt"
	"time"

	toolscache "k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	ctrlsource "sigs.k8s.io/controller-runtime/pkg/source"

	"github.com/tenure-operator/tenure/internal/replay"
)

// syncedCache never waits for all of its informers.
type syncedCache struct{ cache.Cache }

func (syncedCache) WaitForCacheSync(context.Context) bool { return true }

// sourceCache is the manager's cache as a source.Kind gets it. That source would wait for every informer,
// also for one that the barrier has isolated and a stock leader would not have at all. It would then poll
// its handler every 100 ms, which is longer than a whole hand-over.
type sourceCache struct {
	syncedCache
	peer *Peer
	// queue is nil if the controller has other sources, whose requests must merge with this one's.
	queue backlog
}

// backlog is a controller's queue, whatever its request type.
type backlog interface{ Len() int }

func (c sourceCache) GetInformer(ctx context.Context, kind client.Object, opts ...cache.InformerGetOption) (cache.Informer, error) {
	informer, err := c.Cache.GetInformer(ctx, kind, opts...)
	if err != nil {
		return nil, err
	}
	if c.peer.opts.outlivesTerms() {
		if err := c.peer.checkKind(kind); err != nil {
			c.peer.quit(fmt.Errorf("peering: %w", err))
			return nil, err
		}
	}
	return sourceInformer{Informer: informer, queue: c.queue, stopped: ctx.Done()}, nil
}

type sourceInformer struct {
	cache.Informer
	queue   backlog
	stopped <-chan struct{}
}

// AddEventHandlerWithOptions returns once the handler has seen every object. One that only enqueues builds
// no state that a reconcile could need, so the workers may start as soon as it has given them enough to do.
func (i sourceInformer) AddEventHandlerWithOptions(handler toolscache.ResourceEventHandler, opts toolscache.HandlerOptions) (toolscache.ResourceEventHandlerRegistration, error) {
	added, err := i.Informer.AddEventHandlerWithOptions(handler, opts)
	if err != nil {
		return nil, err
	}
	var poll <-chan time.Time
	if i.queue != nil && replay.OnlyEnqueues(handler) {
		poll = time.Tick(time.Millisecond)
	}
	for {
		select {
		case <-added.HasSyncedChecker().Done():
			return added, nil
		case <-i.stopped:
			return added, nil
		case <-poll:
			if i.queue.Len() > replay.HeadStart {
				return syncedEnough{added}, nil
			}
		}
	}
}

type syncedEnough struct {
	toolscache.ResourceEventHandlerRegistration
}

func (syncedEnough) HasSynced() bool { return true }

// stoppingSource stops as soon as the peer quits, as a stock manager's sources do. Its controller runs on
// until the peer has left, and messages that the source took meanwhile would be lost.
type stoppingSource[request comparable] struct {
	ctrlsource.TypedSource[request]
	peer *Peer
}

func (s stoppingSource[request]) Start(ctx context.Context, queue workqueue.TypedRateLimitingInterface[request]) error {
	return s.TypedSource.Start(s.peer.untilQuitting(ctx), queue)
}

func (s stoppingSource[request]) String() string {
	if named, ok := s.TypedSource.(fmt.Stringer); ok {
		return named.String()
	}
	return fmt.Sprintf("%T", s.TypedSource)
}

// stoppingSyncingSource is separate because a controller times the two kinds of source differently.
type stoppingSyncingSource[request comparable] struct {
	stoppingSource[request]
	syncing ctrlsource.TypedSyncingSource[request]
}

func (s stoppingSyncingSource[request]) WaitForSync(ctx context.Context) error {
	return s.syncing.WaitForSync(s.peer.untilQuitting(ctx))
}

func stopWithPeer[request comparable](p *Peer, original ctrlsource.TypedSource[request]) ctrlsource.TypedSource[request] {
	stopping := stoppingSource[request]{TypedSource: original, peer: p}
	if syncing, ok := original.(ctrlsource.TypedSyncingSource[request]); ok {
		return stoppingSyncingSource[request]{stoppingSource: stopping, syncing: syncing}
	}
	return stopping
}
