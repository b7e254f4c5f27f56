package pairs

import (
	"context"
	"net/http"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/tenure-operator/tenure/internal/testing/testapi"
	"github.com/tenure-operator/tenure/internal/testing/testkit"
	"github.com/tenure-operator/tenure/pkg/nsselector"
	"github.com/tenure-operator/tenure/pkg/peering"
	"github.com/tenure-operator/tenure/pkg/tenuretest"
)

// addFinalizing adds a reconciler that knows nothing of namespaces.
func (o *operator) addFinalizing(worked *diary) {
	GinkgoHelper()
	api := o.GetClient()
	Expect(ctrl.NewControllerManagedBy(o).For(&testapi.Widget{}).WithOptions(controller.Options{MaxConcurrentReconciles: 2}).
		Complete(reconcile.Func(func(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
			widget := &testapi.Widget{}
			if err := api.Get(ctx, request.NamespacedName, widget); err != nil {
				return reconcile.Result{}, client.IgnoreNotFound(err)
			}
			patch, edit, step := client.MergeFrom(widget.DeepCopy()), controllerutil.AddFinalizer, "live"
			if widget.DeletionTimestamp != nil {
				edit, step = controllerutil.RemoveFinalizer, "finalized"
			}
			worked.add(step)
			edit(widget, "example.com/reconciler")
			return reconcile.Result{}, api.Patch(ctx, widget, patch)
		}))).To(Succeed())
}

var _ = Describe("Under peering, with no option of nsselector's", func() {
	BeforeEach(func(ctx SpecContext) {
		Expect(user.Grant(ctx, tenuretest.Grant{Namespace: metav1.NamespaceDefault, Rules: []rbacv1.PolicyRule{
			testkit.Rule(corev1.Resource("configmaps"), "get", "list", "watch", "create", "update"),
		}})).To(Succeed())
	})

	DescribeTable("a deselected namespace's object is finalized by the next leader", func(ctx SpecContext, shards int, restarts bool) {
		s := newScene(ctx)
		s.shards = shards
		var before, after diary
		first := s.newOperator("first", 0)
		first.addFinalizing(&before)
		first.start()
		Eventually(s.stored).WithContext(ctx).Should(HaveField("Finalizers", HaveLen(1)))

		var next *operator
		if restarts {
			Expect(first.stop()).To(Succeed())
			next = s.newOperator("next", 0, func(selection *nsselector.Options, _ *ctrl.Options) {
				selection.Labels = labels.SelectorFromSet(labels.Set{"served-by": "narrower"})
			})
			next.addFinalizing(&after)
			next.start()
		} else {
			s.label(ctx, "nobody")
			next = s.newOperator("next", 0)
			next.addFinalizing(&after)
			next.start()
			Eventually(next.namespaces.Namespaces).Should(HaveLen(1))
			Expect(first.stop()).To(Succeed())
		}
		Eventually(next.state).Should(Equal(peering.StateActive))
		Eventually(next.namespaces.Status).Should(HaveField("Namespaces", ConsistOf(HaveField("State", nsselector.StateDormant))))
		Expect(admin.Delete(ctx, s.widget)).To(Succeed())
		Eventually(func() error { _, err := s.stored(ctx); return err }).Should(Satisfy(apierrors.IsNotFound))
		Expect(after.read()).To(ConsistOf("finalized"))
	},
		Entry("after a hand-over", 0, false),
		Entry("after a rollout of a narrower selection", 0, true),
		Entry("after shards have moved", 4, false),
	)

	It("an event that begins a term is delivered again if its map function could not list", func(ctx SpecContext) {
		s, late := newScene(ctx), newScene(ctx)
		late.label(ctx, s.election)
		Expect(admin.Create(ctx, s.gadget())).To(Succeed())
		o := s.newOperator("only", 0)
		refusal := o.proxy.Fail(tenuretest.Match{Path: late.widget.Namespace + "/widgets"}, http.StatusForbidden)
		var steps diary
		toWidgets := func(ctx context.Context, _ client.Object) []reconcile.Request {
			if o.GetClient().List(ctx, &testapi.WidgetList{}) != nil {
				steps.add("failed")
				return nil
			}
			return []reconcile.Request{{NamespacedName: client.ObjectKeyFromObject(s.widget)}}
		}
		Expect(ctrl.NewControllerManagedBy(o).Named("mapped").Watches(&testapi.Gadget{}, handler.EnqueueRequestsFromMapFunc(toWidgets)).
			Complete(reconcile.Func(func(context.Context, reconcile.Request) (reconcile.Result, error) {
				steps.add("reconciled")
				return reconcile.Result{}, nil
			}))).To(Succeed())
		o.start()
		Eventually(steps.read).Should(ConsistOf("failed"))

		By("failing again in a later term, whose events come from the peer")
		refusal.Heal()
		Eventually(steps.read).Should(HaveExactElements("failed", "reconciled"))
		later := newScene(ctx)
		Expect(peering.Freeze(ctx, cluster.Config(), s.lease(), peering.FreezeOptions{Duration: leaseDuration})).To(Succeed())
		refusal = o.proxy.Fail(tenuretest.Match{Path: later.widget.Namespace + "/widgets"}, http.StatusForbidden)
		later.label(ctx, s.election)
		Eventually(refusal.Hits).ShouldNot(BeZero())
		Expect(peering.Resume(ctx, cluster.Config(), s.lease())).To(Succeed())
		Eventually(steps.read).Should(ContainElements("failed", "failed"))
		Consistently(steps.read).Should(HaveExactElements("failed", "reconciled", "failed"))
		refusal.Heal()
		Eventually(steps.read).Should(HaveExactElements("failed", "reconciled", "failed", "reconciled"))
	})
})
