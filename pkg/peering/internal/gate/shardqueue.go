package gate

import (
	"time"

	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/util/workqueue"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/controller/priorityqueue"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
)

// requestQueue is what a controller's NewQueue returns.
type requestQueue = workqueue.TypedRateLimitingInterface[reconcile.Request]

// wrap returns a queue that passes to inner what f admits. It has priorities if inner has.
func (f *shardFilter) wrap(inner requestQueue) requestQueue {
	plain := plainQueue{requestQueue: inner, filter: f}
	if prioritized, ok := inner.(priorityqueue.PriorityQueue[reconcile.Request]); ok {
		f.mu.Lock()
		defer f.mu.Unlock()
		f.gained = sets.New[reconcile.Request]()
		return &priorityQueue{plainQueue: plain, inner: prioritized}
	}
	return &plain
}

type plainQueue struct {
	requestQueue
	filter *shardFilter
}

func (q *plainQueue) Add(req reconcile.Request) {
	if q.admit(req, priorityqueue.AddOpts{}) {
		q.requestQueue.Add(req)
	}
}

func (q *plainQueue) AddAfter(req reconcile.Request, after time.Duration) {
	if q.admit(req, priorityqueue.AddOpts{After: after}) {
		q.requestQueue.AddAfter(req, after)
	}
}

func (q *plainQueue) AddRateLimited(req reconcile.Request) {
	if q.admit(req, priorityqueue.AddOpts{RateLimited: true}) {
		q.requestQueue.AddRateLimited(req)
	}
}

func (q *plainQueue) admit(req reconcile.Request, opts priorityqueue.AddOpts) bool {
	admitted := q.filter.admit(req, opts.RateLimited || opts.After > 0)
	if !admitted && opts.RateLimited {
		q.Forget(req) // its failures would otherwise be counted for ever
	}
	return admitted
}

type priorityQueue struct {
	plainQueue
	inner priorityqueue.PriorityQueue[reconcile.Request]
}

func (q *priorityQueue) AddWithOpts(opts priorityqueue.AddOpts, requests ...reconcile.Request) {
	// A key keeps its priority from one RequeueAfter to the next, and a busy queue never reaches its lower ones.
	// So while gained keys wait, the replica's own line up with them, as they all would after a restart.
	if opts.After > 0 && ptr.Deref(opts.Priority, 0) == 0 && q.filter.gainedKeysWait() {
		opts.Priority = new(handler.LowPriority)
	}
	for _, req := range requests {
		if q.admit(req, opts) {
			q.inner.AddWithOpts(opts, req)
		}
	}
}

func (q *priorityQueue) GetWithPriority() (req reconcile.Request, priority int, shutdown bool) {
	req, priority, shutdown = q.inner.GetWithPriority()
	q.filter.hadTurn(req)
	return req, priority, shutdown
}
