package nsselector

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tenure-operator/tenure/internal/seam"
	"github.com/tenure-operator/tenure/internal/usercode"
	"github.com/tenure-operator/tenure/pkg/nsselector/internal/listwatch"
)

// watch holds the objects of one kind in one namespace, and tells the informer's listeners of changes.
type watch struct {
	informer *informer
	member   *member
	feed     *listwatch.ListWatcher
	cancel   context.CancelCauseFunc
	// isReplacement is set if it took the place of a watch that could not catch up.
	isReplacement bool

	synced  atomic.Bool           // it has had contents, which it serves from then on
	settled chan struct{}         // closed once it has synced, failed or closed
	filled  chan struct{}         // closed once it has synced or closed
	err     atomic.Pointer[error] // written under Selector.mu; nil while it works

	// mu is never held while an adopter's code runs. Only the feed changes objects, so it reads them without mu.
	mu        sync.RWMutex
	commits   uint64
	objects   map[string]client.Object
	indexes   []index // a prefix of the informer's
	listeners []*listener
	draining  bool
	hidden    sets.Set[string] // objects of a Hold kind that came during a drain, and raise no events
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

func (w *watch) Put(obj client.Object) error {
	name := obj.GetName()
	obj, err := w.transform(obj)
	if err != nil {
		return err
	}
	return w.commit([]change{{name: name, old: w.objects[name], next: obj}})
}

func (w *watch) Remove(obj client.Object) error {
	name := obj.GetName()
	last, err := w.transform(obj) // The object goes even if that fails.
	return errors.Join(err, w.commit([]change{{name: name, old: w.objects[name], last: last}}))
}

func (w *watch) Replace(objects []client.Object, rewound bool) error {
	changes := make([]change, len(objects))
	listed := make(sets.Set[string], len(objects))
	for i, obj := range objects {
		name := obj.GetName()
		next, err := w.transform(obj)
		if err != nil {
			return err
		}
		changes[i] = change{name: name, old: w.objects[name], next: next}
		listed.Insert(name)
	}
	for name, old := range w.objects {
		if !listed.Has(name) {
			changes = append(changes, change{name: name, old: old})
		}
	}
	if !rewound {
		changes = slices.DeleteFunc(changes, change.isNone)
	}
	if err := w.commit(changes); err != nil {
		return err
	}
	w.informer.noteSynced(w)

	s := w.informer.selector
	s.mu.Lock()
	defer s.mu.Unlock()
	w.informer.settle(w)
	s.refresh(w.member)
	return nil
}

// isNone compares more than the versions, since etcd gives those out again after a restore.
func (c change) isNone() bool {
	return c.old != nil && c.next != nil && c.next.GetResourceVersion() != "" && c.old.GetResourceVersion() == c.next.GetResourceVersion() &&
		c.old.GetUID() == c.next.GetUID() && c.old.GetGeneration() == c.next.GetGeneration()
}

func (w *watch) failure() error { return ptr.Deref(w.err.Load(), nil) }

func (w *watch) Report(err error) {
	if err != nil {
		err = capture(fmt.Errorf("watching %s: %w", w.informer.gvk.Kind, err))
	}
	s := w.informer.selector
	s.mu.Lock()
	defer s.mu.Unlock()
	if err == nil && w.failure() == nil {
		return
	}
	w.err.Store(&err)
	if err != nil {
		s.metrics.failed(operationWatch)
		w.informer.settle(w)
	}
	s.refresh(w.member)
}

func (w *watch) transform(obj client.Object) (client.Object, error) {
	transform := w.informer.config.transform
	if transform == nil {
		return obj, nil
	}
	name := obj.GetName()
	result, err := usercode.Get(func() (any, error) { return transform(obj) })
	if err != nil {
		return nil, fmt.Errorf("transforming %q: %w", name, err)
	}
	transformed, ok := result.(client.Object)
	if !ok {
		return nil, fmt.Errorf("transforming %q gave a %T, which is not an object", name, result)
	}
	return transformed, nil
}

// commit applies the changes all at once. The first commit is the first list.
func (w *watch) commit(changes []change) error {
	err := w.tryCommit(changes)
	for errors.Is(err, errIndexAdded) {
		err = w.tryCommit(changes)
	}
	if err != nil {
		return err
	}
	finalizing := slices.ContainsFunc(changes, func(c change) bool { return c.next != nil && isFinalizing(c.next) })
	if s := w.informer.selector; w.member.tending.Load() {
		w.member.wake.send()
	} else if finalizing && s.blind.Load() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.startTending(w.member)
	}
	return nil
}

var errIndexAdded = errors.New("a reader added an index while the index functions ran")

