package testkit

import (
	"strconv"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/controller/priorityqueue"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
)

// StoppableQueue is controller-runtime's priority queue, with a ShutDown that cannot deadlock.
//
// In v0.24 the queue holds its locks while it hands an item to a waiting worker. If a shutdown makes that worker
// leave instead, the others block for ever in Done, and their manager never stops. This type can go once v0.25,
// which fixed that, is the oldest version.
// https://github.com/kubernetes-sigs/controller-runtime/blob/v0.24.0/pkg/controller/priorityqueue/priorityqueue.go#L400
type StoppableQueue struct {
	priorityqueue.PriorityQueue[reconcile.Request]
	stopping atomic.Bool
	waiting  atomic.Int32
}

// NewControllerQueue is for controller.Options.NewQueue.
func NewControllerQueue(name string, limiter workqueue.TypedRateLimiter[reconcile.Request]) workqueue.TypedRateLimitingInterface[reconcile.Request] {
	return NewStoppableQueue(name, func(o *priorityqueue.Opts[reconcile.Request]) { o.RateLimiter = limiter })
}

// NewStoppableQueue is priorityqueue.New.
func NewStoppableQueue(name string, opts ...priorityqueue.Opt[reconcile.Request]) *StoppableQueue {
	return &StoppableQueue{PriorityQueue: priorityqueue.New(name, opts...)}
}

// GetWithPriority hands out nothing once ShutDown has been called.
func (q *StoppableQueue) GetWithPriority() (req reconcile.Request, priority int, shutDown bool) {
	q.waiting.Add(1)
	defer q.waiting.Add(-1)
	if !q.stopping.Load() {
		req, priority, _ = q.PriorityQueue.GetWithPriority()
	}
	return req, priority, q.stopping.Load()
}

// Get is GetWithPriority.
func (q *StoppableQueue) Get() (req reconcile.Request, shutDown bool) {
	req, _, shutDown = q.GetWithPriority()
	return req, shutDown
}

// ShutDown first sends each waiting worker away with an item that it will not work on.
func (q *StoppableQueue) ShutDown() {
	q.stopping.Store(true)
	for i := 0; q.waiting.Load() > 0; i++ {
		q.Add(reconcile.Request{NamespacedName: types.NamespacedName{Name: strconv.Itoa(i)}})
		time.Sleep(100 * time.Microsecond)
	}
	q.PriorityQueue.ShutDown()
}
