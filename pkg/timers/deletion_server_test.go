package timers_test

import (
	"context"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/tenure-operator/tenure/internal/seam"
	"github.com/tenure-operator/tenure/internal/testing/offline"
	"github.com/tenure-operator/tenure/internal/testing/testapi"
	"github.com/tenure-operator/tenure/pkg/tenuretest"
	"github.com/tenure-operator/tenure/pkg/timers"
	"github.com/tenure-operator/tenure/pkg/timers/internal/feed"
)

func heldBy(finalizers ...string) func(*widget) {
	return func(obj *widget) { obj.Finalizers = finalizers }
}

var _ = Describe("Deleting an object", func() {
	DescribeTable("cancels its run and starts no other",
		func(held func(*widget), remove func(*site)) {
			s := newSite(mayWatch)
			s.create("running", held)
			s.create("ticking", held)
			timer := s.timer(options{}, func(ctx context.Context, obj *widget) error {
				if obj.Name == "running" {
					return s.block(ctx, obj)
				}
				return nil
			})
			Eventually(s.calls.count).Should(BeNumerically(">", 3))

			remove(s)
			Eventually(s.causes.all).Should(ConsistOf(timers.ErrDeleted))
			Eventually(timer.Status).Should(Equal(timers.Status{State: timers.StateActive}))
			Consistently(s.calls.count).Should(Equal(s.calls.count()))
			Expect(s.calls.all()).To(HaveEach(HaveField("DeletionTimestamp", BeNil())))
		},
		Entry("normally", heldBy(), func(s *site) { s.delete("running"); s.delete("ticking") }),
		Entry("held by another's finalizer", heldBy(foreign), func(s *site) { s.delete("running"); s.delete("ticking") }),
		Entry("with its namespace", heldBy(foreign), func(s *site) {
			Expect(cluster.Client().Delete(context.Background(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: s.namespace}})).To(Succeed())
		}),
	)

	DescribeTable("right after its creation leaves nothing behind", func(finalizer string) {
		s := newSite(mayWatch, mayPatch)
		timer := s.timer(options{Finalizer: finalizer}, s.block)
		forMany(40, func(name string) { s.create(name); s.delete(name) })
		s.create("last")
		Eventually(s.calls.all).Should(ContainElement(HaveField("Name", "last")))
		s.delete("last")

		Eventually(s.list).Should(BeEmpty())
		Eventually(timer.Status).Should(And(HaveField("Tasks", 0), HaveField("Running", 0), HaveField("PendingWrites", 0)))
		Expect(s.causes.all()).To(And(HaveLen(s.calls.count()), HaveEach(timers.ErrDeleted)))
	}, Entry("without a finalizer", ""), Entry("with one", finalizer))
})

func (s *site) list() []widget {
	list := &testapi.WidgetList{}
	return must(list, cluster.Client().List(context.Background(), list, client.InNamespace(s.namespace))).Items
}

