package pairs

import (
	"context"
	"fmt"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/tenure-operator/tenure/internal/testing/testapi"
	"github.com/tenure-operator/tenure/pkg/timers"
)

var _ = Describe("Shards", func() {
	var s scene
	BeforeEach(func(ctx SpecContext) {
		s = newScene(ctx)
		s.shards = 8
	})
	shardsOf := func(o *operator) func() []int { return func() []int { return o.Peer().Status().Shards } }
	// startBoth returns once each has half of the shards.
	startBoth := func(setup func(name string, o *operator)) (first, second *operator) {
		first, second = s.newOperator("first", 0), s.newOperator("second", 0)
		setup("first", first)
		setup("second", second)
		first.start()
		second.start()
		Eventually(shardsOf(first)).Should(HaveLen(s.shards / 2))
		Eventually(shardsOf(second)).Should(HaveLen(s.shards / 2))
		return first, second
	}

	It("run a timer that is a singleton on the leader, and need no name for a controller with a timer source", func(ctx SpecContext) {
		s.sharded, s.singletons = "", "pair"
		for i := range 2 * s.shards {
			Expect(admin.Create(ctx, &testapi.Widget{ObjectMeta: metav1.ObjectMeta{Namespace: s.widget.Namespace, Name: fmt.Sprint("w", i)}})).To(Succeed())
		}
		var runners diary
		singletons := map[string]*timers.Timer[*testapi.Widget]{}
		leader, member := startBoth(func(name string, o *operator) {
			opts := timers.Options[*testapi.Widget]{Name: "pair", Schedule: timers.Every(100 * time.Millisecond)}
			singletons[name] = must(timers.New(o, &testapi.Widget{}, func(context.Context, *testapi.Widget) error {
				runners.add(name)
				return nil
			}, opts))
			Expect(o.Add(singletons[name])).To(Succeed())
			opts.Name = "ticks"
			Expect(ctrl.NewControllerManagedBy(o).For(&testapi.Widget{}).WatchesRawSource(must(timers.NewSource(o, &testapi.Widget{}, opts))).
				WithOptions(controller.Options{MaxConcurrentReconciles: 2}).
				Complete(reconcile.Func(func(context.Context, ctrl.Request) (ctrl.Result, error) { return ctrl.Result{}, nil }))).To(Succeed())
		})
		order := []string{"first", "second"}
		if member.Peer().Active() {
			leader, order = member, []string{"second", "first"}
		}
		Eventually(singletons[order[0]].Status).Should(HaveField("Tasks", 2*s.shards+1))
		Eventually(runners.read).Should(Equal(order[:1]))
		Expect(leader.stop()).To(Succeed())
		Eventually(runners.read).Should(Equal(order))
	})

	It("run a timer that only the leader adds for all objects", func(ctx SpecContext) {
		for i := range 2 * s.shards {
			Expect(admin.Create(ctx, &testapi.Widget{ObjectMeta: metav1.ObjectMeta{Namespace: s.widget.Namespace, Name: fmt.Sprint("w", i)}})).To(Succeed())
		}
		leader, member := startBoth(func(string, *operator) {})
		if member.Peer().Active() {
			leader = member
		}
		opts := timers.Options[*testapi.Widget]{Name: "late", Schedule: timers.Every(time.Hour)}
		late := must(timers.New(leader, &testapi.Widget{}, func(context.Context, *testapi.Widget) error { return nil }, opts))
		Expect(leader.Add(late)).To(Succeed())
		Eventually(late.Status).Should(HaveField("Tasks", 2*s.shards+1))
	})

	It("do not bring back the requests of a namespace that has been deselected", func(ctx SpecContext) {
		var requested diary
		first, second := startBoth(func(_ string, o *operator) {
			toParents := handler.EnqueueRequestsFromMapFunc(func(_ context.Context, child client.Object) (parents []ctrl.Request) {
				for i := range 2 * s.shards {
					parents = append(parents, ctrl.Request{NamespacedName: types.NamespacedName{Namespace: child.GetNamespace(), Name: fmt.Sprint("parent", i)}})
				}
				return parents
			})
			Expect(ctrl.NewControllerManagedBy(o).Named("parents").Watches(&testapi.Widget{}, toParents).
				Complete(reconcile.Func(func(_ context.Context, req ctrl.Request) (ctrl.Result, error) {
					requested.add(req.String())
					return ctrl.Result{}, nil
				}))).To(Succeed())
		})
		Eventually(requested.read).ShouldNot(BeEmpty())
		s.label(ctx, "nobody")
		Eventually(second.namespaces.Selected).WithArguments(s.widget.Namespace).Should(BeFalse())
		Eventually(first.namespaces.Selected).WithArguments(s.widget.Namespace).Should(BeFalse())
		var before []string
		Eventually(func() (settled bool) {
			settled, before = len(before) == len(requested.read()), requested.read()
			return settled
		}).WithPolling(500 * time.Millisecond).Should(BeTrue())
		Expect(first.stop()).To(Succeed())
		Eventually(shardsOf(second)).Should(HaveLen(s.shards))
		Consistently(requested.read, time.Second).Should(Equal(before))
	})
})
