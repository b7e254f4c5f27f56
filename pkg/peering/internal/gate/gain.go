package gate

import (
	"cmp"
	"slices"

	"k8s.io/apimachinery/pkg/types"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tenure-operator/tenure/internal/kinds"
	"github.com/tenure-operator/tenure/internal/usercode"
)

// announceKeys is for shards that a replica gains while it works on others. It sends a Create event
// for each object whose key matches to the handlers that request an object's own key.
//
// Other handlers have had every event all along, and may count them, so they get no second Create. The
// caller has to remember what they requested. If it could not, and the controller has only such
// handlers, they are told of every object after all.
//
// It returns a handler's first panic.
func (f *feed) announceKeys(matches func(types.NamespacedName) bool, requestsForgotten bool) (first error) {
	f.mu.Lock()
	followers := f.followers.UnsortedList()
	f.mu.Unlock()

	lastResort := requestsForgotten && !slices.ContainsFunc(followers, func(each *follower) bool { return each.enqueuesOwnKey })
	for _, each := range followers {
		if lastResort {
			first = cmp.Or(first, each.announceAgain(func(types.NamespacedName) bool { return true }))
		} else if each.enqueuesOwnKey {
			first = cmp.Or(first, each.announceAgain(matches))
		}
	}
	return first
}

// announceAgain holds the informer's events back meanwhile, or a Create could follow its object's Delete.
func (f *follower) announceAgain(matches func(types.NamespacedName) bool) (first error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if !f.inTermLocked() {
		return nil // the announcement of every object is still to come
	}
	for _, obj := range f.objects() {
		if matches(client.ObjectKeyFromObject(obj)) {
			first = cmp.Or(first, usercode.Call(func() error { f.next.OnAdd(obj, true); return nil }))
		}
	}
	return first
}

// keyObserver is told of the events for a handler like that of For.
type keyObserver interface {
	// sawObject is called once the handler has had a change of an object.
	sawObject(key types.NamespacedName, deleted bool)
	// announcing must call announce, which tells the handler of an object that has not changed.
	announcing(key types.NamespacedName, announce func())
}

// observedHandler reports the events of next.
type observedHandler struct {
	next     toolscache.ResourceEventHandler
	observer keyObserver
}

func (h observedHandler) OnAdd(obj any, inInitialList bool) {
	if object, ok := obj.(client.Object); ok && inInitialList {
		h.observer.announcing(client.ObjectKeyFromObject(object), func() { h.next.OnAdd(obj, true) })
		return
	}
	h.next.OnAdd(obj, inInitialList)
	h.report(obj, false)
}

func (h observedHandler) OnUpdate(old, obj any) {
	h.next.OnUpdate(old, obj)
	h.report(obj, false)
}

func (h observedHandler) OnDelete(deletion any) {
	h.next.OnDelete(deletion)
	last, _ := kinds.LastState[client.Object](deletion)
	h.report(last, true)
}

func (h observedHandler) report(obj any, deleted bool) {
	if obj, ok := obj.(client.Object); ok {
		h.observer.sawObject(client.ObjectKeyFromObject(obj), deleted)
	}
}
