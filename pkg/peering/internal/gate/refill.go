package gate

import (
	"context"
	"fmt"
	"reflect"
	"sync"
	"sync/atomic"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/tenure-operator/tenure/internal/channels"
	"github.com/tenure-operator/tenure/internal/usercode"
)

// refiller fills one controller's queue at the start of each term, as a new leader's informers would.
type refiller struct {
	workload *Workload
	name     string
	// syncTimeout is the controller's CacheSyncTimeout.
	syncTimeout time.Duration
	// feed is nil if the peer has no access to the cache.
	feed *feed
	// A gated controller has a filter if it is sharded, and otherwise a memory.
	filter *shardFilter
	memory requestMemory

	// started is nil until the controller has made its queue.
	started atomic.Pointer[startedController]
	// filled closes when the workers may take the requests of the current term.
	filled atomic.Pointer[chan struct{}]
}

type startedController struct {
	// queue is the one behind the filter, since what a fill repeats is no new request to remember.
	queue reflect.Value
	// sources is 0 if their number is not known.
	sources int
}

// newRefiller returns nil if r is no controller, or its queue cannot be reached.
func (w *Workload) newRefiller(r manager.Runnable, sharded bool) *refiller {
	f := &refiller{workload: w, name: describe(r), syncTimeout: cacheSyncTimeoutOf(r)}
	if w.Tracker != nil {
		f.feed = w.feeds.newFeed()
	}
	if sharded {
		f.filter = newShardFilter(w.Shards, w.hasLeft)
		f.feed.keyObserver = f.filter
	}
	found := onNewQueue(r, func(queue reflect.Value) reflect.Value {
		started := &startedController{queue: queue, sources: w.prepareSourcesLocked(r, queue)}
		if f.sharded() {
			queue = reflect.ValueOf(f.filter.wrap(queue.Interface().(requestQueue)))
		}
		if f.feed != nil {
			f.feed.bind(queue)
		}
		f.started.Store(started)
		return queue
	})
	if !found {
		return nil
	}
	return f
}

// mustRemember reports whether a later term needs requests that the cache will not announce.
func (f *refiller) mustRemember() bool {
	started := f.started.Load()
	if !f.workload.Pauses {
		return false
	}
	return started == nil || started.sources == 0 || f.feed.sources() < started.sources
}

// sharded reports whether the controller works on every replica. f may be nil.
func (f *refiller) sharded() bool { return f != nil && f.filter != nil }

// begin prepares for a period of work that follows none. The function that it returns, if any, fills
// the queue. Call it on a goroutine of its own once the terms have begun, since event handlers may block.
func (f *refiller) begin(over <-chan struct{}, numbers []int) (fill func()) {
	var pending announcement
	if f.feed != nil {
		pending = f.feed.beginTerm(over)
	}
	started := f.started.Load()
	if started == nil {
		return nil // its sources start in this term
	}
	filled := make(chan struct{})
	f.filled.Store(&filled)

	return func() {
		f.callHandlers(func(inTime func()) error {
			mayReconcile := sync.OnceFunc(func() {
				inTime()
				close(filled)
			})
			defer mayReconcile()
			if f.sharded() {
				enqueue(started.queue, f.filter.beginFill(numbers).end())
			} else if f.memory != nil {
				f.memory.requeue(f.workload, started.queue)
			}
			return pending.deliver(mayReconcile)
		})
	}
}

// gain is begin for shards that join others. The workers go on meanwhile.
func (f *refiller) gain(numbers []int) (fill func()) {
	collected := f.filter.beginFill(numbers)
	return func() {
		f.callHandlers(func(func()) error {
			defer func() {
				// Only a queue that has been made can have had requests.
				if requests := collected.end(); len(requests) > 0 {
					f.filter.awaitTurnsOf(requests)
					enqueue(f.started.Load().queue, requests)
				}
			}()
			forgot := f.filter.forgot()
			if forgot {
				f.workload.Log.Info("A controller has had more keys than can be remembered, so a gained shard may miss those that are not in the cache",
					"runnable", f.name, "limit", maxLasting)
			}
			return f.feed.announceKeys(collected.matches, forgot)
		})
	}
}

// callHandlers stops the peer unless call returns, or calls inTime, within the controller's CacheSyncTimeout.
func (f *refiller) callHandlers(call func(inTime func()) error) {
	w := f.workload
	timeout := time.AfterFunc(f.syncTimeout, func() {
		w.Quit(fmt.Errorf("peering: the event handlers of %s had not seen every object after its CacheSyncTimeout of %s: %w", f.name, f.syncTimeout, context.DeadlineExceeded))
	})
	defer timeout.Stop()
	if err := usercode.Call(func() error { return call(func() { timeout.Stop() }) }); err != nil {
		usercode.WithStack(w.Log, err).Error(err, "Event handler panicked", "runnable", f.name)
	}
}

// filling returns a channel to wait for before reconciling, or nil. f may be nil.
func (f *refiller) filling() <-chan struct{} {
	if f == nil {
		return nil
	}
	if filled := f.filled.Load(); filled != nil && !channels.IsClosed(*filled) {
		return *filled
	}
	return nil
}
