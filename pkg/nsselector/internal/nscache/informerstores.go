package nscache

import (
	"maps"
	"slices"

	"github.com/tenure-operator/tenure/internal/seam"
)

// includeLocked gives a namespace that has been opened its store.
func (i *Informer) includeLocked(ns *Namespace) {
	if always := i.always[ns.name]; always != nil {
		i.lendLocked(always)
	} else {
		i.openLocked(ns)
	}
}

// openLocked starts the store of one namespace, in the place of any that it has.
func (i *Informer) openLocked(ns *Namespace) {
	s := &namespaceStore{
		informer: i, namespace: ns, listeners: i.listeners, draining: ns.departure != seam.NotDeparted, isReplacement: ns.stores[i] != nil,
	}
	if ns.dormant.Load() {
		s.dormancy = &dormancy{inherited: ns.stillDormant}
	}
	s.source = i.kind.NewSource(ns.name, s)
	ns.stores[i] = s
	i.unsettled++
	i.storesMu.Lock()
	defer i.storesMu.Unlock()
	i.stores[ns.name], i.unsynced[ns.name] = s, s
	s.source.Start(ns.ctx)
}

func (i *Informer) closeLocked(ns *Namespace, why seam.Departure) {
	s := ns.stores[i]
	delete(ns.stores, i)
	if s.namespace != ns { // It was only lent.
		s.stopHiding()
		return
	}
	i.storesMu.Lock()
	delete(i.stores, ns.name)
	delete(i.unsynced, ns.name)
	i.storesMu.Unlock()
	s.close(why)
	s.leaveIndex()
	i.settleLocked(s)
}

// settle releases those who wait for s.
func (i *Informer) settle(s *namespaceStore) {
	i.cache.mu.Lock()
	defer i.cache.mu.Unlock()
	i.settleLocked(s)
}

func (i *Informer) settleLocked(s *namespaceStore) {
	if s.settled.close() {
		i.unsettled--
		i.checkSyncedLocked()
	}
}

// noteSynced spares Lists a look at a store that now has contents.
func (i *Informer) noteSynced(s *namespaceStore) {
	i.storesMu.Lock()
	defer i.storesMu.Unlock()
	if i.unsynced[s.namespace.name] == s {
		delete(i.unsynced, s.namespace.name)
		if len(i.unsynced) == 0 {
			i.unsynced = map[string]*namespaceStore{} // A map keeps the size that it had at the start.
		}
	}
}

func (i *Informer) storeOf(namespace string) *namespaceStore {
	i.storesMu.RLock()
	defer i.storesMu.RUnlock()
	return i.stores[namespace]
}

func (i *Informer) allStores() []*namespaceStore {
	i.storesMu.RLock()
	defer i.storesMu.RUnlock()
	return slices.AppendSeq(make([]*namespaceStore, 0, len(i.stores)), maps.Values(i.stores))
}
