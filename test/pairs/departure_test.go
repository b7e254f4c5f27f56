package pairs

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tenure-operator/tenure/internal/testing/testapi"
	"github.com/tenure-operator/tenure/internal/testing/testkit"
	"github.com/tenure-operator/tenure/pkg/nsselector"
	"github.com/tenure-operator/tenure/pkg/tenuretest"
	"github.com/tenure-operator/tenure/pkg/timers"
)

var widgetPatches = tenuretest.Match{Verbs: []string{"patch"}, Path: "/widgets/"}

// heldRun is a timer's function that reports its cause, and then waits to be let go.
type heldRun struct {
	started atomic.Int32
	causes  chan error
	finish  chan struct{}
}

func newHeldRun() *heldRun {
	return &heldRun{causes: make(chan error, 10), finish: make(chan struct{})}
}

func (h *heldRun) run(ctx context.Context, _ *testapi.Widget) error {
	h.started.Add(1)
	<-ctx.Done()
	h.causes <- context.Cause(ctx)
	<-h.finish
	return nil
}

var _ = Describe("A timer's finalizer", func() {
	var s scene
	BeforeEach(func(ctx SpecContext) { s = newScene(ctx) })

	It("stays for the deployment that its namespace is handed over to", func(ctx SpecContext) {
		handingOver := func(selection *nsselector.Options, _ *ctrl.Options) {
			selection.HandOver = must(labels.Parse("served-by"))
		}
		green := scene{election: s.election + "-green", widget: s.widget}
		from, to := s.newOperator("blue", 0, handingOver), green.newOperator("green", 0, handingOver)
		oldRun, newRun := newHeldRun(), newHeldRun()
		from.addTimer(oldRun.run, withFinalizer)
		to.addTimer(newRun.run, withFinalizer)
		from.start()
		to.start()
		Eventually(oldRun.started.Load).ShouldNot(BeZero())

		s.label(ctx, green.election)
		Eventually(oldRun.causes).Should(Receive(MatchError(timers.ErrNamespaceLeft)))
		Eventually(newRun.started.Load).ShouldNot(BeZero())
		Expect(admin.Delete(ctx, s.widget)).To(Succeed())
		Eventually(newRun.causes).Should(Receive(MatchError(timers.ErrDeleted)))
		close(oldRun.finish)
		Consistently(s.stored, time.Second).WithContext(ctx).Should(HaveField("Finalizers", ConsistOf(finalizer)))
		Expect(from.proxy.Count(widgetPatches)).To(Equal(1))

		close(newRun.finish)
		Eventually(admin.Get).WithArguments(ctx, client.ObjectKeyFromObject(s.widget), &testapi.Widget{}).Should(Satisfy(apierrors.IsNotFound))
	})

	It("stays if the cache stops before the timer has", func(ctx SpecContext) {
		idle := &testapi.Widget{ObjectMeta: metav1.ObjectMeta{Namespace: s.widget.Namespace, Name: "idle"}}
		Expect(admin.Create(ctx, idle)).To(Succeed())
		proxy := must(cluster.NewProxy(user.Config()))
		DeferCleanup(proxy.Close)
		opts := testkit.ManagerOptions(testapi.Scheme())
		opts.NewCache = must(nsselector.New(nsselector.Options{Patterns: []string{s.widget.Namespace}})).NewCache
		opts.GracefulShutdownTimeout = new(50 * time.Millisecond)
		mgr := must(ctrl.NewManager(proxy.Config(), opts))
		held := newHeldRun()
		close(held.finish)
		timer := must(timers.New(mgr, &testapi.Widget{}, func(ctx context.Context, widget *testapi.Widget) error {
			if widget.Name == idle.Name {
				return nil
			}
			return held.run(ctx, widget)
		}, timers.Options[*testapi.Widget]{Name: "early-stop", Schedule: timers.Every(time.Hour), Finalizer: finalizer, Grace: 2 * time.Second}))
		Expect(mgr.Add(timer)).To(Succeed())
		stop := testkit.Run(mgr)
		Eventually(held.started.Load).ShouldNot(BeZero())
		Eventually(timer.Status).Should(And(HaveField("Tasks", 2), HaveField("PendingWrites", 0)))

		Expect(stop()).To(MatchError(context.DeadlineExceeded))
		Eventually(proxy.Open).WithArguments(widgetWatch).Should(BeZero())
		Eventually(held.causes).Should(Receive(MatchError(timers.ErrShuttingDown)))
		Eventually(timer.Status).Should(HaveField("State", timers.StateInactive))
		Expect(proxy.Count(widgetPatches)).To(Equal(2), "one for each object, to add it")
	})

	It("stays if the informer is removed, and the timer watches again", func(ctx SpecContext) {
		o, held := s.newOperator("only", 0), newHeldRun()
		close(held.finish)
		o.addTimer(held.run, withFinalizer, func(opts *timers.Options[*testapi.Widget]) { opts.Grace = time.Millisecond })
		o.start()
		Eventually(held.started.Load).Should(BeEquivalentTo(1))
		Expect(o.GetCache().RemoveInformer(ctx, &testapi.Widget{})).To(Succeed())
		Eventually(held.causes).Should(Receive(MatchError(timers.ErrLeftCache)))
		Eventually(held.started.Load).Should(BeEquivalentTo(2))
		Expect(o.proxy.Count(widgetPatches)).To(Equal(1))
	})
})

