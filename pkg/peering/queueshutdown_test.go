package peering

import (
	"context"
	"fmt"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/go-logr/logr"
	. "github.com/onsi/gomega"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/events"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	ctrlsource "sigs.k8s.io/controller-runtime/pkg/source"

	"github.com/tenure-operator/tenure/internal/catchup"
	"github.com/tenure-operator/tenure/internal/shard"
	"github.com/tenure-operator/tenure/internal/term"
)

type requestQueue = workqueue.TypedRateLimitingInterface[reconcile.Request]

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
	g.Expect(c.Watch(ctrlsource.Func(func(_ context.Context, queue requestQueue) error {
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
				p, _ := gateOnly(t)
				number := shard.Leader
				if p.opts.Shards = shards; shards > 0 {
					p.shards, p.tracker, number = term.NewShards(p.opts.layout(), p.terms), &catchup.Tracker{}, 0
				}
				const delay = 200 * time.Millisecond
				c, queue := busyController(g, reconcileUntilTheTermEnds, delay)
				g.Expect(p.Add(c)).To(Succeed())
				life, endLife := context.WithCancel(t.Context())
				p.startWorkload(life)
				current := p.sequence(number).NewTerm(term.Config{Number: 1})
				p.beginTerms(termsByShard{number: current})
				synctest.Wait()

				p.quit(ErrShuttingDown)
				current.Abort(ErrShuttingDown)
				synctest.Wait()
				g.Expect(current.Drained()).To(BeClosed())
				backlog := queue.Len()

				queue.stopping.Store(true)
				ended := time.Now()
				endLife()
				<-p.workload.returnedAll()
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
		p, _ := gateOnly(t)
		c, queue := busyController(g, p.Gate(reconcileUntilTheTermEnds), time.Millisecond)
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
		p, begin := gateOnly(t)
		c, queue := busyController(g, reconcileUntilTheTermEnds, time.Hour)
		g.Expect(p.Add(c)).To(Succeed())
		life, endLife := context.WithCancel(t.Context())
		p.startWorkload(life)
		current := begin()
		synctest.Wait()
		current.Abort(ErrShuttingDown)
		synctest.Wait()

		queue.stopping.Store(true)
		ended := time.Now()
		endLife()
		<-p.workload.returnedAll()
		took := time.Since(ended)
		time.Sleep(queue.delay)
		g.Expect(took).To(Equal(maxQueueShutdownWait))
	})
}

// slowlyDoneQueue keeps a worker for a moment on its way back from a reconcile.
type slowlyDoneQueue struct {
	requestQueue
	returning, returningAtShutdown atomic.Int32
}

func (q *slowlyDoneQueue) Done(req reconcile.Request) {
	q.returning.Add(1)
	defer q.returning.Add(-1)
	time.Sleep(time.Millisecond)
	q.requestQueue.Done(req)
}

func (q *slowlyDoneQueue) ShutDown() {
	time.Sleep(time.Microsecond) // a worker that is on its way has reached Done by then
	q.returningAtShutdown.Add(q.returning.Load())
	q.requestQueue.ShutDown()
}

func TestAStandalonePeerLetsItsLastWorkerParkBeforeTheQueueShutsDown(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := NewWithT(t)
		p, _ := gateOnly(t)
		p.opts.Standalone, p.opts.ShutdownTimeout, p.done = true, -1, make(chan struct{})
		var err error
		p.reporter, err = newReporter(p.opts, logr.Discard(), &events.FakeRecorder{})
		g.Expect(err).NotTo(HaveOccurred())
		queue := &slowlyDoneQueue{requestQueue: newPlainQueue()}
		g.Expect(p.Add(controllerWithBacklog(g, reconcileUntilTheTermEnds, queue, busyWorkers, 100))).To(Succeed())

		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		g.Expect(p.Start(ctx)).To(Succeed())
		g.Expect(queue.ShuttingDown()).To(BeTrue())
		g.Expect(queue.returningAtShutdown.Load()).To(BeZero())
	})
}
