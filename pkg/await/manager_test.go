package await_test

import (
	"context"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	coordinationv1 "k8s.io/api/coordination/v1"
	eventsv1 "k8s.io/api/events/v1"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/tenure-operator/tenure/internal/testing/testapi"
	"github.com/tenure-operator/tenure/internal/testing/testkit"
	"github.com/tenure-operator/tenure/pkg/await"
	"github.com/tenure-operator/tenure/pkg/peering"
	"github.com/tenure-operator/tenure/pkg/timers"
)

var _ = Describe("A wait under a manager", func() {
	var (
		f    *fixture
		opts manager.Options
	)
	BeforeEach(func(ctx SpecContext) {
		f = newFixture(ctx, "list", "watch")
		opts = testkit.ManagerOptions(scheme)
		opts.Cache.DefaultNamespaces = map[string]cache.Config{f.namespace: {}}
		opts.GracefulShutdownTimeout = new(2 * time.Minute) // longer than any grace here
	})

	// succeedsInTheGrace stops mgr during a wait in its work, and only then meets the condition.
	succeedsInTheGrace := func(ctx context.Context, mgr manager.Manager, waiter *await.Waiter, result <-chan error) {
		GinkgoHelper()
		stop := testkit.Run(mgr)
		DeferCleanup(stop)
		Eventually(waiter.Status).Should(HaveField("Open", 1))
		outside := background(func() error { return await.Until(ctx, waiter, f.named("w"), isDone) })

		stopped := background(stop)
		Eventually(outside).Should(Receive(MatchError(await.ErrStopped)))
		Expect(waiter.Status().State).To(Equal(await.StateStopped))
		Consistently(result).ShouldNot(Receive())
		Expect(stopped).NotTo(Receive())
		f.set(ctx, "w", "done")
		Eventually(result).Should(Receive(Succeed()))
		Eventually(stopped).Should(Receive(Succeed()))
	}

	It("goes on in a timer's run after the manager has begun to stop", func(ctx SpecContext) {
		mgr := must(manager.New(f.user.Config(), opts))
		waiter := must(await.New(mgr))
		f.create(ctx, "w")
		result := make(chan error, 1)
		Expect(mgr.Add(must(timers.New(mgr, &testapi.Widget{}, func(ctx context.Context, widget *testapi.Widget) error {
			result <- await.Until(ctx, waiter, widget, isDone)
			return nil
		}, timers.Options[*testapi.Widget]{
			Name: "waits", Schedule: timers.Every(time.Hour), Grace: time.Minute,
		})))).To(Succeed())
		succeedsInTheGrace(ctx, mgr, waiter, result)
	})

	It("goes on in a gated reconcile after the manager has begun to stop", func(ctx SpecContext) {
		f.grant(ctx,
			testkit.Rule(coordinationv1.Resource("leases"), "get", "list", "watch", "create", "update", "delete"),
			testkit.Rule(eventsv1.Resource("events"), "create", "patch"))
		opts.LeaderElection, opts.LeaderElectionID, opts.LeaderElectionNamespace = true, "waits", f.namespace
		mgr := must(peering.NewManager(f.user.Config(), opts, peering.Options{LeaseDuration: 5 * time.Minute, Grace: time.Minute}))
		waiter := must(await.New(mgr))
		f.create(ctx, "w")
		result := make(chan error, 1)
		Expect(builder.ControllerManagedBy(mgr).For(&testapi.Widget{}).Complete(reconcile.Func(
			func(ctx context.Context, _ reconcile.Request) (reconcile.Result, error) {
				result <- await.Until(ctx, waiter, f.named("w"), isDone)
				return reconcile.Result{}, nil
			}))).To(Succeed())
		succeedsInTheGrace(ctx, mgr, waiter, result)
	})

	It("returns ErrStopped in a reconcile and outside one when the manager stops", func(ctx SpecContext) {
		mgr := must(manager.New(f.user.Config(), opts))
		waiter := must(await.New(mgr))
		Expect(mgr.Add(waiter)).To(Succeed())
		f.create(ctx, "w")
		inside := make(chan error, 1)
		Expect(builder.ControllerManagedBy(mgr).For(&testapi.Widget{}).Complete(reconcile.Func(
			func(ctx context.Context, _ reconcile.Request) (reconcile.Result, error) {
				inside <- await.Until(ctx, waiter, f.named("w"), isDone)
				return reconcile.Result{}, nil
			}))).To(Succeed())
		outside := background(func() error { return await.Until(context.Background(), waiter, f.named("w"), isDone) })
		Expect(await.Deleted(ctx, waiter, f.named("absent"))).To(Succeed(), "waits work before the manager starts")

		stop := testkit.Run(mgr)
		DeferCleanup(stop)
		Eventually(waiter.Status).Should(HaveField("Open", 2))
		Expect(stop()).To(Succeed())
		Expect(inside).To(Receive(MatchError(await.ErrStopped)))
		Eventually(outside).Should(Receive(MatchError(await.ErrStopped)))
	})
})
