package peering_test

import (
	"context"
	"sync/atomic"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/tenure-operator/tenure/internal/testing/testapi"
	"github.com/tenure-operator/tenure/internal/testing/testkit"
	"github.com/tenure-operator/tenure/pkg/peering"
	"github.com/tenure-operator/tenure/pkg/tenuretest"
)

var _ = Describe("A peer from New", func() {
	var (
		a     *arena
		proxy *tenuretest.Proxy
		mgr   manager.Manager
		opts  peering.Options
		calls *atomic.Int32
	)
	BeforeEach(func(ctx SpecContext) {
		a, calls = newArena(ctx), new(atomic.Int32)
		proxy = must(cluster.NewProxy(a.user.Config()))
		DeferCleanup(proxy.Close)
		mgrOpts := managerOptions(a.key)
		mgrOpts.LeaderElection, mgrOpts.GracefulShutdownTimeout = false, new(time.Hour)
		mgr = must(manager.New(proxy.Config(), mgrOpts))
		opts = peering.Options{
			Name: a.key.Name, Namespace: a.key.Namespace, Identity: "by-hand",
			LeaseDuration: shortLease, RenewDeadline: 3 * time.Second, RenewInterval: 200 * time.Millisecond,
		}
	})
	newPeer := func() *peering.Peer {
		GinkgoHelper()
		peer := must(peering.New(mgr, opts))
		Expect(mgr.Add(peer)).To(Succeed())
		return peer
	}
	control := func(on manager.Manager, r reconcile.Reconciler) {
		GinkgoHelper()
		Expect(builder.ControllerManagedBy(on).For(&testapi.Widget{}).Complete(r)).To(Succeed())
	}
	// linger adds a Runnable to the stock manager that returns only when it is let.
	linger := func() (letFinish func()) {
		finish, letFinish := latch()
		Expect(mgr.Add(plainRunnable(func(context.Context) error {
			<-finish
			return nil
		}))).To(Succeed())
		return letFinish
	}

	It("gates only what it is given", func(ctx SpecContext) {
		holder := a.lead("holder")
		opts.ReleaseOnCancel = true
		peer := newPeer()
		var ungated, terms atomic.Int32
		control(peer.Manager(), counting[reconcile.Request](calls))
		control(mgr, counting[reconcile.Request](&ungated))
		Expect(peer.Add(eachTerm(func(context.Context) error { terms.Add(1); return nil }))).To(Succeed())
		stop := testkit.Run(mgr)
		DeferCleanup(stop)

		a.createWidget(ctx, "w")
		Eventually(ungated.Load).Should(BeEquivalentTo(1))
		Consistently(func() int32 { return calls.Load() + terms.Load() }).Should(BeZero())
		Expect(peer.Manager().Elected()).NotTo(BeClosed())
		Expect(holder.stop()).To(Succeed())
		Eventually(calls.Load).Should(BeEquivalentTo(1))
		Eventually(terms.Load).Should(BeEquivalentTo(1))
		Expect(peer.Manager().Elected()).To(BeClosed())
		Expect(stop()).To(Succeed())
		Expect(a.holder()).To(BeEmpty())
	})

	It("starts its controllers cold, also if only its Manager was used", func(ctx SpecContext) {
		holder := a.lead("holder")
		peer := must(peering.New(mgr, opts))
		control(peer.Manager(), counting[reconcile.Request](calls))
		runInBackground(mgr)
		a.createWidget(ctx, "w")
		Eventually(a.candidates).Should(ContainElement("by-hand"))
		Consistently(proxy.Count).WithArguments(tenuretest.Match{Path: "/widgets"}).Should(BeZero())
		Expect(holder.stop()).To(Succeed())
		Eventually(calls.Load).Should(BeEquivalentTo(1))
	})

	DescribeTable("renews until the manager's own Runnables have returned", func(releases bool, holderAfter string) {
		opts.ReleaseOnCancel = releases
		peer, letFinish := newPeer(), linger()
		defer letFinish()
		cancel, result := runInBackground(mgr)
		Eventually(peer.Active).Should(BeTrue())
		next := a.standBy("next")
		cancel()
		Consistently(next.Active, shortLease+time.Second, 100*time.Millisecond).Should(BeFalse())
		Expect(next.stop()).To(Succeed())
		letFinish()
		Eventually(result).Should(Receive(Succeed()))
		Expect(a.holder()).To(Equal(holderAfter))
		Expect(a.candidates()).To(BeEmpty())
	}, Entry("and leaves the lock to expire", false, "by-hand"), Entry("and releases it with ReleaseOnCancel", true, ""))

	It("ends the manager with no graceful stop when the Lease is lost", func() {
		peer, letFinish := newPeer(), linger()
		defer letFinish()
		_, result := runInBackground(mgr)
		Eventually(peer.Active).Should(BeTrue())
		cut := proxy.Cut(onLeases())
		Eventually(result).Should(Receive(MatchError(peering.ErrLeaseLost)))
		Expect(cut.Hits()).NotTo(BeZero())
	})

	It("refuses to compete with its own manager, also one that is wrapped", func() {
		electing := must(manager.New(a.user.Config(), managerOptions(a.key)))
		for _, each := range []manager.Manager{electing, &struct{ manager.Manager }{electing}} {
			Expect(peering.New(each, opts)).Error().To(MatchError(ContainSubstring("set its LeaderElection to false")))
		}
	})

	It("cannot pause", func() {
		opts.OnTermEnd = peering.TermEndPause
		Expect(peering.New(mgr, opts)).Error().To(MatchError(ContainSubstring("replace ctrl.NewManager with peering.NewManager")))
	})

	DescribeTable("refuses a bare gate, and shows the change", func(ctx SpecContext, besideAnother bool) {
		peer := newPeer()
		control(mgr, peer.Gate(counting[reconcile.Request](calls)))
		if besideAnother {
			control(peer.Manager(), counting[reconcile.Request](new(atomic.Int32)))
			a.createWidget(ctx, "w")
		}
		_, result := runInBackground(mgr)
		Eventually(result).Should(Receive(MatchError(ContainSubstring("NewControllerManagedBy(peer.Manager())"))))
		Expect(calls.Load()).To(BeZero())
	}, Entry("before there is any object", false), Entry("beside a controller that is wired well", true))

	It("lets a gate stay on a controller of its Manager, also inside a wrapper", func(ctx SpecContext) {
		peer := newPeer()
		control(peer.Manager(), reconcile.Func(peer.Gate(counting[reconcile.Request](calls)).Reconcile))
		a.createWidget(ctx, "w")
		runInBackground(mgr)
		Eventually(calls.Load).Should(BeEquivalentTo(1))
	})
})
