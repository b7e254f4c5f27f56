package gate

import (
	"context"
	"fmt"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	. "github.com/onsi/gomega"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"github.com/tenure-operator/tenure/internal/shard"
	"github.com/tenure-operator/tenure/internal/term"
)

// slowQueue takes a while to shut down, and counts the workers that come for more meanwhile.
type slowQueue struct {
	requestQueue
	delay    time.Duration
	stopping atomic.Bool
	lateGets atomic.Int32
}

func (q *slowQueue) ShutDown() {
	time.Sleep(q.delay)
	q.requestQueue.ShutDown()
}

func (q *slowQueue) Get() (reconcile.Request, bool) {
	if q.stopping.Load() && !q.ShuttingDown() {
		q.lateGets.Add(1)
		return reconcile.Request{}, true // or the worker would spin for all of the delay
	}
	return q.requestQueue.Get()
}

func newPlainQueue() requestQueue {
	return workqueue.NewTypedRateLimitingQueue(workqueue.DefaultTypedControllerRateLimiter[reconcile.Request]())
}

func addBacklog(queue requestQueue, requests int) {
	for i := range requests {
		queue.Add(reconcile.Request{NamespacedName: types.NamespacedName{Namespace: "team", Name: fmt.Sprint(i)}})
	}
}

func controllerWithBacklog(g *WithT, r reconcile.Reconciler, queue requestQueue, workers, requests int) controller.Controller {
	c, err := controller.NewUnmanaged("busy", controller.Options{
		Reconciler: r, MaxConcurrentReconciles: workers, SkipNameValidation: new(true),
		NewQueue: func(string, workqueue.TypedRateLimiter[reconcile.Request]) requestQueue { return queue },
	})
	g.Expect(err).NotTo(HaveOccurred())
	g.Expect(c.Watch(source.Func(func(_ context.Context, queue requestQueue) error {
		addBacklog(queue, requests)
		return nil
	}))).To(Succeed())
	return c
}

const busyWorkers = 4

// busyController returns a controller that starts with a backlog.
func busyController(g *WithT, r reconcile.Reconciler, shutdownDelay time.Duration) (controller.Controller, *slowQueue) {
	queue := &slowQueue{delay: shutdownDelay, requestQueue: newPlainQueue()}
	return controllerWithBacklog(g, r, queue, busyWorkers, 100), queue
}

var reconcileUntilTheTermEnds = reconcile.Func(func(ctx context.Context, _ reconcile.Request) (reconcile.Result, error) {
	<-ctx.Done()
	return reconcile.Result{}, nil
})

// The priority queue of controller-runtime v0.24 blocks for ever if it shuts down while it hands out an item.
func TestAStoppingPeerLeavesAQueueIdleUntilItHasShutDown(t *testing.T) {
	for name, shards := range map[string]int{"with one holder": 0, "with shards": 1} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				g := NewWithT(t)
				w, _ := gateOnly(t)
				number := shard.Leader
				if shards > 0 {
					w.Shards, number = term.NewShards(shard.Layout{Count: shards, By: shard.ByNamespace}, w.Terms), 0
				}
				const delay = 200 * time.Millisecond
				c, queue := busyController(g, reconcileUntilTheTermEnds, delay)
				g.Expect(w.Add(c)).To(Succeed())
				life, endLife := context.WithCancel(t.Context())
				w.Start(life)
				current := w.Sequence(number).NewTerm(term.Config{Number: 1})
				w.BeginTerms(map[int]*term.Term{number: current})
				synctest.Wait()

				w.Quit(term.ErrShuttingDown)
				current.Abort(term.ErrShuttingDown)
				synctest.Wait()
				g.Expect(current.Drained()).To(BeClosed())
				backlog := queue.Len()

				queue.stopping.Store(true)
				ended := time.Now()
				endLife()
				<-w.ReturnedAll()
				took := time.Since(ended)
				time.Sleep(delay)
				g.Expect(backlog).To(BeNumerically(">", busyWorkers), "the workers went on through the backlog")
				g.Expect(queue.lateGets.Load()).To(BeZero())
				g.Expect(took).To(BeNumerically("~", delay, queueShutdownPoll))
			})
		})
	}
}

func TestAGateAloneGivesItsQueueAMomentToShutDown(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := NewWithT(t)
		w, _ := gateOnly(t)
		c, queue := busyController(g, Wrap[reconcile.Request](w, reconcileUntilTheTermEnds), time.Millisecond)
		ctx, cancel := context.WithCancel(t.Context())
		began := time.Now()
		time.AfterFunc(time.Minute, func() {
			queue.stopping.Store(true)
			cancel()
		})
		g.Expect(c.Start(ctx)).To(Succeed())
		took := time.Since(began) - time.Minute
		time.Sleep(queue.delay)
		g.Expect(queue.lateGets.Load()).To(BeZero())
		g.Expect(took).To(Equal(queueShutdownPoll), "however long the backlog is")
	})
}

func TestAQueueThatDoesNotShutDownHoldsNoWorkerForLong(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := NewWithT(t)
		w, begin := gateOnly(t)
		c, queue := busyController(g, reconcileUntilTheTermEnds, time.Hour)
		g.Expect(w.Add(c)).To(Succeed())
		life, endLife := context.WithCancel(t.Context())
		w.Start(life)
		current := begin()
		synctest.Wait()
		current.Abort(term.ErrShuttingDown)
		synctest.Wait()

		queue.stopping.Store(true)
		ended := time.Now()
		endLife()
		<-w.ReturnedAll()
		took := time.Since(ended)
		time.Sleep(queue.delay)
		g.Expect(took).To(Equal(maxQueueShutdownWait))
	})
}
