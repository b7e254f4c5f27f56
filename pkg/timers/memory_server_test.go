package timers_test

import (
	"context"
	"fmt"
	"net/http"
	"sync/atomic"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	coordinationv1 "k8s.io/api/coordination/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/tenure-operator/tenure/internal/controls"
	"github.com/tenure-operator/tenure/pkg/tenuretest"
	"github.com/tenure-operator/tenure/pkg/timers"
)

var leaseWrites = tenuretest.Match{Verbs: []string{"create", "update"}, Path: "/leases"}

// oneSlot is a schedule whose only slot a spec sets.
type oneSlot struct{ at atomic.Pointer[time.Time] }

func (s *oneSlot) Next(after time.Time) time.Time {
	if at := s.at.Load(); at != nil && at.After(after) {
		return *at
	}
	return time.Time{}
}

// pass puts the slot into the present, and returns when it is over.
func (s *oneSlot) pass() {
	s.at.Store(new(time.Now().Add(tick)))
	time.Sleep(2 * tick)
}

// restart starts a timer on a new manager, and returns once it knows its objects.
func (s *site) restart(opts options, fn timers.Func[*widget], edits ...func(*manager.Options)) (stop func() error) {
	GinkgoHelper()
	s.newManager(edits...)
	timer := s.newTimer(opts, fn)
	stop = s.start(timer)
	Eventually(timer.Status).Should(HaveField("State", timers.StateActive))
	return stop
}

func (s *site) leases(ctx context.Context, namespace string) (own []coordinationv1.Lease) {
	var list coordinationv1.LeaseList
	Expect(cluster.Client().List(ctx, &list, client.InNamespace(namespace), client.MatchingLabels{"tenure.dev/role": "timer"})).To(Succeed())
	for _, lease := range list.Items {
		if lease.Annotations["tenure.dev/timer"] == s.name {
			own = append(own, lease)
		}
	}
	return own
}

var _ = Describe("A checkpoint", func() {
	var s *site
	var slot *oneSlot
	BeforeEach(func() {
		s, slot = newSite(mayWatch, mayRemember), &oneSlot{}
		s.name += "-" + s.namespace
		s.create("a")
	})

	DescribeTable("carries a slot over a restart, with no write to the object", func(ctx SpecContext, place func(*options, *manager.Options) (namespace string)) {
		opts, namespace := options{Schedule: slot}, ""
		place(&opts, &manager.Options{})
		settle := func(o *manager.Options) { namespace = place(&options{}, o) }
		Expect(s.restart(opts, nothing, settle)()).To(Succeed())
		slot.pass()
		stop := s.restart(opts, nothing, settle)
		Eventually(s.calls.count).Should(Equal(1))
		Expect(stop()).To(Succeed())
		s.restart(opts, nothing, settle)
		Consistently(s.calls.count).Should(Equal(1))

		Expect(s.proxy.Count(patches)).To(BeZero())
		Expect(s.leases(ctx, namespace)).To(ConsistOf(HaveField("Annotations", HaveKeyWithValue("tenure.dev/kind", "Widget.test.tenure.dev"))))
	},
		Entry("beside the ServiceAccount", func(*options, *manager.Options) string { return "default" }),
		Entry("beside the built-in election", func(_ *options, o *manager.Options) string {
			o.LeaderElection, o.LeaderElectionID, o.LeaderElectionNamespace, o.LeaderElectionReleaseOnCancel = true, "lock", s.namespace, true
			return s.namespace
		}),
		Entry("at Options.Home", func(o *options, _ *manager.Options) string {
			o.Home = s.key("Any text/" + fmt.Sprintf("%0300d", 0))
			return s.namespace
		}),
	)

	DescribeTable("is not shared by two deployments with one ServiceAccount", func(other func(*options, *manager.Options)) {
		opts := options{Schedule: slot}
		Expect(s.restart(opts, nothing)()).To(Succeed())
		slot.pass()
		otherOpts := opts
		other(&otherOpts, &manager.Options{})
		Expect(s.restart(otherOpts, nothing, func(o *manager.Options) { other(&options{}, o) })()).To(Succeed())
		Expect(s.calls.count()).To(BeZero())
		s.restart(opts, nothing)
		Eventually(s.calls.count).Should(Equal(1))
	},
		Entry("and other namespaces", func(_ *options, o *manager.Options) {
			o.Cache.DefaultNamespaces = map[string]cache.Config{"kube-public": {}}
		}),
		Entry("and a selector on one cache", func(_ *options, o *manager.Options) {
			o.Cache.DefaultLabelSelector = labels.SelectorFromSet(labels.Set{"class": "other"})
		}),
		Entry("and a selector on one timer", func(o *options, _ *manager.Options) {
			o.Selector = labels.SelectorFromSet(labels.Set{"class": "other"})
		}),
	)

	It("is done without, if the permission is missing", func() {
		s = newSite(mayWatch)
		s.create("a")
		slot.pass()
		for starts := 1; starts <= 2; starts++ {
			stop := s.restart(options{Schedule: slot}, nothing)
			Eventually(s.calls.count).Should(Equal(starts))
			Expect(stop()).To(Succeed())
		}
		Expect(s.proxy.Answered(tenuretest.Match{Path: "/leases"}, http.StatusForbidden)).NotTo(BeZero())
	})

	It("is left by a stop, if the permission has been granted since the start", func(ctx SpecContext) {
		user := must(cluster.NewUser(ctx, "operator", tenuretest.Grant{Rules: []rbacv1.PolicyRule{mayWatch}}))
		s.connect(user.Config())
		stop := s.restart(options{Schedule: slot}, nothing)
		Eventually(s.proxy.Answered).WithArguments(tenuretest.Match{Path: "/leases"}, http.StatusForbidden).Should(Equal(2))
		Expect(user.Grant(ctx, tenuretest.Grant{Rules: []rbacv1.PolicyRule{mayRemember}})).To(Succeed())
		Expect(stop()).To(Succeed())
		slot.pass()
		s.restart(options{Schedule: slot}, nothing)
		Eventually(s.calls.count).Should(Equal(1))
	})

	It("leaves a slot owed while the status of its run is not stored", func() {
		s = newSite(mayWatch, mayRemember, mayPatchStatus)
		s.create("a")
		opts := options{Schedule: slot, PatchStatus: true, Grace: second}
		Expect(s.restart(opts, count)()).To(Succeed())
		slot.pass()
		outage := s.proxy.Fail(statusWrites, http.StatusServiceUnavailable)
		stop := s.restart(opts, count)
		Eventually(outage.Hits).ShouldNot(BeZero())
		Expect(stop()).To(Succeed())
		outage.Heal()
		s.restart(opts, count)
		Eventually(s.stored("a")).Should(counted(1))
	})

	It("does not hold up a stop for long if its write hangs", func() {
		stop := s.restart(options{Schedule: slot}, nothing)
		stall := s.proxy.Stall(leaseWrites)
		Expect(stop()).To(Succeed())
		Expect(stall.Hits()).NotTo(BeZero())
	})
})