var _ = Describe("A timer that reads another namespace", func() {
	It("retries while that is deselected, and recovers with it", func(ctx SpecContext) {
		s, other := newScene(ctx), newScene(ctx)
		other.label(ctx, s.election)
		o := s.newOperator("only", 0)
		var last atomic.Pointer[error]
		last.Store(new(errors.New("it has not run")))
		result := func() error { return *last.Load() }
		o.addTimer(func(ctx context.Context, widget *testapi.Widget) error {
			if widget.Namespace != s.widget.Namespace {
				return nil
			}
			err := o.GetClient().Get(ctx, client.ObjectKeyFromObject(other.widget), &testapi.Widget{})
			last.Store(&err)
			return err
		})
		o.start()
		Eventually(result).Should(Succeed())
		other.label(ctx, "nobody")
		Eventually(result).Should(MatchError(nsselector.ErrNotSelected))
		other.label(ctx, s.election)
		Eventually(result).Should(Succeed())
	})
})

var _ = Describe("A successor whose watch of Namespaces lags", func() {
	It("runs nothing in a namespace that was deselected before its term", func(ctx SpecContext) {
		s := newScene(ctx)
		holder, next := s.newOperator("holder", 1), s.newOperator("next", 0)
		var runs atomic.Int32
		holder.addTimer(func(context.Context, *testapi.Widget) error { return nil })
		next.addTimer(func(context.Context, *testapi.Widget) error { runs.Add(1); return nil })
		holder.start()
		Eventually(holder.Peer().Active).Should(BeTrue())
		next.start()
		Eventually(next.proxy.Open).WithArguments(widgetWatch).Should(Equal(1))

		lag := next.proxy.Lag(tenuretest.Match{Verbs: []string{"watch"}, Path: "/namespaces?"}, time.Second)
		s.label(ctx, "nobody")
		Eventually(holder.namespaces.Namespaces).Should(BeEmpty())
		Expect(holder.stop()).To(Succeed())
		Eventually(next.Peer().Active).Should(BeTrue())
		Consistently(runs.Load).Should(BeZero())
		Expect(lag.Hits()).NotTo(BeZero())
	})
})

var _ = Describe("A label selector that blocks", func() {
	It("does not cost the Lease", func(ctx SpecContext) {
		s := newScene(ctx)
		selector := &blockingSelector{Selector: labels.SelectorFromSet(labels.Set{"served-by": s.election}), unblock: make(chan struct{})}
		defer close(selector.unblock)
		o := s.newOperator("only", 0, func(selection *nsselector.Options, opts *ctrl.Options) {
			selection.Labels = selector
			opts.RenewDeadline, opts.RetryPeriod = new(3*time.Second), new(200*time.Millisecond)
		})
		o.start()
		Eventually(o.Peer().Active).Should(BeTrue())
		s.label(ctx, "blocked")
		Eventually(selector.blocked.Load).Should(BeTrue())
		defer s.label(ctx, "nobody")
		Consistently(o.Peer().Active, 4*time.Second).Should(BeTrue())
		Expect(o.GetClient().Get(ctx, client.ObjectKeyFromObject(s.widget), &testapi.Widget{})).To(Succeed())
	})
})

type blockingSelector struct {
	labels.Selector
	blocked atomic.Bool
	unblock chan struct{}
}

func (s *blockingSelector) Matches(set labels.Labels) bool {
	if set.Get("served-by") == "blocked" {
		s.blocked.Store(true)
		<-s.unblock
	}
	return s.Selector.Matches(set)
}
