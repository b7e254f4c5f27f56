package nscache

import (
	"time"

	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tenure-operator/tenure/internal/catchup"
	"github.com/tenure-operator/tenure/internal/seam"
	"github.com/tenure-operator/tenure/pkg/nsselector/internal/fanout"
	"github.com/tenure-operator/tenure/pkg/nsselector/internal/listwatch"
)

// Views returns the stores that must catch up before a term begins.
//
// A store that has never synced is left out, so that a namespace that is refused or hangs delays
// no term. It has nothing stale to serve, and it will accept only a first list that is newer than this call.
func (c *Cache) Views(since time.Time) (views []catchup.View) {
	for _, inf := range c.Informers() {
		var shared *streamView
		if stream := inf.kind.Stream; stream != nil {
			stream.RequireFresh()
			if stream.HasListed() {
				shared = &streamView{View: stream.View(since), informer: inf}
				views = append(views, shared)
			}
		}
		for _, s := range inf.allStores() {
			if s.outdateFirstList() || s.namespace.name == fanout.Rest || shared != nil && s.source.IsAttached() {
				continue
			}
			view := storeView{View: listwatch.View{ListWatcher: s.source.Watcher(), Since: since}, store: s}
			if view.ListWatcher != nil {
				views = append(views, view)
			} else {
				view.Isolate() // It is between two watches, so no stream can vouch for it.
			}
		}
	}
	return views
}

// outdateFirstList reports whether the store still waits for that.
func (s *namespaceStore) outdateFirstList() (waits bool) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	if s.synced.Load() {
		return false
	}
	s.source.OutdateLists()
	return true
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

// storeView is the catchup.View of one kind in a namespace that has a watch of its own.
type storeView struct {
	listwatch.View
	store *namespaceStore
}

func (v storeView) Scope() catchup.Scope {
	return catchup.Scope{Kind: v.store.informer.kind.GVK.Kind, Namespace: v.store.namespace.name}
}

// isFed is false once a shared watch has taken the place of the view's.
func (v storeView) isFed() bool { return v.store.source.Watcher() == v.ListWatcher }

func (v storeView) Version() string {
	if version := v.View.Version(); v.isFed() {
		return version
	}
	return ""
}

func (v storeView) SkipTo(version string, matches func() bool) bool {
	return v.isFed() && v.View.SkipTo(version, matches)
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
func (v storeView) Isolate() bool {
	if v.Stopped() {
		return true
	}
	owner := v.store.namespace.owner
	owner.OnDiscarding()
	v.store.informer.replace(v.store)
	owner.OnHealthChanged()
	owner.OnObjectsChanged(false)
	return true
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
