package parity

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/rest"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/tenure-operator/tenure/internal/testing/testapi"
	"github.com/tenure-operator/tenure/internal/testing/testkit"
	"github.com/tenure-operator/tenure/pkg/tenuretest"
	"github.com/tenure-operator/tenure/pkg/timers"
)

// periodic is a controller with one worker that reconciles each object now and then, unless its name begins with "quiet".
type periodic struct {
	namespace string
	config    *rest.Config
	// work is how long a reconcile takes.
	work time.Duration

	mu         sync.Mutex
	reconciled []string
}

func (p *periodic) order() []string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.Clone(p.reconciled)
}

func (p *periodic) create(ctx context.Context, prefix string, count int) {
	for i := range count {
		Expect(admin.Create(ctx, &testapi.Widget{ObjectMeta: metav1.ObjectMeta{Namespace: p.namespace, Name: fmt.Sprint(prefix, i)}})).To(Succeed())
	}
}

func isPeriodic(name string) bool { return !strings.HasPrefix(name, "quiet") }

type way string

const (
	byRequeue    way = "RequeueAfter"
	bySource     way = "a source"
	byReconciler way = "a source with Reconciler"
)

func (p *periodic) start(how way, prioritized bool, period, spread time.Duration) {
	o := testkit.ManagerOptions(testapi.Scheme())
	o.Cache.DefaultNamespaces = map[string]cache.Config{p.namespace: {}}
	mgr := must(ctrl.NewManager(p.config, o))
	var reconciler reconcile.Reconciler = reconcile.Func(func(_ context.Context, req ctrl.Request) (ctrl.Result, error) {
		p.mu.Lock()
		p.reconciled = append(p.reconciled, req.Name)
		p.mu.Unlock()
		time.Sleep(p.work)
		if how == byRequeue && isPeriodic(req.Name) {
			return ctrl.Result{RequeueAfter: period}, nil
		}
		return ctrl.Result{}, nil
	})
	options := controller.Options{UsePriorityQueue: &prioritized}
	if prioritized {
		options.NewQueue = testkit.NewControllerQueue
	}
	builder := ctrl.NewControllerManagedBy(mgr).For(&testapi.Widget{}).WithOptions(options)
	if how != byRequeue {
		ticks := must(timers.NewTickSource(mgr, &testapi.Widget{}, timers.Options[*testapi.Widget]{
			Name: "periodic", Schedule: timers.Every(period), Spread: spread,
			When: func(widget *testapi.Widget) bool { return isPeriodic(widget.Name) },
		}))
		builder = builder.WatchesRawSource(ticks)
		if how == byReconciler {
			reconciler = ticks.Reconciler(reconciler)
		}
	}
	Expect(builder.Complete(reconciler)).To(Succeed())
	DeferCleanup(testkit.Run(mgr))
}

var _ = DescribeTableSubtree("Periodic reconciles", func(how way, prioritized bool) {
	var p *periodic
	BeforeEach(func(ctx SpecContext) {
		p = &periodic{namespace: must(cluster.NewNamespace(ctx, "periodic", nil)), config: stockUser.Config()}
	})

	It("add none to those of a start and of new objects", func(ctx SpecContext) {
		p.create(ctx, "old-", 20)
		p.start(how, prioritized, time.Hour, 0)
		Eventually(p.order).Should(HaveLen(20))
		p.create(ctx, "new-", 20)
		Eventually(p.order).Should(HaveLen(40))
		Consistently(p.order, time.Second).Should(HaveLen(40))
	})

	It("add none to those of a start on a slow server", func(ctx SpecContext) {
		proxy := must(cluster.NewProxy(p.config))
		DeferCleanup(proxy.Close)
		slow := proxy.Delay(tenuretest.Match{Verbs: []string{"get"}, Path: "/leases/"}, time.Second)
		p.config = proxy.Config()
		p.create(ctx, "old-", 20)
		p.start(how, prioritized, time.Hour, 0)
		Eventually(p.order).Should(HaveLen(20))
		Consistently(p.order, 2*time.Second).Should(HaveLen(20))
		if how != byRequeue {
			Expect(slow.Hits()).NotTo(BeZero(), "the checkpoint was never read")
		}
	})

	It("let every reconcile of the start be made, although they keep the queue full", func(ctx SpecContext) {
		const busy, quiet = 20, 40
		p.work = 20 * time.Millisecond
		p.create(ctx, "busy-", busy)
		p.create(ctx, "quiet-", quiet)
		p.start(how, prioritized, 100*time.Millisecond, 100*time.Millisecond)
		Eventually(func() int { return len(p.order()) }).Should(BeNumerically(">=", busy+quiet))
		Expect(sets.New(p.order()[:busy+quiet]...)).To(HaveLen(busy + quiet))
	})

	It("keep a new object waiting for no more than the queue must", func(ctx SpecContext) {
		const objects = 80
		p.work = 50 * time.Millisecond
		p.create(ctx, "old-", objects)
		p.start(how, prioritized, time.Second, 0)
		Eventually(p.order).ShouldNot(BeEmpty())
		p.create(ctx, "new-", 1)
		created := len(p.order())
		Eventually(p.order).Should(ContainElement("new-0"))
		if ahead := slices.Index(p.order(), "new-0") - created; prioritized {
			Expect(ahead).To(BeNumerically("<", objects/4), "its event takes a moment")
		} else {
			Expect(ahead).To(BeNumerically("<", objects+objects/4))
		}
	})
},
	func(how way, prioritized bool) string {
		return fmt.Sprintf("by %s, with the priority queue: %t,", how, prioritized)
	},
	Entry(nil, byRequeue, true), Entry(nil, bySource, true), Entry(nil, byReconciler, true),
	Entry(nil, byRequeue, false), Entry(nil, bySource, false), Entry(nil, byReconciler, false),
)
