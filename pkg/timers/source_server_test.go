package timers_test

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"k8s.io/apimachinery/pkg/runtime/schema"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/tenure-operator/tenure/internal/controls"
	"github.com/tenure-operator/tenure/internal/testing/testapi"
	"github.com/tenure-operator/tenure/internal/testing/testkit"
	"github.com/tenure-operator/tenure/pkg/timers"
)

var _ = Describe("A source", func() {
	var s *site
	var runs *journal[timers.Run]
	var broken *atomic.Bool
	BeforeEach(func() {
		mayUpdateStatus := testkit.Rule(schema.GroupResource{Group: testapi.Widgets.Group, Resource: "widgets/status"}, "update")
		s, runs, broken = newSite(mayWatch, mayPatch, mayUpdateStatus, mayRemember), &journal[timers.Run]{}, &atomic.Bool{}
	})
	var record reconcile.Func = func(ctx context.Context, _ ctrl.Request) (ctrl.Result, error) {
		runs.add(timers.RunFrom(ctx))
		if broken.Load() {
			return ctrl.Result{}, errBroken
		}
		return ctrl.Result{}, nil
	}
	// The predicate hides annotations from the controller.
	start := func(opts options, wrap bool, r reconcile.Func) (src *timers.TickSource[*widget], stop func() error) {
		opts.Name, opts.Controls, opts.DisableEvents = s.name, true, true
		src = must(timers.NewTickSource(s.mgr, &widget{}, opts))
		var reconciler reconcile.Reconciler = r
		if wrap {
			reconciler = src.Reconciler(r)
		}
		Expect(ctrl.NewControllerManagedBy(s.mgr).For(&widget{}, builder.WithPredicates(predicate.GenerationChangedPredicate{})).
			WithOptions(controller.Options{UsePriorityQueue: new(false)}).WatchesRawSource(src).Complete(reconciler)).To(Succeed())
		stop = s.start()
		Eventually(src.Status).Should(HaveField("State", timers.StateActive))
		return src, stop
	}

	DescribeTable("causes no conflict with the record of a request", func(wrap bool, result controls.Result) {
		const objects = 20
		forMany(objects, func(name string) { s.create(name) })
		var conflicts atomic.Int32
		start(options{Schedule: &oneSlot{}}, wrap, func(ctx context.Context, req ctrl.Request) (ctrl.Result, error) {
			obj := &widget{}
			if err := s.mgr.GetClient().Get(ctx, req.NamespacedName, obj); err != nil {
				return ctrl.Result{}, client.IgnoreNotFound(err)
			}
			time.Sleep(tick / 2)
			obj.Status.Count++
			err := s.mgr.GetClient().Status().Update(ctx, obj)
			if err != nil {
				conflicts.Add(1)
			}
			return ctrl.Result{}, err
		})
		Eventually(s.list).Should(HaveEach(counted(1)))
		for i := range objects {
			s.annotate(fmt.Sprint(i), timers.RunNowAnnotation, "1")
		}
		Eventually(s.list).Should(HaveEach(counted(2)))
		Eventually(s.result("19", "1")).Should(Equal(result))
		Expect(conflicts.Load()).To(BeZero())
	},
		Entry("on its own", false, controls.Enqueued),
		Entry("with Reconciler", true, controls.Succeeded),
	)

	It("has left its checkpoint when the manager has stopped", func(ctx SpecContext) {
		s.create("a")
		delay := s.proxy.Delay(leaseWrites, 4*tick)
		_, stop := start(options{Schedule: &oneSlot{}, Home: s.key("operator")}, false, record)
		Expect(stop()).To(Succeed())
		Expect(s.leases(ctx, s.namespace)).To(ConsistOf(HaveField("Annotations", HaveKeyWithValue("tenure.dev/checkpoints", ContainSubstring("serving")))))
		Expect(delay.Hits()).NotTo(BeZero())
	})

	Context("with Reconciler", func() {
		It("rests a failing object while it is paused, answers a request with the failure, and wakes it afterwards", func() {
			s.create("a")
			broken.Store(true)
			src, _ := start(options{Schedule: &oneSlot{}}, true, record)
			Eventually(runs.count).Should(BeNumerically(">", 2))
			s.annotate("a", timers.PausedAnnotation, "true")
			Eventually(src.Task).WithArguments(s.key("a")).Should(HaveField("Paused", true))
			time.Sleep(tick) // for a reconcile that had begun
			before := runs.count()
			s.patch("a", `{"spec":{"value":"edited"}}`)
			Consistently(runs.count, second).Should(Equal(before))

			s.annotate("a", timers.RunNowAnnotation, "1")
			Eventually(s.result("a", "1")).Should(Equal(controls.Failed))
			Expect(runs.all()[before:]).To(HaveExactElements(HaveField("Request", "1")))
			Expect(src.Status().Failing).To(Equal(1))

			broken.Store(false)
			s.annotate("a", timers.PausedAnnotation, "false")
			Eventually(src.Status).Should(HaveField("Failing", 0))
		})

		It("reconciles an object that is paused from the start only when it is deleted", func() {
			s.create("a", paused("true"), heldBy(foreign))
			start(options{Schedule: timers.Every(tick)}, true, record)
			Consistently(runs.count).Should(BeZero())
			s.delete("a")
			Eventually(runs.count).ShouldNot(BeZero())
		})

		It("counts the results and the lateness of reconciles", func() {
			forMany(2, func(name string) { s.create(name) })
			gate, open := newGate()
			start(options{Schedule: timers.Every(day)}, true, func(ctx context.Context, req ctrl.Request) (ctrl.Result, error) {
				<-gate
				return record(ctx, req)
			})
			Consistently(s.metric).WithArguments("runs_total", "result", "success").Should(BeZero())
			open()
			Eventually(s.metric).WithArguments("runs_total", "result", "success").Should(BeEquivalentTo(2))
			Expect(runs.all()).To(ContainElement(HaveField("Attempt", 1)))
		})
	})
})

var _ = Describe("A manager that stops", func() {
	It("cancels the reconcile of a tick at once, as it does any other", func() {
		s := newSite(mayWatch)
		s.create("a")
		src := must(timers.NewTickSource(s.mgr, &widget{}, options{Name: s.name, Schedule: timers.Every(day), DisableEvents: true}))
		waitForStop := reconcile.Func(func(ctx context.Context, _ ctrl.Request) (ctrl.Result, error) {
			<-ctx.Done()
			return ctrl.Result{}, ctx.Err()
		})
		Expect(ctrl.NewControllerManagedBy(s.mgr).Named(s.name).WatchesRawSource(src).Complete(src.Reconciler(waitForStop))).To(Succeed())
		stop := s.start()
		Eventually(src.Status).Should(HaveField("Running", 1))
		began := time.Now()
		Expect(stop()).To(Succeed())
		Expect(time.Since(began)).To(BeNumerically("<", 3*second))
		Expect(src.Status().LastError).NotTo(HaveOccurred())
	})
})
