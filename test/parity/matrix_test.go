package parity

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync/atomic"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/workqueue"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"github.com/tenure-operator/tenure/internal/testing/testapi"
	"github.com/tenure-operator/tenure/pkg/peering"
	"github.com/tenure-operator/tenure/test/naive"
)

type ending string

const (
	stopped ending = "a stop"
	crashed ending = "a crash"
	// preempted has no counterpart on the stock manager.
	preempted ending = "a pre-emption"
)

// The matrix sets no option of Tenure's but an identity and, to pre-empt, a priority.
var _ = Describe("With no option set, a successor repeats and loses nothing", func() {
	for _, name := range slices.Sorted(maps.Keys(wirings)) {
		for _, end := range []ending{stopped, crashed, preempted} {
			w := wirings[name]
			sides := slices.DeleteFunc(slices.Clone(everySide), func(each side) bool {
				return each == stock && (end == preempted || w.byNew) || each == withSelector && w.needsStockCache
			})
			It(fmt.Sprintf("with %s, after %s", name, end), on(sides, func(ctx SpecContext, s *scene) {
				s.wiring = w
				s.succeed(ctx, end)
			}))
		}
	}
})

// succeed has a do some of everything while b's watches are behind, and then has b take over.
func (s *scene) succeed(ctx context.Context, end ending) {
	mail := &broker{messages: make(chan string, 100), enabled: s.wiring.consumes}
	ready := make(readiness)
	a := s.startLeader(ctx, replicaOptions{setUp: mail.subscribe})
	s.createParents(ctx, 1)
	s.awaitFinished(ctx)
	next := replicaOptions{setUp: mail.subscribe}
	if end == preempted {
		next.priority, next.unready = 1, true
		next.setUp = func(r *replica) {
			mail.subscribe(r)
			Expect(r.Add(ready)).To(Succeed())
		}
	}
	b := s.start("b", next)
	if !s.wiring.startsCold {
		s.awaitCache(ctx, b)
	}

	// A filter drops this parent, so that its store never matches a list.
	if s.wiring.filters {
		Expect(admin.Create(ctx, &testapi.Widget{ObjectMeta: metav1.ObjectMeta{Namespace: s.namespace, Name: "hidden"}})).To(Succeed())
	}
	mail.deliver(20)
	handOver, lateChildren := s.holdEvents(ctx, b, parents), b.proxy.Lag(children, time.Hour)
	a.proxy.Lag(children, time.Hour) // so that a knows of its new children only from its own writes
	order := s.createParents(ctx, 4)[0]
	s.awaitFirstWrites(ctx, a)
	Expect(admin.Delete(ctx, order)).To(Succeed())
	awaitGone(ctx, order)

	handOver(func() {
		holder := must(s.holder(ctx))
		switch end {
		case crashed:
			s.crash(ctx, a)
			return
		case stopped:
			a.stop()
		case preempted:
			close(ready)
			Eventually(a.exited).Should(BeClosed())
			Expect(a.err).To(MatchError(peering.ErrLeaseLost))
		}
		if s.wiring.afterStart > 0 {
			Expect(s.holder(ctx)).To(Equal(holder), "the lock was released while main still worked")
			Expect(b.reported()).To(BeEmpty())
			s.shortenLease(ctx)
		}
	})
	time.Sleep(lag) // b has heard of the parents, and not of their children
	lateChildren.Heal()
	s.expectNoHarm(ctx, b)
	Expect(b.parentsOf(naive.Reconciling)).NotTo(ContainElement(order.UID), "b carried out an order that was done and gone")
	mail.deliver(20)
}

// readiness keeps a replica from outranking others until it is closed.
type readiness chan struct{}

func (readiness) Start(context.Context) error { return nil }

func (r readiness) Warmup(ctx context.Context) error {
	select {
	case <-r:
	case <-ctx.Done():
	}
	return nil
}

// broker gives each message to one consumer, once.
type broker struct {
	enabled  bool
	messages chan string
	sent     int
	handled  atomic.Int32
}

func (b *broker) subscribe(r *replica) {
	if !b.enabled {
		return
	}
	consume := source.Func(func(ctx context.Context, queue workqueue.TypedRateLimitingInterface[ctrl.Request]) error {
		go func() {
			for {
				select {
				case message := <-b.messages:
					queue.Add(ctrl.Request{NamespacedName: types.NamespacedName{Name: message}})
				case <-ctx.Done():
					return
				}
			}
		}()
		return nil
	})
	Expect(ctrl.NewControllerManagedBy(r.Manager).Named("consumer").WatchesRawSource(consume).
		Complete(reconcile.Func(func(context.Context, ctrl.Request) (ctrl.Result, error) {
			b.handled.Add(1)
			return ctrl.Result{}, nil
		}))).To(Succeed())
}

func (b *broker) deliver(count int) {
	GinkgoHelper()
	if !b.enabled {
		return
	}
	for range count {
		b.sent++
		b.messages <- fmt.Sprint("message-", b.sent)
		time.Sleep(time.Millisecond) // so that every consumer is waiting again
	}
	Eventually(b.handled.Load).Should(BeEquivalentTo(b.sent), "messages were lost")
}
