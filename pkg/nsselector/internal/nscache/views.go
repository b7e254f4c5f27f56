package nscache

import (
	"context"
	"time"

	"k8s.io/apimachinery/pkg/runtime"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tenure-operator/tenure/internal/catchup"
	"github.com/tenure-operator/tenure/internal/seam"
	"github.com/tenure-operator/tenure/pkg/nsselector/internal/fanout"
)

// Views returns the stores that must catch up before a term begins.
//
// A store that has never synced is left out, so that a namespace that is refused or hangs delays
// no term. It has nothing stale to serve, and it will accept only a first list that is newer than this call.
func (c *Cache) Views(since time.Time) (views []catchup.View) {
	for _, inf := range c.Informers() {
		stream := inf.kind.Stream
		if stream != nil {
			stream.RequireFresh()
		}
		shared := stream != nil && stream.HasListed()
		if shared {
			views = append(views, &streamView{informer: inf})
		}
		for _, s := range inf.allStores() {
			s.mu.RLock()
			switch {
			case !s.synced.Load():
				s.source.OutdateLists()
			case s.namespace.name != fanout.Rest && (!shared || !s.source.IsAttached()):
				views = append(views, storeView{s, since})
			}
			s.mu.RUnlock()
		}
	}
	return views
}

// follow lets the tracker, if there is one, announce the informer's objects to a controller again.
func (i *Informer) follow(handler toolscache.ResourceEventHandler) (followed toolscache.ResourceEventHandler, unfollow func()) {
	tracker := i.cache.config.Tracker
	if tracker == nil {
		return handler, func() {}
	}
	return tracker.Follow(handler, func() (objects []client.Object) {
		for _, s := range i.allStores() {
			objects = append(objects, s.seen()...)
		}
		return objects
	})
}

// storeView is the catchup.View of one kind in one namespace.
type storeView struct {
	store *namespaceStore
	// since is when the wait began. All its lists of one kind can share a consistent read that is newer.
	since time.Time
}

var _ catchup.Isolatable = storeView{}

func (storeView) Synced() bool      { return true }
func (v storeView) Version() string { return v.store.source.Version() }
func (v storeView) Rewatch()        { v.store.source.Rewatch() }

func (v storeView) List(ctx context.Context) (runtime.Object, error) {
	return v.store.source.List(ctx, v.since)
}

func (v storeView) Scope() catchup.Scope {
	return catchup.Scope{Resource: v.store.informer.kind.Resource, Namespace: v.store.namespace.name}
}

func (v storeView) Stopped() bool {
	v.store.mu.RLock()
	defer v.store.mu.RUnlock()
	return v.store.closed
}

func (v storeView) Objects() []client.Object {
	v.store.mu.RLock()
	defer v.store.mu.RUnlock()
	objects := make([]client.Object, 0, v.store.objects.len())
	for _, obj := range v.store.objects.all {
		objects = append(objects, obj)
	}
	return objects
}

// Isolate replaces the store with one that has not synced, so reads wait or fail and are never stale.
func (v storeView) Isolate() {
	if v.Stopped() {
		return
	}
	owner := v.store.namespace.owner
	owner.OnDiscarding()
	v.store.informer.replace(v.store)
	owner.OnHealthChanged()
	owner.OnObjectsChanged(false)
}

// replace puts a new store in the old one's place in one step, or a List could miss the namespace.
func (i *Informer) replace(old *namespaceStore) {
	i.cache.mu.Lock()
	defer i.cache.mu.Unlock()
	if old.namespace.stores[i] == old {
		old.close(seam.CacheStopped)
		i.openLocked(old.namespace)
		if i.always[old.namespace.name] != nil {
			i.lendLocked(old.namespace)
		}
		i.settleLocked(old)
		old.leaveIndex()
	}
}