var _ = Describe("A request that has been answered", func() {
	var s *site
	opts := options{Schedule: &oneSlot{}, Controls: true, DisableEvents: true}
	replaceAnnotations := func(ctx context.Context, annotations map[string]string) {
		obj := s.stored("a")()
		obj.Annotations = annotations
		Expect(cluster.Client().Update(ctx, obj)).To(Succeed())
	}
	inGit := map[string]string{timers.RunNowAnnotation: "1"}
	answer := func(rules ...rbacv1.PolicyRule) (stop func() error) {
		s = newSite(append(rules, mayWatch, mayPatch)...)
		s.create("a", requested("1"))
		stop = s.restart(opts, nothing)
		Eventually(s.result("a", "1")).Should(Equal(controls.Succeeded))
		return stop
	}

	It("gets its record back when a tool drops that", func(ctx SpecContext) {
		stop := answer()
		replaceAnnotations(ctx, inGit)
		Eventually(s.result("a", "1")).Should(Equal(controls.Succeeded))
		Expect(stop()).To(Succeed())
		s.restart(opts, nothing)
		Consistently(s.calls.count).Should(Equal(1))
	})

	It("stays answered if a tool brings it back while no replica is running", func(ctx SpecContext) {
		stop := answer(mayRemember)
		s.annotate("a", timers.RunNowAnnotation, "2")
		Eventually(s.result("a", "2")).Should(Equal(controls.Succeeded))
		Expect(stop()).To(Succeed())
		for _, restored := range []map[string]string{inGit, {
			timers.RunNowAnnotation:    "2",
			controls.RecordKey(s.name): controls.NewRecord("2", controls.Accepted, "", time.Now()),
		}} {
			replaceAnnotations(ctx, restored)
			stop = s.restart(opts, nothing)
			Consistently(s.calls.count).Should(Equal(2))
			Expect(stop()).To(Succeed())
		}
	})

	It("is remembered by a stop that comes before the cache shows its record", func(ctx SpecContext) {
		s = newSite(mayRemember, mayWatch, mayPatch)
		s.create("a", requested("1"))
		stalled, open := newGate()
		stop := s.restart(opts, func(context.Context, *widget) error {
			<-stalled
			return nil
		})
		Eventually(s.calls.count).Should(Equal(1))
		stall := s.proxy.Stall(watches)
		open()
		Eventually(s.result("a", "1")).Should(Equal(controls.Succeeded))
		Eventually(stall.Hits).ShouldNot(BeZero())
		Expect(stop()).To(Succeed())
		stall.Heal()

		replaceAnnotations(ctx, inGit)
		s.restart(opts, nothing)
		Consistently(s.calls.count).Should(Equal(1))
	})

	It("stays answered when an older state of the annotations is restored or copied", func(ctx SpecContext) {
		answer()
		backup := s.stored("a")().Annotations
		s.annotate("a", timers.RunNowAnnotation, "2")
		Eventually(s.result("a", "2")).Should(Equal(controls.Succeeded))
		replaceAnnotations(ctx, backup)
		s.create("copy", func(obj *widget) { obj.Annotations = backup })
		Consistently(s.calls.count).Should(Equal(2))
	})
})