var _ = Describe("A finalizer", func() {
	var s *site
	switchedOn := labels.SelectorFromSet(labels.Set{"timer": "on"})
	BeforeEach(func() { s = newSite(mayWatch, mayPatch, mayPatchStatus) })

	It("holds 500 objects that are deleted mid-run, each until its run has returned", Label("slow"), func(ctx context.Context) {
		forMany(500, func(name string) { s.create(name) })
		gate, open := newGate()
		defer open()
		s.timer(options{Finalizer: finalizer, Workers: 500}, func(ctx context.Context, obj *widget) error {
			defer func() { <-gate }()
			return s.block(ctx, obj)
		})
		Eventually(s.calls.count).Should(Equal(500))
		Expect(s.calls.all()).To(HaveEach(HaveField("Finalizers", ConsistOf(finalizer))))

		Expect(cluster.Client().DeleteAllOf(ctx, &widget{}, client.InNamespace(s.namespace))).To(Succeed())
		Eventually(s.causes.count).Should(Equal(500))
		Expect(s.list()).To(HaveLen(500))
		open()
		Eventually(s.list).WithPolling(250 * time.Millisecond).Should(BeEmpty())
		Eventually(s.proxy.Answered).WithArguments(patches, 200).Should(Equal(1000), "one request adds it and one removes it")
		Expect(s.proxy.Answered(patches, 404) + s.proxy.Answered(patches, 422)).To(BeZero())
	})

	It("goes from objects that stopped matching or were deleted while the operator was down", func() {
		s.create("unmatched", label("on"), heldBy(foreign))
		s.create("deleted", label("on"))
		opts := options{Finalizer: finalizer, Selector: switchedOn}
		stop := s.start(s.newTimer(opts, nothing))
		Eventually(s.list).Should(HaveEach(HaveField("Finalizers", ContainElement(finalizer))))
		Expect(stop()).To(Succeed())
		Expect(s.list()).To(HaveEach(HaveField("Finalizers", ContainElement(finalizer))), "a shutdown keeps it")

		s.patch("unmatched", `{"metadata":{"labels":null}}`)
		s.delete("deleted")
		Expect(s.stored("deleted")()).NotTo(BeNil())
		calls := s.calls.count()
		s.newManager()
		s.timer(opts, nothing)
		Eventually(s.list).Should(ConsistOf(HaveField("Finalizers", ConsistOf(foreign))))
		Expect(s.calls.count()).To(Equal(calls))
	})

	It("is stored before the first run, and only once if a reply is lost", func() {
		s.create("a")
		refused := s.proxy.Fail(patches, 403)
		lost := s.proxy.DropReply(tenuretest.Match{Verbs: patches.Verbs, Times: 1})
		timer := s.timer(options{Finalizer: finalizer, DisableEvents: true}, nothing)
		Eventually(refused.Hits).Should(BeNumerically(">=", 2))
		Expect(must(timer.Task(s.key("a"))).LastError).To(MatchError(ContainSubstring("writing the finalizer")))
		Expect(s.metric("finalizer_write_errors_total")).NotTo(BeZero())
		Expect(s.calls.count()).To(BeZero())

		refused.Heal()
		Eventually(s.calls.count).ShouldNot(BeZero())
		Expect(lost.Hits()).To(Equal(1))
		Expect(s.stored("a")().Finalizers).To(ConsistOf(finalizer))
	})

	It("leaves alone a finalizer that another writer adds at the same time", func() {
		s.create("a")
		stall := s.proxy.Stall(patches)
		s.timer(options{Finalizer: finalizer}, nothing)
		Eventually(stall.Hits).Should(Equal(1))
		s.patch("a", `{"metadata":{"finalizers":["`+foreign+`"]}}`)
		stall.Heal()
		Eventually(s.stored("a")).Should(HaveField("Finalizers", ConsistOf(foreign, finalizer)))
	})

	It("is put back at a bounded rate if another timer keeps removing it", func() {
		s.create("a")
		s.start(s.newTimer(options{Finalizer: finalizer}, nothing),
			s.newTimer(options{Finalizer: finalizer, When: func(*widget) bool { return false }}, nothing))
		const rounds = 3
		Eventually(s.proxy.Answered).WithArguments(patches, 200).Should(BeNumerically(">=", 2*rounds))
		requests := s.proxy.Requests(patches)
		Expect(requests[len(requests)-1].Time.Sub(requests[0].Time)).To(BeNumerically(">=", (rounds-1)*time.Second))
	})

	It("goes from an object that leaves a cache with a label selector", func() {
		s.newManager(func(o *manager.Options) { o.Cache.DefaultLabelSelector = switchedOn })
		s.create("a", label("on"))
		s.timer(options{Finalizer: finalizer}, s.block)
		Eventually(s.calls.count).Should(Equal(1))
		s.patch("a", `{"metadata":{"labels":null}}`)
		Eventually(s.stored("a")).Should(HaveField("Finalizers", BeEmpty()))
	})

	It("goes although the run's status cannot be written", func() {
		s.create("a")
		fault := s.proxy.Fail(statusWrites, 503)
		s.timer(options{Finalizer: finalizer, PatchStatus: true}, count)
		Eventually(fault.Hits).ShouldNot(BeZero())
		s.delete("a")
		Eventually(s.stored("a")).Should(BeNil())
	})

	It("goes once a daemon is abandoned", func() {
		s.create("a")
		gate, open := newGate()
		defer open()
		daemon := must(timers.NewDaemon(s.mgr, &widget{}, func(context.Context, *widget) error { <-gate; return nil },
			daemonOptions{Name: s.name, Finalizer: finalizer, StopTimeout: tick, DisableEvents: true}))
		s.start(daemon)
		Eventually(daemon.Status).Should(HaveField("Running", 1))
		s.delete("a")
		Eventually(s.stored("a")).Should(BeNil())
		Expect(daemon.Status().Stuck).To(ConsistOf(s.key("a")))
	})

	DescribeTable("is undone without the cache if its namespace is dropped", func(replyLost bool) {
		// This informer shows the object once, and never the finalizer.
		s.create("a")
		informer := &fakeInformer{objects: map[string]*widget{"a": s.stored("a")()}}
		scope := &scopedCache{}
		s.newManager(func(o *manager.Options) {
			o.NewCache = func(cfg *rest.Config, opts cache.Options) (cache.Cache, error) {
				scope.Cache = &offline.Cache{Cache: must(cache.New(cfg, opts)), Informer: informer}
				return scope, nil
			}
		})
		stall := s.proxy.Stall(patches)
		if replyLost {
			lost := s.proxy.DropReply(tenuretest.Match{Verbs: patches.Verbs, Times: 1})
			defer func() { Expect(lost.Hits()).To(Equal(1)) }()
		}
		timer := s.timer(options{Finalizer: finalizer}, nothing)
		Eventually(stall.Hits).Should(Equal(1))

		scope.deselected.Store(true)
		handler := informer.handlers.all()[0].(feed.Handler)
		handler.OnNamespaceLeaving(s.namespace, seam.Deselected)
		handler.OnNamespaceLeft(s.namespace, seam.Deselected)
		stall.Heal()

		Eventually(timer.Status).Should(HaveField("PendingWrites", 0))
		Expect(s.proxy.Count(patches)).To(Equal(2))
		Expect(s.stored("a")().Finalizers).To(BeEmpty())
		Expect(s.calls.count()).To(BeZero())
	}, Entry("while it is being added", false), Entry("and the reply is lost too", true))
})
