package peering

import (
	"context"
	"sync"
	"sync/atomic"

	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/controller/priorityqueue"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/tenure-operator/tenure/internal/catchup"
)

// maxRemembered bounds the requests that are kept for one controller. Those of deleted objects
// cannot be told from the rest, so past it the controller is no longer paused.
const maxRemembered = 100_000

// gatedQueue is the queue of a gated controller, whatever its request type.
type gatedQueue interface {
	// id is zero until the controller has started its sources.
	id() catchup.QueueID
	// requeue adds the requests that were remembered.
	requeue()
	// overflowed reports whether requeue would miss some.
	overflowed() bool
}

// controllerQueue has every object of a controller reconciled again in a later term. The tracker
// does that for a controller that the manager's cache feeds. For any other, it remembers the requests.
type controllerQueue[request comparable] struct {
	tracker *catchup.Tracker
	queue   atomic.Pointer[workqueue.TypedRateLimitingInterface[request]]
	// mustRemember is first asked in a reconcile, when all sources have started.
	mustRemember func() bool
	full         atomic.Bool

	mu       sync.Mutex
	requests sets.Set[request]
}

// attach returns a gate like g that belongs to one controller, and that controller's queue.
func (g *gate[request]) attach(r manager.Runnable) (anyGate, gatedQueue, error) {
	p := g.peer
	q := &controllerQueue[request]{tracker: p.tracker, requests: sets.New[request]()}
	q.mustRemember = sync.OnceValue(func() bool {
		return !p.opts.Standalone && p.opts.OnTermEnd != TermEndExit && (q.tracker == nil || !q.tracker.Feeds(q.id()))
	})
	var err error
	if c, ok := r.(controller.TypedController[request]); ok && !p.opts.Standalone {
		err = c.Watch(q)
	}
	return &gate[request]{peer: p, next: g.next, queue: q}, q, err
}

// Start makes q a source, since that is how a controller hands out its queue.
func (q *controllerQueue[request]) Start(_ context.Context, queue workqueue.TypedRateLimitingInterface[request]) error {
	q.queue.Store(&queue)
	return nil
}

func (*controllerQueue[request]) String() string { return "peering: start of a term" }

func (q *controllerQueue[request]) id() catchup.QueueID {
	if queue := q.queue.Load(); queue != nil {
		return catchup.IDOf(*queue)
	}
	return 0
}

func (q *controllerQueue[request]) overflowed() bool { return q.full.Load() }

// remember does nothing if q is nil.
func (q *controllerQueue[request]) remember(req request) {
	if q == nil || !q.mustRemember() || q.full.Load() {
		return
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.requests.Insert(req).Len() > maxRemembered {
		q.requests = sets.New[request]()
		q.full.Store(true)
	}
}

func (q *controllerQueue[request]) requeue() {
	q.mu.Lock()
	requests := q.requests.UnsortedList()
	q.requests.Clear()
	q.mu.Unlock()

	queue := q.queue.Load()
	if queue == nil {
		return
	}
	if byPriority, ok := (*queue).(priorityqueue.PriorityQueue[request]); ok {
		// As for an informer's first list, so that real changes go first.
		byPriority.AddWithOpts(priorityqueue.AddOpts{Priority: new(handler.LowPriority)}, requests...)
		return
	}
	for _, req := range requests {
		(*queue).Add(req)
	}
}
