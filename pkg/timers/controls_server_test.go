package timers_test

import (
	"context"
	"fmt"
	"net/http"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/tenure-operator/tenure/internal/controls"
	"github.com/tenure-operator/tenure/internal/testing/testkit"
	"github.com/tenure-operator/tenure/pkg/tenuretest"
	"github.com/tenure-operator/tenure/pkg/timers"
)

func (s *site) annotate(name, key, value string) {
	GinkgoHelper()
	s.patch(name, fmt.Sprintf(`{"metadata":{"annotations":{%q:%q}}}`, key, value))
}

// result returns a function that reads what the timer has stored about a request.
func (s *site) result(name, request string) func() controls.Result {
	return func() controls.Result {
		return controls.Answers(s.stored(name)().Annotations, request)[s.name].Result
	}
}

var _ = Describe("With Controls", func() {
	// Only requests give runs.
	never := func(opts options) options {
		opts.Controls, opts.DisableEvents, opts.Schedule = true, true, must(timers.Cron("0 0 29 2 *", nil))
		return opts
	}

	It("handles a request that was made while it was down, and not again after a restart", func() {
		s := newSite(mayWatch, mayPatch, mayPatchStatus)
		s.create("a", requested("1"))
		stop := s.start(s.newTimer(never(options{PatchStatus: true}), count))
		Eventually(s.result("a", "1")).Should(Equal(controls.Succeeded))
		Expect(stop()).To(Succeed())
		Expect(s.stored("a")().Status.Count).To(BeEquivalentTo(1))

		s.newManager()
		s.timer(never(options{PatchStatus: true}), count)
		writes := s.proxy.Count(anyWrite)
		Consistently(s.calls.count).Should(Equal(1))
		Expect(s.proxy.Count(anyWrite)).To(Equal(writes))
		s.annotate("a", timers.RunNowAnnotation, "2")
		Eventually(s.result("a", "2")).Should(Equal(controls.Succeeded))
		Expect(s.calls.count()).To(Equal(2))
	})

	It("keeps a paused object's finalizer, and lets its deletion through", func() {
		s := newSite(mayWatch, mayPatch)
		s.create("a", paused("true"))
		s.timer(options{Controls: true, Finalizer: finalizer, DisableEvents: true}, nothing)
		Eventually(s.stored("a")).Should(HaveField("Finalizers", ConsistOf(finalizer)))
		Consistently(s.stored("a")).Should(HaveField("Finalizers", ConsistOf(finalizer)))
		s.delete("a")
		Eventually(s.stored("a")).Should(BeNil())
		Expect(s.calls.count()).To(BeZero())
	})

	It("reports a record that it may not write, and writes it later without another run", func() {
		s := newSite(mayWatch, mayPatch)
		s.create("a", requested("1"))
		refusal := s.proxy.Fail(patches, http.StatusForbidden)
		timer := s.timer(never(options{}), nothing)
		Eventually(timer.Task).WithArguments(s.key("a")).Should(HaveField("LastError", MatchError(ContainSubstring("recording the result"))))
		Expect(refusal.Hits()).NotTo(BeZero())
		refusal.Heal()
		Eventually(s.result("a", "1")).Should(Equal(controls.Succeeded))
		Eventually(timer.Status).Should(And(HaveField("Failing", 0), HaveField("PendingWrites", 0)))
		Expect(s.calls.count()).To(Equal(1))
	})

	It("records on an object that has lost its annotations, and never on a replacement", func() {
		s := newSite(mayWatch, mayPatch)
		s.create("bare", requested("1"))
		s.create("replaced", requested("1"))
		gate, open := newGate()
		timer := s.timer(never(options{}), func(context.Context, *widget) error { <-gate; return nil })
		Eventually(s.result("bare", "1")).Should(Equal(controls.Accepted))
		Eventually(s.result("replaced", "1")).Should(Equal(controls.Accepted))
		stall := s.proxy.Stall(watches)
		s.patch("bare", `{"metadata":{"annotations":null}}`)
		s.delete("replaced")
		s.create("replaced", annotation("other", "value"))
		open()
		Eventually(s.result("bare", "1")).Should(Equal(controls.Succeeded))
		Eventually(timer.Status).Should(And(HaveField("Running", 0), HaveField("PendingWrites", 0)))
		Expect(stall.Hits()).NotTo(BeZero())
		Expect(s.stored("replaced")().Annotations).To(HaveLen(1))
	})

	It("causes no loop in an idle timer on the metadata of a kind without generations", func(ctx SpecContext) {
		s := newSite(testkit.Rule(schema.GroupResource{Resource: "configmaps"}, "list", "watch", "patch"))
		kind := &metav1.PartialObjectMetadata{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "ConfigMap"}}
		var requests journal[string]
		s.start(must(timers.New(s.mgr, kind, func(ctx context.Context, _ *metav1.PartialObjectMetadata) error {
			requests.add(timers.RunFrom(ctx).Request)
			return nil
		}, timers.Options[*metav1.PartialObjectMetadata]{Name: s.name, Idle: tick, Controls: true, DisableEvents: true})))
		obj := &corev1.ConfigMap{ObjectMeta: s.meta("a")}
		Expect(cluster.Client().Create(ctx, obj)).To(Succeed())
		Eventually(requests.count).Should(Equal(1))
		obj.Annotations = map[string]string{timers.RunNowAnnotation: "1"}
		Expect(cluster.Client().Update(ctx, obj)).To(Succeed())
		Eventually(s.proxy.Answered).WithArguments(anyWrite, http.StatusOK).ShouldNot(BeZero())
		Eventually(requests.count).Should(Equal(2))
		Consistently(requests.all).Should(Equal([]string{"", "1"}))
	})

	It("lets a source answer only on the leader, also if its controller warms up", func() {
		s := newSite(mayWatch, mayPatch, testkit.Rule(schema.GroupResource{Group: "coordination.k8s.io", Resource: "leases"}, "get", "create", "update"))
		s.create("a", requested("1"))
		s.newManager(func(o *manager.Options) {
			o.LeaderElection, o.LeaderElectionID, o.LeaderElectionNamespace = true, "lock", s.namespace
			o.RetryPeriod, o.Controller.EnableWarmup = new(4*tick), new(true)
		})
		var reconciled journal[string]
		Expect(ctrl.NewControllerManagedBy(s.mgr).Named(s.name).WatchesRawSource(must(timers.NewSource(s.mgr, &widget{}, never(options{Name: s.name})))).
			Complete(reconcile.Func(func(_ context.Context, req ctrl.Request) (ctrl.Result, error) {
				reconciled.add(req.Name)
				return ctrl.Result{}, nil
			}))).To(Succeed())
		standby := s.proxy.Fail(tenuretest.Match{Path: "/leases"}, http.StatusServiceUnavailable)
		DeferCleanup(testkit.Run(s.mgr))
		Eventually(s.proxy.Open).WithArguments(watches).ShouldNot(BeZero())
		Eventually(standby.Hits).Should(BeNumerically(">", 3))
		Expect(s.proxy.Count(patches)).To(BeZero())
		standby.Heal()
		Eventually(s.result("a", "1")).Should(Equal(controls.Enqueued))
		Eventually(reconciled.all).Should(Equal([]string{"a"}))
	})
})
