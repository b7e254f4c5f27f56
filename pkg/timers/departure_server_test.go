package timers_test

import (
	"context"
	"net/http"
	"sync/atomic"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/tenure-operator/tenure/internal/testing/testapi"
	"github.com/tenure-operator/tenure/pkg/timers"
)

var _ = Describe("An object that leaves the cache", func() {
	var s *site
	switchedOn := labels.SelectorFromSet(labels.Set{"timer": "on"})
	filtered := func(o *manager.Options) { o.Cache.DefaultLabelSelector = switchedOn }
	BeforeEach(func() { s = newSite(mayWatch, mayPatch) })

	DescribeTable("has a cause that tells a lost label from a deletion", func(configure func(*manager.Options)) {
		s.newManager(configure)
		s.create("relabelled", label("on"))
		s.create("deleted", label("on"))
		s.timer(options{}, s.block)
		Eventually(s.calls.count).Should(Equal(2))

		s.patch("relabelled", `{"metadata":{"labels":null}}`)
		Eventually(s.causes.all).Should(Equal([]error{timers.ErrLeftCache}))
		s.delete("deleted")
		Eventually(s.causes.all).Should(Equal([]error{timers.ErrLeftCache, timers.ErrDeleted}))
		Expect(s.calls.count()).To(Equal(2))
	},
		Entry("with a default selector", filtered),
		Entry("with one for its kind", func(o *manager.Options) {
			o.Cache.ByObject = map[client.Object]cache.ByObject{&widget{}: {Label: switchedOn}}
		}),
		Entry("with one for its namespace", func(o *manager.Options) {
			o.Cache.DefaultNamespaces[s.namespace] = cache.Config{LabelSelector: switchedOn}
		}),
		Entry("with one that the adopter's own cache sets", func(o *manager.Options) {
			o.NewCache = func(cfg *rest.Config, opts cache.Options) (cache.Cache, error) {
				opts.DefaultLabelSelector = switchedOn
				return struct{ cache.Cache }{must(cache.New(cfg, opts))}, nil
			}
		}),
	)

	It("is not called deleted if the server cannot be asked", func() {
		s.newManager(filtered)
		s.create("a", label("on"))
		s.timer(options{}, s.block)
		Eventually(s.calls.count).Should(Equal(1))
		fault := s.proxy.Stall(liveReads)
		s.patch("a", `{"metadata":{"labels":null}}`)
		Eventually(s.causes.all).Should(ConsistOf(timers.ErrLeftCache))
		Expect(fault.Hits()).To(Equal(1))
	})

	It("costs no read if only other kinds have a selector", func() {
		s.newManager(func(o *manager.Options) {
			o.Cache.ByObject = map[client.Object]cache.ByObject{&testapi.Gadget{}: {Label: switchedOn}}
		})
		s.create("a")
		s.timer(options{}, s.block)
		Eventually(s.calls.count).Should(Equal(1))
		s.delete("a")
		Eventually(s.causes.all).Should(ConsistOf(timers.ErrDeleted))
		Expect(s.proxy.Count(liveReads)).To(BeZero())
	})

	It("keeps its finalizer and is watched again if its informer is removed", func(ctx context.Context) {
		s.create("a")
		timer := s.timer(options{Finalizer: finalizer}, s.block)
		Eventually(s.calls.count).Should(Equal(1))
		Expect(s.mgr.GetCache().RemoveInformer(ctx, &widget{})).To(Succeed())

		Eventually(s.calls.count).Should(Equal(2))
		Expect(s.causes.all()).To(ConsistOf(timers.ErrLeftCache))
		Expect(timer.Status().LastError).To(MatchError(ContainSubstring("informer has stopped")))
		Expect(s.proxy.Count(patches)).To(Equal(1))
		s.delete("a")
		Eventually(s.stored("a")).Should(BeNil())
	})

	It("keeps its finalizer if it matches again by the time that a lagging cache says it does not", func() {
		s.create("a", label("on"))
		var unmatched atomic.Bool
		s.timer(options{Finalizer: finalizer, When: func(obj *widget) bool {
			unmatched.CompareAndSwap(false, obj.Labels["timer"] != "on")
			return obj.Labels["timer"] == "on"
		}}, nothing)
		Eventually(s.calls.count).ShouldNot(BeZero())

		reads, writes := s.proxy.Stall(liveReads), s.proxy.Stall(patches)
		s.patch("a", `{"metadata":{"labels":null}}`)
		Eventually(unmatched.Load).Should(BeTrue())
		events := s.proxy.Stall(watches)
		s.patch("a", `{"metadata":{"labels":{"timer":"on"}}}`)
		reads.Heal()
		writes.Heal()
		Eventually(s.proxy.Answered).WithArguments(liveReads, http.StatusOK).Should(Equal(1))
		Consistently(s.stored("a")).Should(HaveField("Finalizers", ConsistOf(finalizer)))

		calls := s.calls.count()
		events.Heal()
		Eventually(s.calls.count).Should(BeNumerically(">", calls))
		Expect(s.proxy.Count(patches)).To(Equal(1))
	})
})

var _ = Describe("A finalizer that the cache's transform strips", func() {
	It("is added once, and goes with a deletion, also one while the operator was down", func() {
		s := newSite(mayWatch, mayPatch)
		stripping := func(o *manager.Options) {
			o.Cache.DefaultTransform = func(obj any) (any, error) {
				obj.(client.Object).SetFinalizers(nil)
				return obj, nil
			}
		}
		s.newManager(stripping)
		s.create("now", heldBy(foreign))
		s.create("later")
		stop := s.start(s.newTimer(options{Finalizer: finalizer}, nothing))
		Eventually(s.calls.all).Should(ContainElements(HaveField("Name", "now"), HaveField("Name", "later")))
		s.patch("later", `{"spec":{"value":"edited"}}`)
		Eventually(s.calls.all).Should(ContainElement(HaveField("Spec.Value", "edited")))
		Expect(s.proxy.Answered(patches, http.StatusOK)).To(Equal(2))

		s.delete("now")
		Eventually(s.stored("now")).Should(HaveField("Finalizers", ConsistOf(foreign)))
		Expect(stop()).To(Succeed())
		s.delete("later")
		s.newManager(stripping)
		s.timer(options{Finalizer: finalizer}, nothing)
		Eventually(s.stored("later")).Should(BeNil())
	})
})
