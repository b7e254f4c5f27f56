package feed

import (
	"context"
	"sync/atomic"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tenure-operator/tenure/internal/versions"
)

// Subscription feeds a Handler with the objects of one shard during one term, as a new informer would.
type Subscription struct {
	shard   *shardState
	handler Handler
	version VersionFunc
	// idle is true while no object waits to be looked up. synced stays true once that was so after the
	// informer's own sync.
	idle, synced, announcedAll atomic.Bool

	// These are set before the shard has the subscription.
	ctx    context.Context
	serial uint32

	// The shard's lock guards these. waiting has the objects that were not announced yet, each with the
	// version that it must reach. That is empty for those in queue, which are still to be looked up.
	waiting map[*entry]string
	queue   []*entry
}

// Subscribe returns a Subscription that does nothing until Start.
func (r *Router) Subscribe(number int, handler Handler) *Subscription {
	return &Subscription{shard: &r.shards[number], handler: handler, version: r.version, waiting: map[*entry]string{}}
}

// Start has the shard's objects announced until ctx ends. The handler keeps receiving the events of those that it
// knows until the caller calls remove. Only then may another subscription to the shard run.
func (sub *Subscription) Start(ctx context.Context) (remove func()) {
	sub.ctx = ctx
	// The lock may be held by a slow handler, which must not keep the term from ending.
	var removed atomic.Bool
	go func() {
		if sub.begin(&removed) {
			sub.lookUpAll()
		}
	}()
	return func() {
		removed.Store(true)
		sub.shard.subscription.CompareAndSwap(sub, nil)
	}
}

// HasSynced reports whether the objects that the shard began with have been looked at. Ask only once the
// informer has synced.
func (sub *Subscription) HasSynced() bool {
	if sub.idle.Load() {
		sub.synced.Store(true)
	}
	return sub.synced.Load()
}

// HasAnnouncedAll is HasSynced, and also false while an object waits for its event. The handler must not call it.
func (sub *Subscription) HasAnnouncedAll() bool {
	if sub.announcedAll.Load() || !sub.HasSynced() || !sub.shard.mu.TryLock() { // a slow handler may hold the lock
		return sub.announcedAll.Load()
	}
	defer sub.shard.mu.Unlock()
	sub.announcedAll.Store(len(sub.waiting) == 0)
	return sub.announcedAll.Load()
}

func (sub *Subscription) begin(removed *atomic.Bool) bool {
	s := sub.shard
	s.mu.Lock()
	defer s.mu.Unlock()
	if removed.Load() {
		return false
	}
	s.subscriptions++
	sub.serial = s.subscriptions
	s.subscription.Store(sub)
	if removed.Load() { // remove came too early to find it
		s.subscription.CompareAndSwap(sub, nil)
		return false
	}
	for _, names := range s.objects {
		for _, e := range names {
			e.initial = true
			sub.enqueueLocked(e)
		}
	}
	return true
}

// offerLocked takes in a new state of an object that was not announced yet.
func (sub *Subscription) offerLocked(e *entry) {
	switch version, waits := sub.waiting[e]; {
	case sub.ctx.Err() != nil, waits && version == "":
	case sub.version == nil, waits && !versions.IsOlder(e.obj.GetResourceVersion(), version):
		sub.announceLocked(e)
	case !waits:
		sub.enqueueLocked(e)
		if sub.idle.Swap(false) {
			go sub.lookUpAll()
		}
	}
}

func (sub *Subscription) enqueueLocked(e *entry) {
	sub.waiting[e] = ""
	sub.queue = append(sub.queue, e)
}

func (sub *Subscription) announceLocked(e *entry) {
	delete(sub.waiting, e)
	e.sentTo = sub.serial
	sub.handler.OnAdd(e.obj, e.initial)
}

// lookUpAll empties the queue. It is apart from the informer's goroutine because a read of the cache may
// wait for that.
func (sub *Subscription) lookUpAll() {
	for e, obj := sub.next(); e != nil; e, obj = sub.next() {
		var version string
		var err error
		if sub.version != nil {
			version, err = sub.version(sub.ctx, client.ObjectKeyFromObject(obj))
		}
		sub.settle(e, obj, version, apierrors.IsNotFound(err))
	}
}

// next returns nil, and leaves the subscription idle, if nothing is queued.
func (sub *Subscription) next() (*entry, client.Object) {
	sub.shard.mu.Lock()
	defer sub.shard.mu.Unlock()
	if len(sub.queue) == 0 || sub.ctx.Err() != nil {
		sub.queue = nil
		sub.idle.Store(true)
		return nil, nil
	}
	e := sub.queue[0]
	sub.queue = sub.queue[1:]
	return e, e.obj
}

// settle takes in what the cache said after the events had shown seen. If it could not say, which leaves
// version empty, the object is announced as it is.
func (sub *Subscription) settle(e *entry, seen client.Object, version string, gone bool) {
	sub.shard.mu.Lock()
	defer sub.shard.mu.Unlock()
	switch _, waits := sub.waiting[e]; {
	case !waits, sub.ctx.Err() != nil:
	case gone && e.obj != seen:
		sub.queue = append(sub.queue, e)
	case gone:
		delete(sub.waiting, e) // an event is on its way
	case versions.IsOlder(e.obj.GetResourceVersion(), version):
		sub.waiting[e] = version
	default:
		sub.announceLocked(e)
	}
}
