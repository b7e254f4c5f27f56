package timers_test

import (
	"context"
	"sync/atomic"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/tenure-operator/tenure/pkg/timers"
)

var _ = Describe("OnDelete", func() {
	var s *site
	var steps *journal[string]
	var broken *atomic.Bool
	BeforeEach(func() { s, steps, broken = newSite(mayWatch, mayPatch), &journal[string]{}, &atomic.Bool{} })

	work := func(ctx context.Context, _ *widget) error {
		steps.add("started")
		<-ctx.Done()
		steps.add("returned")
		return ctx.Err()
	}
	cleanUp := func(_ context.Context, obj *widget) error {
		steps.add("cleaning " + obj.Name)
		if broken.Load() {
			return reconcile.TerminalError(errBroken)
		}
		return nil
	}
	on := labels.SelectorFromSet(labels.Set{"timer": "on"})
	retry := timers.Retry{Delay: tick, MaxDelay: tick, Limit: 1}
	type runnable interface {
		manager.Runnable
		Status() timers.Status
	}

	DescribeTableSubtree("of", func(build func() runnable) {
		It("runs after the last run, and holds the object until it succeeds", func() {
			s.create("a", label("on"))
			r := build()
			s.start(r)
			Eventually(steps.all).Should(HaveExactElements("started"))
			broken.Store(true)
			s.delete("a")
			Eventually(steps.count).Should(BeNumerically(">", 6))
			Expect(steps.all()[:3]).To(HaveExactElements("started", "returned", "cleaning a"))
			Expect(s.stored("a")()).To(HaveField("Finalizers", ConsistOf(finalizer)))
			Expect(r.Status()).To(And(HaveField("Failing", 1), HaveField("LastError", MatchError(errBroken))))
			broken.Store(false)
			Eventually(s.stored("a")).Should(BeNil())
			Eventually(r.Status).Should(HaveField("Failing", 0))
		})

		It("runs once for an object that was deleted while the operator was down, paused or not", func() {
			s.create("a", label("on"), paused("true"), heldBy(finalizer))
			s.create("unmatched", heldBy(finalizer))
			s.create("never-served", label("on"), heldBy(foreign))
			for _, name := range []string{"a", "unmatched", "never-served"} {
				s.delete(name)
			}
			s.start(build())
			Eventually(s.list).Should(HaveLen(1))
			Consistently(steps.all).Should(ConsistOf("cleaning a", "cleaning unmatched"))
		})

		It("does not run for an object that only stops matching", func() {
			s.create("a", heldBy(finalizer))
			s.start(build())
			Eventually(s.stored("a")).Should(HaveField("Finalizers", BeEmpty()))
			Expect(steps.all()).To(BeEmpty())
		})

		It("is left to the next term by a stop, and given up once somebody has removed the finalizer", func() {
			s.create("a", label("on"), heldBy(finalizer))
			s.delete("a")
			broken.Store(true)
			stop := s.start(build())
			Eventually(steps.all).ShouldNot(BeEmpty())
			Expect(stop()).To(Succeed())
			Expect(s.metric("failing_tasks")).To(BeZero())
			s.newManager()
			r := build()
			s.start(r)
			Eventually(r.Status).Should(HaveField("Failing", 1))
			s.patch("a", `{"metadata":{"finalizers":null}}`)
			Eventually(r.Status).Should(HaveField("Failing", 0))
			Consistently(steps.count).Should(Equal(steps.count()))
		})
	},
		Entry("a timer", func() runnable {
			return s.newTimer(options{Finalizer: finalizer, OnDelete: cleanUp, Selector: on, Retry: retry, Controls: true, DisableEvents: true}, work)
		}),
		Entry("a daemon", func() runnable {
			return must(timers.NewDaemon(s.mgr, &widget{}, work,
				daemonOptions{Name: s.name, Finalizer: finalizer, OnDelete: cleanUp, Selector: on, Retry: retry, Controls: true, DisableEvents: true}))
		}),
	)

	It("is suggested when a run fails after its object was deleted", func() {
		s.create("a")
		timer := s.timer(options{Finalizer: finalizer, DisableEvents: true}, func(ctx context.Context, _ *widget) error {
			<-ctx.Done()
			return errBroken
		})
		Eventually(s.calls.count).Should(Equal(1))
		s.delete("a")
		Eventually(timer.Status).Should(HaveField("LastError", MatchError(errBroken)))
	})
})
