package nscache

import (
	"github.com/tenure-operator/tenure/internal/seam"
	"github.com/tenure-operator/tenure/pkg/nsselector/internal/fanout"
)

// This file has the stores that no selected namespace accounts for.

// SetServesAll says whether every namespace is selected. Each kind's Stream then finds the namespaces
// that have objects, and a read of any other finds nothing. All kinds must have a Stream.
func (c *Cache) SetServesAll(all bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch rest := c.namespaces[fanout.Rest]; {
	case all && rest == nil:
		c.openLocked(c.newUnownedLocked(fanout.Rest))
	case !all && rest != nil:
		rest.closeLocked(seam.CacheStopped)
	}
}

func (c *Cache) newUnownedLocked(name string) *Namespace {
	ns := &Namespace{cache: c, name: name, ctx: c.ctx, stores: map[*Informer]*namespaceStore{}}
	ns.owner = relay{ns}
	return ns
}

// lendLocked makes the store of a namespace in Kind.Always a part of the selected one of that name, so
// that it counts for its health and its drain.
func (i *Informer) lendLocked(always *Namespace) {
	if selected := i.cache.namespaces[always.name]; selected != nil {
		selected.stores[i] = always.stores[i]
		selected.stores[i].setDeparture(selected.departure)
	}
}

// relay is the Owner of a Namespace that the cache has opened itself. It passes each call on to the
// owner of the selected namespace of the same name, if there is one.
type relay struct{ namespace *Namespace }

func (r relay) target() Owner {
	c := r.namespace.cache
	c.mu.Lock()
	defer c.mu.Unlock()
	if selected := c.namespaces[r.namespace.name]; selected != nil && selected.name != fanout.Rest {
		return selected.owner
	}
	return nil
}

func (r relay) OnHealthChanged() {
	if owner := r.target(); owner != nil {
		owner.OnHealthChanged()
	} else if err := r.namespace.Health().Failure; err != nil {
		r.namespace.cache.config.Group.Log.Error(err, "Cannot watch a kind", "namespace", r.namespace.name)
	}
}

func (r relay) OnObjectsChanged(finalizing bool) {
	if owner := r.target(); owner != nil {
		owner.OnObjectsChanged(finalizing)
	}
}

func (r relay) OnDiscarding() {
	if owner := r.target(); owner != nil {
		owner.OnDiscarding()
	}
}
