package nscache

import (
	"context"
	"maps"
	"slices"
	"sync/atomic"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/tenure-operator/tenure/internal/channels"
	"github.com/tenure-operator/tenure/internal/seam"
)

// Owner is told what happens in an open namespace. It is called with no lock of this package held,
// so it may call back. It may still be called just after Close.
type Owner interface {
	// OnHealthChanged comes when Health may have changed, before the reads that waited go on.
	OnHealthChanged()
	// OnObjectsChanged comes after each change. finalizing is whether one of the objects waits for a finalizer.
	OnObjectsChanged(finalizing bool)
	// OnDiscarding comes before the objects of a store that cannot catch up are thrown away.
	OnDiscarding()
}

// Namespace is the stores of one namespace, from Open to Close.
type Namespace struct {
	cache   *Cache
	name    string
	ctx     context.Context
	owner   Owner
	leaving atomic.Bool
	dormant atomic.Bool // written under Cache.mu
	// changedQuietly is whether a change has raised no event since the last RemindControllers.
	changedQuietly atomic.Bool

	// Cache.mu guards these.
	departure    seam.Departure
	stillDormant bool
	stores       map[*Informer]*namespaceStore
}

// Open starts a store for each informer, present and future, in a namespace that is not open. The
// Sources run under ctx. A departure other than NotDeparted opens it as draining, or as dormant.
func (c *Cache) Open(ctx context.Context, name string, departure seam.Departure, mode Mode, owner Owner) *Namespace {
	c.mu.Lock()
	defer c.mu.Unlock()
	ns := &Namespace{cache: c, name: name, ctx: ctx, owner: owner, departure: departure, stores: map[*Informer]*namespaceStore{}}
	ns.dormant.Store(mode != Awake)
	ns.stillDormant = mode == StillDormant
	c.openLocked(ns)
	return ns
}

func (c *Cache) openLocked(ns *Namespace) {
	c.namespaces[ns.name] = ns
	for _, inf := range c.informers {
		if !inf.IsStopped() {
			inf.includeLocked(ns)
		}
	}
}

// SetDeparture starts a drain, changes its reason or, with NotDeparted, ends it. Handlers are told.
func (ns *Namespace) SetDeparture(why seam.Departure) {
	ns.cache.mu.Lock()
	defer ns.cache.mu.Unlock()
	ns.departure = why
	for _, s := range ns.stores {
		s.setDeparture(why)
	}
}

// SetLeaving says whether the namespace is Terminating or deselected. Its failures are then to be
// expected, and [Informer.FailsEverywhere] leaves them out.
func (ns *Namespace) SetLeaving(leaving bool) { ns.leaving.Store(leaving) }

// Close ends the events of the namespace, tells handlers why, and forgets its objects.
func (ns *Namespace) Close(why seam.Departure) {
	ns.cache.mu.Lock()
	defer ns.cache.mu.Unlock()
	ns.closeLocked(why)
}

func (ns *Namespace) closeLocked(why seam.Departure) {
	delete(ns.cache.namespaces, ns.name)
	for inf := range ns.stores {
		inf.closeLocked(ns, why)
	}
}

// RevealHeld announces the objects that a drain has kept quiet, and that a hold now covers.
func (ns *Namespace) RevealHeld() {
	for _, s := range ns.allStores() {
		s.revealHeld()
	}
}

func (ns *Namespace) allStores() []*namespaceStore {
	ns.cache.mu.Lock()
	defer ns.cache.mu.Unlock()
	return slices.Collect(maps.Values(ns.stores))
}

// Health sums up the stores of a namespace.
type Health struct {
	// Syncing is whether some kind has not been listed yet.
	Syncing bool
	// Failure is that of one store, and a 403 if there is one. HadSynced is whether that store had contents when it failed.
	Failure   error
	HadSynced bool
}

// Health returns the present one.
func (ns *Namespace) Health() (health Health) {
	ns.cache.mu.Lock()
	defer ns.cache.mu.Unlock()
	for _, s := range ns.stores {
		health.Syncing = health.Syncing || !s.synced.Load()
		if err := s.failure(); err != nil && !apierrors.IsForbidden(health.Failure) {
			health.Failure, health.HadSynced = err, s.failedAfterSync.Load()
		}
	}
	return health
}

// WaitUntilSettled reports whether each store has synced, failed or closed before ctx ended.
func (ns *Namespace) WaitUntilSettled(ctx context.Context) bool {
	return !slices.ContainsFunc(ns.allStores(), func(s *namespaceStore) bool { return !channels.WaitFor(ctx, s.settled.done(), nil) })
}

// IsEmpty reports whether every kind has been listed, and none has an object.
func (ns *Namespace) IsEmpty() bool { return !ns.Health().Syncing && ns.Survey(nil).Objects == 0 }

// HasCached reports whether the cache has had the objects of this kind.
func (ns *Namespace) HasCached(kind schema.GroupKind) bool {
	return slices.ContainsFunc(ns.allStores(), func(s *namespaceStore) bool {
		return s.informer.kind.GVK.GroupKind() == kind && s.synced.Load()
	})
}

// MayWatch reports whether the kind has an informer, or none has been started yet.
func (ns *Namespace) MayWatch(kind schema.GroupKind) bool {
	stores := ns.allStores()
	return len(stores) == 0 || slices.ContainsFunc(stores, func(s *namespaceStore) bool { return s.informer.kind.GVK.GroupKind() == kind })
}

// Survey is what the cache shows of a namespace.
type Survey struct {
	Findings
	Objects int
	// Unfinished is a kind of which some object holds the namespace or waits for a finalizer, or else empty.
	Unfinished schema.GroupVersionKind
}

// Survey looks at every cached object.
func (ns *Namespace) Survey(all Holds) (result Survey) {
	for _, s := range ns.allStores() {
		s.survey(all, &result)
	}
	result.Sort()
	return result
}

func (s *namespaceStore) survey(all Holds, into *Survey) {
	gvk := s.informer.kind.GVK
	hold, isHold := all[gvk.GroupKind()]
	s.mu.RLock()
	defer s.mu.RUnlock()
	into.Objects += s.objects.len()
	for name, obj := range s.objects.all {
		if isHold {
			into.Add(hold, obj)
		}
		// A dormant namespace may wait for years, and needs no access until an object is deleted.
		drains := hold.Names(obj) && (s.dormancy == nil || !s.dormancy.released.Has(name) && !s.hidden.Has(name))
		if drains || into.Unfinished.Empty() && isFinalizing(obj) {
			into.Unfinished = gvk
		}
		into.Drains = into.Drains || drains
	}
}
