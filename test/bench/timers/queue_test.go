package timers

import (
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/controller/priorityqueue"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
)

// stoppableQueue is controller-runtime's priority queue, with a ShutDown that cannot deadlock.
//
// In v0.24 the queue holds its locks while it hands an item to a waiting worker. If a shutdown makes that worker
// leave instead, the others block for ever in Done, and their manager never stops. This type can go once v0.25,
// which fixed that, is the oldest version.
// https://github.com/kubernetes-sigs/controller-runtime/blob/v0.24.0/pkg/controller/priorityqueue/priorityqueue.go#L400
type stoppableQueue struct {
	priorityqueue.PriorityQueue[reconcile.Request]
	stopping atomic.Bool
	waiting  atomic.Int32
}

// newPeerQueue is for controller.Options.NewQueue.
func newPeerQueue(name string, limiter workqueue.TypedRateLimiter[reconcile.Request]) workqueue.TypedRateLimitingInterface[reconcile.Request] {
	return newStoppableQueue(name, func(o *priorityqueue.Opts[reconcile.Request]) { o.RateLimiter = limiter })
}

func newStoppableQueue(name string, opts ...priorityqueue.Opt[reconcile.Request]) *stoppableQueue {
	return &stoppableQueue{PriorityQueue: priorityqueue.New(name, opts...)}
}

func (q *stoppableQueue) GetWithPriority() (req reconcile.Request, priority int, shutDown bool) {
	q.waiting.Add(1)
	defer q.waiting.Add(-1)
	if !q.stopping.Load() {
		req, priority, _ = q.PriorityQueue.GetWithPriority()
	}
	return req, priority, q.stopping.Load()
}

func (q *stoppableQueue) Get() (req reconcile.Request, shutDown bool) {
	req, _, shutDown = q.GetWithPriority()
	return req, shutDown
}

// ShutDown first sends each waiting worker away with an item that it will not work on.
func (q *stoppableQueue) ShutDown() {
	q.stopping.Store(true)
	for i := 0; q.waiting.Load() > 0; i++ {
		q.Add(reconcile.Request{NamespacedName: types.NamespacedName{Name: nameOf(i)}})
		time.Sleep(100 * time.Microsecond)
	}
	q.PriorityQueue.ShutDown()
}

func TestThePeersQueueStopsWhileItsWorkersAreBusy(t *testing.T) {
	for round := range 100 {
		queue := newStoppableQueue("")
		var workers sync.WaitGroup
		for i := range 16 {
			queue.Add(reconcile.Request{NamespacedName: types.NamespacedName{Namespace: "default", Name: nameOf(i)}})
			workers.Go(func() {
				for req, shutDown := queue.Get(); !shutDown; req, shutDown = queue.Get() {
					queue.Add(req)
					queue.Done(req)
				}
			})
		}
		time.Sleep(time.Millisecond)

		stopped := make(chan struct{})
		go func() {
			queue.ShutDown()
			workers.Wait()
			close(stopped)
		}()
		select {
		case <-stopped:
		case <-time.After(10 * time.Second):
			t.Fatalf("the workers did not stop in round %d", round)
		}
	}
}
