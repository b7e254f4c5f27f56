package gate

import (
	"context"
	"fmt"
	"time"

	toolscache "k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/source"
)

// Synced returns c with a WaitForCacheSync that waits for nothing.
func Synced(c cache.Cache) cache.Cache { return syncedCache{c} }

type syncedCache struct{ cache.Cache }

func (syncedCache) WaitForCacheSync(context.Context) bool { return true }

// sourceCache is the manager's cache as a source.Kind gets it. That source would wait for every informer,
// also for one that the barrier has isolated and a stock leader would not have at all. It would then poll
// its handler every 100 ms, which is longer than a whole hand-over.
type sourceCache struct {
	syncedCache
	workload *Workload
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
	if c.workload.outlivesTerms() {
		if err := c.workload.checkKind(kind); err != nil {
			c.workload.Quit(fmt.Errorf("peering: %w", err))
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
	if i.queue != nil && onlyEnqueues(handler) {
		poll = time.Tick(time.Millisecond)
	}
	for {
		select {
		case <-added.HasSyncedChecker().Done():
			return added, nil
		case <-i.stopped:
			return added, nil
		case <-poll:
			if i.queue.Len() > headStart {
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
	source.TypedSource[request]
	workload *Workload
}

func (s stoppingSource[request]) Start(ctx context.Context, queue workqueue.TypedRateLimitingInterface[request]) error {
	return s.TypedSource.Start(s.workload.untilQuitting(ctx), queue)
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
	syncing source.TypedSyncingSource[request]
}

func (s stoppingSyncingSource[request]) WaitForSync(ctx context.Context) error {
	return s.syncing.WaitForSync(s.workload.untilQuitting(ctx))
}

func stopWithPeer[request comparable](w *Workload, original source.TypedSource[request]) source.TypedSource[request] {
	stopping := stoppingSource[request]{TypedSource: original, workload: w}
	if syncing, ok := original.(source.TypedSyncingSource[request]); ok {
		return stoppingSyncingSource[request]{stoppingSource: stopping, syncing: syncing}
	}
	return stopping
}
