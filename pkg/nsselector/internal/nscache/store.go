package nscache

import (
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tenure-operator/tenure/internal/seam"
	"github.com/tenure-operator/tenure/pkg/nsselector/internal/fanout"
)

// namespaceStore holds the objects of one kind in one namespace, and tells the informer's listeners of changes.
type namespaceStore struct {
	informer  *Informer
	namespace *Namespace
	source    Source
	// isReplacement is set if it took the place of a store that could not catch up.
	isReplacement bool

	synced  atomic.Bool           // it has had contents, which it serves from then on
	settled signal                // closed once it has synced, failed or closed
	filled  signal                // closed once it has synced or closed
	err     atomic.Pointer[error] // nil while it works
	// failedAfterSync is whether the store had synced when err came. An error stays until a watch is
	// open, so it can outlast the first list that works.
	failedAfterSync atomic.Bool

	// mu is never held while an adopter's code runs. Only the source changes objects, so it reads them without mu.
	mu        sync.RWMutex
	commits   uint64
	objects   objectMap
	indexes   []index // a prefix of the informer's
	listeners []*listener
	draining  bool
	hidden    sets.Set[string] // objects of a Hold kind that came during a drain, and raise no events
	dormancy  *dormancy        // nil unless the namespace is dormant
	closed    bool
	unindexed bool // it has left the informer's valueIndex
}

// change is one object's step from old to next, either of which may be nil.
type change struct {
	name                  string
	old, next             client.Object
	oldValues, nextValues [][]string
	// last is the final state of a deleted object, if the watch saw it go.
	last client.Object
}

// deletion is the event for an object that has gone, or that a namesake has replaced.
func (c change) deletion() event {
	if c.last != nil {
		return event{kind: deleted, object: c.last}
	}
	return event{kind: vanished, object: c.old}
}

func (s *namespaceStore) get(name string) client.Object {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.objects.get(name)
}

// Put implements listwatch.Sink.
func (s *namespaceStore) Put(obj client.Object) error {
	name := obj.GetName()
	obj, err := s.transform(obj)
	if err != nil {
		return err
	}
	return s.commit([]change{{name: name, old: s.objects.get(name), next: obj}})
}

// Remove implements listwatch.Sink.
func (s *namespaceStore) Remove(obj client.Object) error {
	name := obj.GetName()
	last, err := s.transform(obj) // The object goes even if that fails.
	return errors.Join(err, s.commit([]change{{name: name, old: s.objects.get(name), last: last}}))
}

// Replace implements listwatch.Sink.
func (s *namespaceStore) Replace(objects []client.Object, rewound bool) error {
	changes := make([]change, len(objects))
	listed := make(sets.Set[string], len(objects))
	for i, obj := range objects {
		name := obj.GetName()
		changes[i] = change{name: name, old: s.objects.get(name), next: obj}
		listed.Insert(name)
	}
	for name, old := range s.objects.all {
		if !listed.Has(name) {
			changes = append(changes, change{name: name, old: old})
		}
	}
	if !rewound {
		changes = slices.DeleteFunc(changes, change.isNone)
	}
	if err := s.commit(changes); err != nil {
		return err
	}
	s.informer.noteSynced(s)
	s.namespace.owner.OnHealthChanged()
	s.informer.settle(s)
	return nil
}

// isNone compares more than the versions, since etcd gives those out again after a restore.
func (c change) isNone() bool {
	return c.old != nil && c.next != nil && c.next.GetResourceVersion() != "" && c.old.GetResourceVersion() == c.next.GetResourceVersion() &&
		c.old.GetUID() == c.next.GetUID() && c.old.GetGeneration() == c.next.GetGeneration()
}

func (s *namespaceStore) failure() error { return ptr.Deref(s.err.Load(), nil) }

