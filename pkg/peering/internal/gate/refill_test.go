package gate

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	. "github.com/onsi/gomega"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/tenure-operator/tenure/internal/term"
)

// laggingQueue takes a moment to fill, and longer to get a request that it has handed out to the gate.
type laggingQueue struct{ requestQueue }

func (q laggingQueue) Add(req reconcile.Request) {
	time.Sleep(time.Millisecond)
	q.requestQueue.Add(req)
}

func (q laggingQueue) Get() (reconcile.Request, bool) {
	defer time.Sleep(time.Second)
	return q.requestQueue.Get()
}

func TestARequestThatWaitedThroughAPauseMergesWithTheRefill(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := NewWithT(t)
		w, begin := gateOnly(t)
		queue, reconciles := laggingQueue{newPlainQueue()}, map[string]int{}
		count := reconcile.Func(func(_ context.Context, req reconcile.Request) (reconcile.Result, error) {
			reconciles[req.Name]++
			return reconcile.Result{}, nil
		})
		g.Expect(w.Add(controllerWithBacklog(g, count, queue, 1, 2))).To(Succeed())
		life, endLife := context.WithCancel(t.Context())
		w.Start(life)
		first := begin()
		time.Sleep(time.Minute)

		first.Close(term.ErrPaused)
		addBacklog(queue, 2) // the worker parks with one, and the other stays in the queue
		time.Sleep(time.Minute)
		begin()
		time.Sleep(time.Minute)

		endLife()
		<-w.ReturnedAll()
		g.Expect(reconciles).To(Equal(map[string]int{"0": 2, "1": 2}), "one in each term")
	})
}