func (w *watch) tryCommit(changes []change) error {
	indexes := *w.informer.indexes.Load()
	w.buildIndexes(len(indexes))
	for i, c := range changes {
		changes[i].oldValues, changes[i].nextValues = valuesOf(indexes, c.old), valuesOf(indexes, c.next)
	}

	w.mu.Lock()
	defer w.mu.Unlock()
	if len(w.indexes) > len(indexes) {
		return errIndexAdded
	}
	if err := w.feed.CheckList(); err != nil {
		return err
	}
	if !w.closed {
		w.commits++
		initial := !w.synced.Swap(true)
		if initial {
			close(w.filled)
		}
		for _, c := range changes {
			w.store(c)
			w.announce(c, initial)
		}
	}
	return nil
}

func (w *watch) store(c change) {
	for position, x := range w.indexes {
		var old, next []string
		if c.old != nil {
			old = c.oldValues[position]
		}
		if c.next != nil {
			next = c.nextValues[position]
		}
		x.remove(c.name, old)
		x.add(c.name, next)
		w.informer.byValue.add(w, position, next...)
		for _, value := range old {
			if x[value] == nil {
				w.informer.byValue.remove(w, position, value)
			}
		}
	}
	if c.next == nil {
		delete(w.objects, c.name)
	} else {
		w.objects[c.name] = c.next
	}
}

func (w *watch) announce(c change, initial bool) {
	seen := c.old != nil && !w.hidden.Has(c.name)
	if seen && c.next != nil && c.old.GetUID() == c.next.GetUID() {
		w.send(event{kind: updated, old: c.old, object: c.next})
		return
	}
	switch {
	case seen && c.last != nil:
		w.send(event{kind: deleted, object: c.last})
	case seen:
		w.send(event{kind: vanished, object: c.old})
	}
	switch {
	case c.next == nil:
		w.hidden.Delete(c.name)
	case w.hides(c.next, initial):
		if w.hidden == nil {
			w.hidden = sets.New[string]()
		}
		w.hidden.Insert(c.name)
	default:
		w.hidden.Delete(c.name)
		w.send(event{kind: added, object: c.next, initial: initial})
	}
}

// hides reports whether an object that listeners have not seen stays unseen. A draining namespace
// takes no new work, or it might never finish. But a held object is old work if it was there before
// the watch, and one that waits for a finalizer can gain no other and may have nobody else to finish it.
func (w *watch) hides(obj client.Object, initial bool) bool {
	if !w.draining || isFinalizing(obj) {
		return false
	}
	hold, isHold := (*w.informer.selector.holds.Load())[w.informer.gvk.GroupKind()]
	_, held := hold.finalizerOf(obj)
	return isHold && (!held || !initial)
}

// revealHeld announces the hidden objects that a new hold covers.
func (w *watch) revealHeld() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.reveal()
}

func (w *watch) reveal() {
	for name := range w.hidden {
		if obj := w.objects[name]; !w.hides(obj, true) {
			w.hidden.Delete(name)
			w.send(event{kind: added, object: obj})
		}
	}
}

func (w *watch) setDeparture(why seam.Departure) {
	w.mu.Lock()
	defer w.mu.Unlock()
	wasDraining := w.draining
	switch w.draining = why != seam.NotDeparted; {
	case !w.draining:
		w.send(event{kind: reselected, namespace: w.member.name})
		w.reveal()
	case wasDraining:
		w.send(event{kind: departureChanged, namespace: w.member.name, why: why})
	default:
		w.send(event{kind: deselected, namespace: w.member.name, why: why})
	}
}

// close ends the events at once, without waiting for the feed. The contents stay for reads under way.
func (w *watch) close(why seam.Departure) {
	w.cancel(errLeft)
	w.mu.Lock()
	defer w.mu.Unlock()
	w.send(event{kind: dropped, namespace: w.member.name, why: why})
	w.closed, w.listeners = true, nil
	if !w.synced.Load() {
		close(w.filled)
	}
}

func (w *watch) send(e event) {
	for _, l := range w.listeners {
		l.queue.Post(e)
	}
}

// setListeners replaces the listeners. A newcomer, if there is one, first hears of every object.
func (w *watch) setListeners(listeners []*listener, newcomer *listener) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.listeners = listeners; newcomer != nil {
		w.eachSeen(func(obj client.Object) { newcomer.queue.Post(event{kind: added, object: obj, initial: true}) })
	}
}

func (w *watch) resync(l *listener) {
	w.mu.RLock()
	defer w.mu.RUnlock()
	if !w.closed {
		w.eachSeen(func(obj client.Object) { l.queue.Post(event{kind: updated, old: obj, object: obj}) })
	}
}

// seen returns the objects that a new listener would be told of.
func (w *watch) seen() []client.Object {
	w.mu.RLock()
	defer w.mu.RUnlock()
	objects := make([]client.Object, 0, len(w.objects))
	w.eachSeen(func(obj client.Object) { objects = append(objects, obj) })
	return objects
}

func (w *watch) eachSeen(visit func(client.Object)) {
	for name, obj := range w.objects {
		if !w.hidden.Has(name) {
			visit(obj)
		}
	}
}
