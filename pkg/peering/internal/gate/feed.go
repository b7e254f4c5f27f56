package gate

import (
	"errors"
	"reflect"
	"sync"

	"k8s.io/apimachinery/pkg/util/sets"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tenure-operator/tenure/internal/channels"
	"github.com/tenure-operator/tenure/internal/seam"
	"github.com/tenure-operator/tenure/internal/unexported"
)

// feedSet has the feed of each controller of one manager. The zero value is ready.
type feedSet struct {
	byQueue sync.Map // from queueID to *feed
}

// feed is the events that the tracked cache has for one leader-only controller. A stock controller's
// predicates and handlers run only while it leads, and begin with a Create event for every object.
// A feed does the same for a controller whose sources stay started: it holds events back outside a
// term, and announces every object when one begins.
type feed struct {
	all *feedSet
	// keyObserver, if any, must be set before bind.
	keyObserver keyObserver

	mu        sync.Mutex
	followers sets.Set[*follower]
	termOver  termEnd
}

// termEnd closes when the latest term is over. It is nil before the first term.
type termEnd <-chan struct{}

func (e termEnd) isPending() bool { return e != nil && !channels.IsClosed(e) }

// newFeed returns a feed that has no effect until [feed.bind].
func (all *feedSet) newFeed() *feed { return &feed{all: all, followers: sets.New[*follower]()} }

// bind ties the feed to the controller's queue. Call it before the controller starts its sources.
func (f *feed) bind(queue reflect.Value) {
	if id := idOf(queue); id != 0 {
		f.all.byQueue.Store(id, f)
	}
}

// follow is a catchup.FollowFunc. It leaves a handler alone unless that belongs to a feed.
func (all *feedSet) follow(handler toolscache.ResourceEventHandler, objects func() []client.Object) (followed toolscache.ResourceEventHandler, unfollow func()) {
	inner := handler
	if wrapper, ok := handler.(seam.HandlerWrapper); ok {
		inner = wrapper.Unwrap()
	}
	found, ok := all.byQueue.Load(queueFedBy(inner))
	if !ok {
		return handler, func() {}
	}
	f := found.(*feed)
	f.mu.Lock()
	defer f.mu.Unlock()
	added := &follower{
		handler: inner, next: handler, objects: objects, termOver: f.termOver,
		enqueuesOwnKey: unexported.EnqueuesOwnKey(inner), onlyEnqueues: onlyEnqueues(inner),
	}
	if added.enqueuesOwnKey && f.keyObserver != nil {
		added.next = observedHandler{next: handler, observer: f.keyObserver}
	}
	f.followers.Insert(added)
	return added, func() {
		f.mu.Lock()
		defer f.mu.Unlock()
		f.followers.Delete(added)
	}
}

// sources counts the controller's sources that read from the tracked cache.
func (f *feed) sources() int {
	f.mu.Lock()
	defer f.mu.Unlock()
	handlers := sets.New[toolscache.ResourceEventHandler]() // one source may add its handler to many informers
	for each := range f.followers {
		handlers.Insert(each.handler)
	}
	return handlers.Len()
}

// announcement is the start of one term for a feed.
type announcement struct {
	followers []*follower
	termOver  <-chan struct{}
}

// beginTerm lets the events of handlers that are added from now on through, until termOver closes.
// Those of the others follow the announcement. It does not block.
func (f *feed) beginTerm(termOver <-chan struct{}) announcement {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.termOver = termOver
	return announcement{followers: f.followers.UnsortedList(), termOver: termOver}
}

// deliver sends each handler the updates and deletions that were held back, and then a Create event
// for every object. It returns the handlers' panics.
//
// It calls mayReconcile once. A stock controller starts its workers only after its handlers have seen
// every object, since they may be building state that a reconcile needs. A handler that only enqueues
// builds none, so if it is the only one and has many objects, mayReconcile does not wait for it.
func (a announcement) deliver(mayReconcile func()) error {
	var awaited, running sync.WaitGroup
	errs := make([]error, len(a.followers))
	for i, each := range a.followers {
		awaited.Add(1)
		running.Go(func() {
			done := sync.OnceFunc(awaited.Done)
			defer done()
			headStart := done
			if len(a.followers) > 1 {
				headStart = func() {} // their requests for one key must merge
			}
			errs[i] = each.announce(a.termOver, headStart)
		})
	}
	awaited.Wait()
	mayReconcile()
	running.Wait()
	return errors.Join(errs...)
}