// Report implements listwatch.Sink.
func (s *namespaceStore) Report(err error) {
	var next *error
	if err != nil {
		next = new(fmt.Errorf("watching %s: %w", s.informer.kind.GVK.Kind, err))
		s.failedAfterSync.Store(s.synced.Load())
	}
	if s.err.Swap(next) == nil && err == nil {
		return
	}
	s.namespace.owner.OnHealthChanged()
	if err != nil {
		s.informer.cache.config.OnWatchError()
		s.informer.settle(s)
	}
}

func (s *namespaceStore) transform(obj client.Object) (client.Object, error) {
	if transform := s.informer.kind.Transform; transform != nil {
		return transform(obj)
	}
	return obj, nil
}

// commit applies the changes all at once. The first commit is the first list.
func (s *namespaceStore) commit(changes []change) error {
	err := s.tryCommit(changes)
	for errors.Is(err, errIndexAdded) {
		err = s.tryCommit(changes)
	}
	if err != nil {
		return err
	}
	s.informer.noteFinalizers(changes)
	isQuiet := func(c change) bool {
		return (c.old == nil || !awaitsOperator(c.old)) && (c.next == nil || !awaitsOperator(c.next))
	}
	if s.namespace.dormant.Load() && slices.ContainsFunc(changes, isQuiet) {
		s.namespace.changedQuietly.Store(true)
	}
	finalizing := slices.ContainsFunc(changes, func(c change) bool { return c.next != nil && isFinalizing(c.next) })
	s.namespace.owner.OnObjectsChanged(finalizing)
	return nil
}

var errIndexAdded = errors.New("a reader added an index while the index functions ran")

func (s *namespaceStore) tryCommit(changes []change) error {
	indexes := *s.informer.indexes.Load()
	s.buildIndexes(len(indexes))
	for i, c := range changes {
		changes[i].oldValues, changes[i].nextValues = valuesOf(indexes, c.old), valuesOf(indexes, c.next)
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.indexes) > len(indexes) {
		return errIndexAdded
	}
	if !s.closed {
		if !s.synced.Load() {
			if err := s.source.CheckList(); err != nil {
				return err
			}
		}
		s.commits++
		initial := !s.synced.Swap(true)
		s.filled.close()
		for _, c := range changes {
			s.storeLocked(c)
			s.announceLocked(c, initial)
			if s.dormancy != nil {
				s.announceDeletingLocked(c)
			}
		}
	}
	return nil
}

func (s *namespaceStore) storeLocked(c change) {
	for position, x := range s.indexes {
		var old, next []string
		if c.old != nil {
			old = c.oldValues[position]
		}
		if c.next != nil {
			next = c.nextValues[position]
		}
		x.remove(c.name, old)
		x.add(c.name, next)
		s.informer.byValue.add(s, position, next...)
		for _, value := range old {
			if x[value] == nil {
				s.informer.byValue.remove(s, position, value)
			}
		}
	}
	if c.next == nil {
		s.objects.delete(c.name)
	} else {
		s.objects.set(c.name, c.next)
	}
}

func (s *namespaceStore) announceLocked(c change, initial bool) {
	seen := c.old != nil && !s.hidden.Has(c.name)
	if seen && c.next != nil && c.old.GetUID() == c.next.GetUID() {
		if !s.isReleasedLocked(c) {
			s.sendLocked(event{kind: updated, old: c.old, object: c.next})
		}
		return
	}
	if seen {
		s.sendLocked(c.deletion())
	}
	if s.dormancy != nil {
		s.dormancy.released.Delete(c.name)
	}
	switch {
	case c.next == nil:
		s.hidden.Delete(c.name)
	case s.hidesLocked(c.next, initial):
		s.hidden = insert(s.hidden, c.name)
	default:
		s.hidden.Delete(c.name)
		s.sendLocked(event{kind: added, object: c.next, initial: initial})
	}
}

