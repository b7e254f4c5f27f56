package gate

import (
	"cmp"
	"runtime"
	"sync"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tenure-operator/tenure/internal/channels"
	"github.com/tenure-operator/tenure/internal/kinds"
	"github.com/tenure-operator/tenure/internal/usercode"
)

// headStart is how many objects a handler that only enqueues is told of before workers may start.
// Up to that, the queue merges all of a term's first requests for one object.
const headStart = 256

// follower stands between one informer and one event handler of a controller.
type follower struct {
	// handler is the controller's, and next is that or an observedHandler around it.
	handler, next                toolscache.ResourceEventHandler
	enqueuesOwnKey, onlyEnqueues bool
	objects                      func() []client.Object

	// mu also keeps calls of next apart, as an informer promises. Only events and announce wait for it.
	mu       sync.Mutex
	termOver termEnd
	// held has one entry for each object that has changed since that term.
	held map[types.NamespacedName]heldChange
	// announced has the objects of the last announcement, until an event shows that the informer has
	// sent all that came before it. A store is a little ahead of its events.
	announced sets.Set[client.Object]
}

// heldChange is what became of an object during a pause.
type heldChange struct {
	// known is the object as the handler last saw it, or nil if it is new. latest is as it is now.
	known, latest client.Object
	// deletion is the argument for OnDelete, if the known object has been deleted.
	deletion any
}

func (f *follower) inTermLocked() bool { return f.termOver.isPending() }

func (f *follower) OnAdd(obj any, inInitialList bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if !f.inTermLocked() {
		f.holdLocked(nil, obj)
	} else if !f.wasAnnouncedLocked(obj) {
		f.next.OnAdd(obj, inInitialList)
	}
}

func (f *follower) OnUpdate(old, obj any) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if !f.inTermLocked() {
		f.holdLocked(old, obj)
	} else if isResync := old == obj; isResync || !f.wasAnnouncedLocked(obj) {
		f.next.OnUpdate(old, obj)
	}
}

func (f *follower) OnDelete(deletion any) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.inTermLocked() {
		f.announced = nil
		f.next.OnDelete(deletion)
		return
	}
	last, _ := kinds.LastState[client.Object](deletion)
	key, ok := f.holdLocked(last, last)
	switch change := f.held[key]; {
	case !ok:
	case change.known == nil:
		delete(f.held, key) // it came and went, so a long pause costs no memory
	case change.deletion == nil:
		change.deletion = deletion
		f.held[key] = change
	}
}

// holdLocked notes a change. Before the first term there is nothing to note: the handler knows no object.
func (f *follower) holdLocked(old, obj any) (key types.NamespacedName, ok bool) {
	latest, ok := obj.(client.Object)
	if !ok || f.termOver == nil {
		return key, false
	}
	f.announced = nil
	if f.held == nil {
		f.held = map[types.NamespacedName]heldChange{}
	}
	key = client.ObjectKeyFromObject(latest)
	change, seen := f.held[key]
	if !seen {
		change.known, _ = old.(client.Object)
	}
	change.latest = latest
	f.held[key] = change
	return key, true
}

func (f *follower) wasAnnouncedLocked(obj any) bool {
	if object, ok := obj.(client.Object); ok && f.announced.Has(object) {
		f.announced.Delete(object)
		return true
	}
	f.announced = nil
	return false
}

// announce begins a term, and stops early if that ends. It calls mayReconcile if the workers need
// not wait for the rest. It returns the handler's first panic.
func (f *follower) announce(termOver <-chan struct{}, mayReconcile func()) (first error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if channels.IsClosed(termOver) {
		return nil // a later term may have announced already
	}
	f.termOver = termOver
	deliver := func(event func()) {
		first = cmp.Or(first, usercode.Call(func() error { event(); return nil }))
	}

	for key, change := range f.held {
		if !f.inTermLocked() {
			return first
		}
		delete(f.held, key)
		if change.deletion != nil {
			deliver(func() { f.next.OnDelete(change.deletion) })
		} else if change.known != nil && !f.onlyEnqueues {
			deliver(func() { f.next.OnUpdate(change.known, change.latest) })
		}
	}
	f.held = nil

	objects := f.objects()
	for i, obj := range objects {
		if !f.inTermLocked() {
			return first
		}
		if f.onlyEnqueues && i > 0 && i%headStart == 0 {
			mayReconcile()
			runtime.Gosched() // with few cores, the workers would otherwise wait for this loop after all
		}
		deliver(func() { f.next.OnAdd(obj, true) })
	}
	f.announced = sets.New(objects...)
	return first
}
