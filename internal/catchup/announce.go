package catchup

import (
	"errors"
	"maps"
	"reflect"
	"slices"
	"sync"

	"k8s.io/apimachinery/pkg/util/sets"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tenure-operator/tenure/internal/usercode"
)

// sourcePackage has the event handler with which source.Kind and source.Informer feed a controller.
const sourcePackage = "sigs.k8s.io/controller-runtime/pkg/internal/source"

// QueueID identifies a controller's queue. Zero is none.
type QueueID uintptr

// IDOf returns the identity of the queue that a controller gives its sources.
func IDOf[Queue any](queue Queue) QueueID { return idOf(reflect.ValueOf(queue)) }

func idOf(queue reflect.Value) QueueID {
	if queue.Kind() == reflect.Interface {
		queue = queue.Elem()
	}
	if queue.Kind() != reflect.Pointer {
		return 0
	}
	return QueueID(queue.Pointer())
}

// queueFedBy returns zero for a handler that is not a controller's. Nothing but its field ties a
// handler to its controller. Should that go, [Tracker.Feeds] is false and the caller falls back.
func queueFedBy(handler toolscache.ResourceEventHandler) QueueID {
	value := reflect.Indirect(reflect.ValueOf(handler))
	if value.Kind() != reflect.Struct || value.Type().PkgPath() != sourcePackage {
		return 0
	}
	return idOf(value.FieldByName("queue"))
}

// announcer knows the event handlers of controllers.
type announcer struct {
	mu        sync.Mutex
	followers sets.Set[*follower]
	inTerm    bool
}

// Follow returns the handler to register in place of handler, which is the same one unless it feeds
// a controller. objects returns those that a new handler would be told of. Call unfollow when the
// handler is removed or its informer stops. Follow calls neither handler nor objects.
func (t *Tracker) Follow(handler toolscache.ResourceEventHandler, objects func() []client.Object) (followed toolscache.ResourceEventHandler, unfollow func()) {
	queue := queueFedBy(handler)
	if queue == 0 {
		return handler, func() {}
	}
	f, a := &follower{next: handler, queue: queue, objects: objects}, &t.announcer
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.followers == nil {
		a.followers = sets.New[*follower]()
	}
	if a.followers.Insert(f); !a.inTerm {
		f.announced = sets.New[uint64]()
	}
	return f, func() {
		a.mu.Lock()
		defer a.mu.Unlock()
		a.followers.Delete(f)
	}
}

// Feeds reports whether the tracked cache sends events to the queue.
func (t *Tracker) Feeds(queue QueueID) bool {
	a := &t.announcer
	a.mu.Lock()
	defer a.mu.Unlock()
	return slices.ContainsFunc(a.followers.UnsortedList(), func(f *follower) bool { return f.queue == queue })
}

// Announce sends the controllers of these queues a Create event for each object that they have had
// none for, in its present version, since the last term. A new leader gets such an event for every
// object, and predicates may let it through where they drop an Update.
//
// Call it with termBegins just before a term. A call without, once a term is over, does most of that
// work early. It returns the panics of handlers.
func (t *Tracker) Announce(queues sets.Set[QueueID], termBegins bool) error {
	a := &t.announcer
	a.mu.Lock()
	a.inTerm = termBegins
	followers := slices.Collect(maps.Keys(a.followers))
	a.mu.Unlock()

	var errs []error
	for _, f := range followers {
		if queues.Has(f.queue) {
			errs = append(errs, f.announce())
		}
		if termBegins {
			f.forget()
		}
	}
	return errors.Join(errs...)
}

// follower passes an informer's events on to one handler of a controller.
type follower struct {
	next    toolscache.ResourceEventHandler
	queue   QueueID
	objects func() []client.Object

	// mu also keeps calls of next apart, as an informer promises. Only they and Announce wait for it.
	mu sync.Mutex
	// announced has the fingerprints of the objects that next has had a Create event for. It is nil
	// during a term.
	announced sets.Set[uint64]
}

func (f *follower) OnAdd(obj any, inInitialList bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if added, ok := obj.(client.Object); ok && f.announced != nil {
		f.announced.Insert(fingerprint(added))
	}
	f.next.OnAdd(obj, inInitialList)
}

func (f *follower) OnUpdate(old, obj any) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.outdateLocked(old)
	f.next.OnUpdate(old, obj)
}

func (f *follower) OnDelete(obj any) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.outdateLocked(obj)
	f.next.OnDelete(obj)
}

func (f *follower) outdateLocked(obj any) {
	if tombstone, ok := obj.(toolscache.DeletedFinalStateUnknown); ok {
		obj = tombstone.Obj
	}
	if old, ok := obj.(client.Object); ok && f.announced != nil {
		f.announced.Delete(fingerprint(old))
	}
}

func (f *follower) announce() (first error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	objects := f.objects()
	announced := make(sets.Set[uint64], len(objects))
	for _, obj := range objects {
		id := fingerprint(obj)
		if announced.Insert(id); f.announced.Has(id) {
			continue
		}
		if err := usercode.Call(func() error { f.next.OnAdd(obj, true); return nil }); first == nil {
			first = err
		}
	}
	f.announced = announced
	return first
}

func (f *follower) forget() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.announced = nil
}