// hidesLocked reports whether listeners are not told of a new object. A draining namespace takes no new
// work, or it might never finish. There are two exceptions. A held object in the first list is old work.
// An object that is being deleted can gain no finalizer, and nobody else may be there to finish it.
func (s *namespaceStore) hidesLocked(obj client.Object, initial bool) bool {
	if !s.draining || isFinalizing(obj) {
		return false
	}
	hold, isHold := s.informer.cache.config.Holds.Current()[s.informer.kind.GVK.GroupKind()]
	_, held := hold.FinalizerOf(obj)
	isOldWork := held && initial && (s.dormancy == nil || !s.dormancy.inherited)
	return isHold && !isOldWork
}

// revealHeld announces the hidden objects that a new hold covers.
func (s *namespaceStore) revealHeld() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.revealLocked()
}

// stopHiding ends the drain of a store that outlives its namespace's selection.
func (s *namespaceStore) stopHiding() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.draining = false
	s.revealLocked()
}

func (s *namespaceStore) revealLocked() {
	for name := range s.hidden {
		if obj := s.objects.get(name); !s.hidesLocked(obj, true) {
			s.hidden.Delete(name)
			s.sendLocked(event{kind: added, object: obj})
		}
	}
}

func (s *namespaceStore) setDeparture(why seam.Departure) {
	s.mu.Lock()
	defer s.mu.Unlock()
	wasDraining := s.draining
	s.draining = why != seam.NotDeparted
	switch {
	case !s.draining:
		s.sendLocked(event{kind: reselected, namespace: s.namespace.name})
		s.revealLocked()
	case wasDraining:
		s.sendLocked(event{kind: departureChanged, namespace: s.namespace.name, why: why})
	default:
		s.sendLocked(event{kind: deselected, namespace: s.namespace.name, why: why})
	}
}

// close ends the events at once, without waiting for the source. The contents stay for reads under way.
func (s *namespaceStore) close(why seam.Departure) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.source.Stop(s.objects.len() == 0)
	if s.namespace.name != fanout.Rest {
		s.sendLocked(event{kind: dropped, namespace: s.namespace.name, why: why})
	}
	if s.dormancy != nil && len(s.dormancy.deleting) > 0 {
		s.sendToOthersLocked(event{kind: dropped, namespace: s.namespace.name})
	}
	s.closed, s.listeners = true, nil
	s.filled.close()
}

// sendLocked tells all listeners, but in a dormant namespace only the timers.
func (s *namespaceStore) sendLocked(e event) {
	s.sendToLocked(e, func(l *listener) bool { return s.dormancy == nil || isTimer(l) })
}

// sendToOthersLocked tells the listeners that are no timers.
func (s *namespaceStore) sendToOthersLocked(e event) {
	s.sendToLocked(e, func(l *listener) bool { return !isTimer(l) })
}

func (s *namespaceStore) sendToLocked(e event, wants func(*listener) bool) {
	for _, l := range s.listeners {
		if wants(l) {
			l.queue.Post(e)
		}
	}
}

// setListeners replaces the listeners. A newcomer, if there is one, first hears of every object.
func (s *namespaceStore) setListeners(listeners []*listener, newcomer *listener) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.listeners = listeners
	if newcomer != nil {
		s.eachSeenLocked(isTimer(newcomer), func(obj client.Object) { newcomer.queue.Post(event{kind: added, object: obj, initial: true}) })
	}
}

func (s *namespaceStore) resync(l *listener) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	if !s.closed {
		s.eachSeenLocked(isTimer(l), func(obj client.Object) { l.queue.Post(event{kind: updated, old: obj, object: obj}) })
	}
}

// seen returns the objects that a new controller would be told of.
func (s *namespaceStore) seen() []client.Object {
	s.mu.RLock()
	defer s.mu.RUnlock()
	objects := make([]client.Object, 0, s.objects.len())
	s.eachSeenLocked(false, func(obj client.Object) { objects = append(objects, obj) })
	return objects
}

func (s *namespaceStore) eachSeenLocked(byTimer bool, visit func(client.Object)) {
	for name, obj := range s.objects.all {
		if !s.hidden.Has(name) && (s.dormancy == nil || byTimer || s.dormancy.deleting.Has(name)) {
			visit(obj)
		}
	}
}
