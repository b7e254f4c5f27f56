package nscache

import (
	"context"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"

	"github.com/tenure-operator/tenure/internal/seam"
)

// A dormant namespace is served for deletions only, since its live objects may be another deployment's by now.
// To handlers it has been dropped, and has only the objects whose deletion awaits an operator. While there is
// none it is asleep, and every read fails. Otherwise reads work, because a clean-up needs them, except for the
// read with which a reconcile of a live object would begin.
//
// Timers are the exception among handlers. They take their finalizers off when a namespace leaves, so to them it drains.

// dormancy is the state of a store in a dormant namespace.
type dormancy struct {
	// deleting are the objects that all handlers know of.
	deleting sets.Set[string]
	// released have lost a timer's finalizer. If one gets it again, that is another deployment's doing.
	released sets.Set[string]
	// inherited is whether the store began in mode [StillDormant].
	inherited bool
}

// Mode is how a namespace is opened.
type Mode int

const (
	// Awake is served in full, or drains.
	Awake Mode = iota
	// Dormant has yet to lose the finalizers of timers.
	Dormant
	// StillDormant lost those in an earlier process, so any that it has are another deployment's.
	StillDormant
)

// SetDormant starts or ends dormancy. The namespace must have departed to start it, and be selected to end it.
func (ns *Namespace) SetDormant(dormant bool) {
	ns.cache.mu.Lock()
	defer ns.cache.mu.Unlock()
	if ns.dormant.Swap(dormant) == dormant {
		return
	}
	ns.stillDormant = false
	for _, s := range ns.stores {
		switch {
		case s.namespace != ns: // It is only lent.
		case dormant:
			s.beginDormancy()
		default:
			s.endDormancy()
		}
	}
}

// IsAsleep reports whether the namespace is dormant, with no object that is being deleted.
func (ns *Namespace) IsAsleep() bool {
	return ns.dormant.Load() && !slices.ContainsFunc(ns.allStores(), func(s *namespaceStore) bool {
		s.mu.RLock()
		defer s.mu.RUnlock()
		if s.dormancy != nil {
			return len(s.dormancy.deleting) > 0
		}
		for _, obj := range s.objects.all {
			if awaitsOperator(obj) {
				return true
			}
		}
		return false
	})
}

func (s *namespaceStore) beginDormancy() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.sendToOthersLocked(event{kind: dropped, namespace: s.namespace.name})
	s.dormancy = &dormancy{}
	for name, obj := range s.objects.all {
		s.announceDeletingLocked(change{name: name, next: obj})
	}
}

func (s *namespaceStore) endDormancy() {
	s.mu.Lock()
	defer s.mu.Unlock()
	ended := s.dormancy
	s.dormancy = nil
	if len(ended.deleting) > 0 {
		s.sendToOthersLocked(event{kind: dropped, namespace: s.namespace.name})
	}
	for name, obj := range s.objects.all {
		if ended.released.Has(name) {
			s.sendToLocked(event{kind: updated, old: obj, object: obj}, isTimer)
		}
		s.sendToOthersLocked(event{kind: added, object: obj, initial: true})
	}
}

// announceDeletingLocked tells the handlers that are no timers of a change, as a watch with a selector would.
func (s *namespaceStore) announceDeletingLocked(c change) {
	d := s.dormancy
	was, is := d.deleting.Has(c.name), c.next != nil && awaitsOperator(c.next)
	isSame := was && c.next != nil && c.old.GetUID() == c.next.GetUID()
	switch {
	case isSame && is:
		s.sendToOthersLocked(event{kind: updated, old: c.old, object: c.next})
		return
	case isSame:
		s.sendToOthersLocked(event{kind: deleted, object: c.next})
	case was:
		s.sendToOthersLocked(c.deletion())
	}
	d.deleting.Delete(c.name)
	if is {
		d.deleting = insert(d.deleting, c.name)
		s.sendToOthersLocked(event{kind: added, object: c.next})
	}
}

// isReleasedLocked reports whether timers are not told of an update. Two deployments would otherwise take
// the finalizer off and put it on for ever.
func (s *namespaceStore) isReleasedLocked(c change) bool {
	d := s.dormancy
	if d == nil || isFinalizing(c.next) {
		return false
	}
	if d.released.Has(c.name) {
		return true
	}
	hold := s.informer.cache.config.Holds.Current()[s.informer.kind.GVK.GroupKind()]
	_, wasHeld := hold.FinalizerOf(c.old)
	if _, isHeld := hold.FinalizerOf(c.next); wasHeld && !isHeld {
		d.released = insert(d.released, c.name)
	}
	return false
}

// RemindControllers announces again the objects that are being deleted, if some change has raised no event.
// A clean-up may wait for that change, as for a child to go. The caller bounds the rate.
func (ns *Namespace) RemindControllers() {
	if !ns.changedQuietly.Swap(false) {
		return
	}
	for _, s := range ns.allStores() {
		s.mu.RLock()
		if s.dormancy != nil {
			for name := range s.dormancy.deleting {
				s.sendToLocked(event{kind: added, object: s.objects.get(name)}, enqueuesOwnKey)
			}
		}
		s.mu.RUnlock()
	}
}

// admitRequest decides about a Get with which a reconcile in a dormant namespace may begin. obj may be nil.
func (i *Informer) admitRequest(ctx context.Context, obj client.Object) error {
	switch {
	case obj == nil, i.cache.cleansUpIn(ctx) == obj.GetNamespace():
		return nil
	case !awaitsOperator(obj):
		return NotSelected(i.kind.GVK.Kind, obj.GetNamespace())
	}
	i.cache.cleanUps.Add(controller.ReconcileIDFromContext(ctx), obj.GetNamespace())
	return nil
}

// cleansUpIn returns the dormant namespace whose object the caller finalizes, if there is one.
func (c *Cache) cleansUpIn(ctx context.Context) string {
	if id := controller.ReconcileIDFromContext(ctx); id != "" {
		if namespace, found := c.cleanUps.Get(id); found {
			return namespace.(string)
		}
	}
	return seam.CleanUpIn(ctx)
}

// NotSelected is the error of a read in a namespace that is not served.
func NotSelected(kind, namespace string) error {
	return fmt.Errorf("nsselector: reading %s in %q: %w", kind, namespace, ErrNotSelected)
}

func insert(set sets.Set[string], name string) sets.Set[string] {
	if set == nil {
		return sets.New(name)
	}
	return set.Insert(name)
}
