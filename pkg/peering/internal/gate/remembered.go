package gate

import (
	"reflect"
	"slices"
	"sync"
	"sync/atomic"

	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/controller/priorityqueue"
	"sigs.k8s.io/controller-runtime/pkg/handler"

	"github.com/tenure-operator/tenure/internal/seam"
)

// maxRemembered bounds the requests that are kept for one controller. Those of deleted objects
// cannot be told from the rest, so past it the controller is no longer paused.
const maxRemembered = 100_000

// requestMemory is a [rememberedRequests], whatever its request type.
type requestMemory interface {
	// requeue adds the requests to the controller's queue, and forgets them.
	requeue(w *Workload, queue reflect.Value)
	// overflowed reports whether requeue would miss some.
	overflowed() bool
}

// rememberedRequests are those that a controller has had. They are repeated in the next term if it
// has a source that cannot announce its objects again, such as a channel or another cluster's cache.
type rememberedRequests[request comparable] struct {
	// needed is first asked in a reconcile, when all sources have started.
	needed func() bool
	full   atomic.Bool

	mu       sync.Mutex
	requests sets.Set[request]
}

func (r *rememberedRequests[request]) overflowed() bool { return r.full.Load() }

func (r *rememberedRequests[request]) add(req request) {
	if !r.needed() || r.full.Load() {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.requests.Insert(req).Len() > maxRemembered {
		r.requests = sets.New[request]()
		r.full.Store(true)
	}
}

func (r *rememberedRequests[request]) requeue(w *Workload, queue reflect.Value) {
	r.mu.Lock()
	requests := r.requests.UnsortedList()
	r.requests.Clear()
	r.mu.Unlock()
	enqueue(queue, slices.DeleteFunc(requests, func(req request) bool { return w.hasLeft(keyOfRequest(req).Namespace) }))
}

// hasLeft reports whether a namespace has left the cache. A restart would know of no request there.
func (w *Workload) hasLeft(namespace string) bool {
	reporter, ok := w.Cache.(seam.NamespaceReporter)
	return ok && reporter.ReportOn(namespace).Left
}

// enqueue adds the requests that a term begins with to a controller's queue.
func enqueue[request comparable](queue reflect.Value, requests []request) {
	switch queue := queue.Interface().(type) {
	case priorityqueue.PriorityQueue[request]:
		// As for an informer's first list, so that real changes go first.
		queue.AddWithOpts(priorityqueue.AddOpts{Priority: new(handler.LowPriority)}, requests...)
	case workqueue.TypedRateLimitingInterface[request]:
		for _, req := range requests {
			queue.Add(req)
		}
	}
}
