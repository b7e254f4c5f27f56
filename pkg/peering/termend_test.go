package peering_test

import (
	"context"
	"errors"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/go-logr/logr/funcr"
	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"github.com/tenure-operator/tenure/internal/testing/testapi"
	"github.com/tenure-operator/tenure/internal/testing/testkit"
	"github.com/tenure-operator/tenure/pkg/peering"
)

func onEveryReplica(mgr manager.Manager, r reconcile.Reconciler) {
	GinkgoHelper()
	Expect(builder.ControllerManagedBy(mgr).Named("everywhere").For(&testapi.Widget{}).
		WithOptions(controller.Options{NeedLeaderElection: new(false)}).Complete(r)).To(Succeed())
}

// afterElected adds work that needs no election, and waits for one by itself. It returns once finish is closed.
func (a *arena) afterElected(name string, finish <-chan struct{}) option {
	return with(func(mgr *peering.Manager) {
		elected := mgr.Elected()
		Expect(mgr.Add(everywhere{func(ctx context.Context) error {
			select {
			case <-elected:
				defer a.work(name)()
				<-ctx.Done()
				<-finish
			case <-ctx.Done():
			}
			return nil
		}})).To(Succeed())
	})
}

// slowCache stops after all Runnables, and only once finish is closed.
type slowCache struct {
	cache.Cache
	finish <-chan struct{}
}

func (c slowCache) Start(ctx context.Context) error {
	defer func() { <-c.finish }()
	return c.Cache.Start(ctx)
}

type blockedCache struct {
	cache.Cache
	block func()
}

func (c blockedCache) CanServe() error {
	c.block()
	return nil
}

var _ = Describe("The end of a term", func() {
	var (
		a         *arena
		finish    <-chan struct{}
		letFinish func()
	)
	BeforeEach(func(ctx SpecContext) {
		a = newArena(ctx)
		finish, letFinish = latch()
	})
	JustAfterEach(func() { letFinish() })

	DescribeTable("stops the manager for a lost Lease before the rival starts", func(end peering.TermEnd) {
		letFinish()
		cut := a.lead("cut", short, proxied, onTermEnd(end), a.afterElected("cut", finish))
		rival := a.standBy("rival")
		fault := cut.proxy.Blackhole()
		Expect(cut.result()).To(MatchError(peering.ErrLeaseLost))
		Eventually(rival.Active).Should(BeTrue())
		Expect(fault.Hits()).NotTo(BeZero())
	}, Entry("under TermEndExit", peering.TermEndExit), Entry("by default", peering.TermEnd("")))

	It("does not tell a first caller of Elected that it leads, once the Lease is lost", func() {
		first := a.lead("first", short, proxied, byDefault)
		first.proxy.Cut(onLeases())
		Eventually(first.endCauses).Should(ConsistOf(MatchError(peering.ErrLeaseLost)))
		Expect(first.mgr.Elected()).NotTo(BeClosed())
		Expect(first.result()).To(MatchError(peering.ErrLeaseLost))
	})

	It("pauses for a lost Lease under TermEndPause, although Elected was called", func() {
		cut := a.lead("cut", short, proxied, onTermEnd(peering.TermEndPause))
		Expect(cut.mgr.Elected()).To(BeClosed())
		Expect(cut.Status().Unpausable).To(BeEmpty())
		fault := cut.proxy.Blackhole()
		Eventually(cut.endCauses).Should(HaveExactElements(MatchError(peering.ErrLeaseLost)))
		fault.Heal()
		Eventually(cut.termNumbers).Should(HaveLen(2))
	})

	It("ends the process by default, so that neither its memory nor its goroutines meet another term", func(ctx SpecContext) {
		letFinish()
		only := a.lead("only", short, byDefault, a.afterElected("only", finish))
		Expect(peering.Freeze(ctx, a.user.Config(), a.key, peering.FreezeOptions{Duration: time.Hour, Reason: "a backup"})).To(Succeed())
		Expect(only.exited).To(BeClosed())
		Expect(only.termNumbers()).To(HaveLen(1))
		Expect(only.err).To(And(MatchError(peering.ErrLeaseLost), MatchError(peering.ErrPaused)))
		Expect(only.err.Error()).To(And(ContainSubstring(`frozen, with the reason "a backup"`), Not(ContainSubstring("lost"))))
	})

	It("names the replica that has outranked this one", func() {
		low := a.lead("low", onTermEnd(""))
		a.lead("high", priority(7))
		Expect(low.result()).To(MatchError(peering.ErrLeaseLost))
		Expect(low.err.Error()).To(And(ContainSubstring(`"high" has the higher priority 7`), Not(ContainSubstring("lost"))))
	})

	It("leaves the lock to expire by default, since main may work on after Start, and withdraws its candidate", func() {
		holder := a.lead("holder", short, byDefault)
		next := a.standBy("next", byDefault)
		Expect(holder.stop()).To(Succeed())
		lastRenewal := a.lock().Spec.RenewTime.Time
		Expect(a.holder()).To(Equal("holder"))
		Expect(a.candidates()).To(ConsistOf("next"))
		Expect(holder.logged()).NotTo(ContainSubstring("Could not leave"))
		Eventually(next.Active).Should(BeTrue())
		Expect(a.lock().Spec.AcquireTime.Sub(lastRenewal)).To(BeNumerically(">=", shortLease))
	})

	It("cancels a reconcile in time for a short GracefulShutdownTimeout", func(ctx SpecContext) {
		holder := a.lead("holder", onTermEnd(""), func(r *replica) {
			r.mgrOpts.GracefulShutdownTimeout = new(4 * time.Second)
			r.onReconcile = func(ctx context.Context) { <-ctx.Done() }
		})
		a.createWidget(ctx, "w")
		Eventually(holder.reconciled).Should(HaveKey("w"))
		Expect(holder.stop()).To(Succeed())
		Expect(a.holder()).To(BeEmpty())
	})

	It("shows in the built-in election's gauge", func() {
		holder := a.lead("holder", onTermEnd(""))
		status := func() float64 { return testkit.Metric("leader_election_master_status", "name", a.key.Name) }
		Eventually(status).Should(Equal(1.0))
		Expect(holder.stop()).To(Succeed())
		Expect(status()).To(BeZero())
	})

	It("stops a source at once, although its controller still drains", func() {
		started := make(chan context.Context, 1)
		holder := a.lead("holder", byDefault, func(r *replica) { r.onDrain = func(context.Context) { <-finish } }, with(func(mgr *peering.Manager) {
			Expect(builder.ControllerManagedBy(mgr).Named("consumer").WatchesRawSource(source.Func(func(ctx context.Context, _ requestQueue) error {
				started <- ctx
				return nil
			})).Complete(counting[reconcile.Request](new(atomic.Int32)))).To(Succeed())
		}))
		var consuming context.Context
		Eventually(started).Should(Receive(&consuming))
		Expect(consuming.Err()).To(Succeed())
		holder.cancel()
		Eventually(consuming.Done()).Should(BeClosed())
		Eventually(holder.state).Should(Equal(peering.StateDraining))
	})

	It("releases the lock to a higher priority only after everything has stopped, under TermEndExit", func() {
		cacheFinish, letCacheFinish := latch()
		defer letCacheFinish()
		low := a.lead("low", short, onTermEnd(peering.TermEndExit), a.afterElected("low", finish), func(r *replica) {
			r.mgrOpts.NewCache = func(cfg *rest.Config, opts cache.Options) (cache.Cache, error) {
				return slowCache{must(cache.New(cfg, opts)), cacheFinish}, nil
			}
		})
		high := a.start("high", priority(1))
		Eventually(low.endCauses).Should(HaveExactElements(MatchError(peering.ErrPaused)))
		Consistently(a.holder, shortLease+time.Second, 100*time.Millisecond).Should(Equal("low"))
		letFinish()
		Eventually(low.logged).Should(ContainSubstring("Stopping and waiting for caches"))
		Consistently(a.holder).Should(Equal("low"))

		letCacheFinish()
		Expect(low.result()).To(And(MatchError(peering.ErrLeaseLost), MatchError(peering.ErrPaused)))
		Eventually(high.Active).Should(BeTrue())
		Expect(a.candidates()).To(ConsistOf("high"))
	})

	DescribeTable("releases the lock last at a shutdown", func(end peering.TermEnd) {
		r := a.lead("holder", onTermEnd(end), a.afterElected("holder", finish))
		next := a.standBy("next")
		r.cancel()
		Eventually(r.endCauses).Should(HaveExactElements(MatchError(peering.ErrShuttingDown)))
		Consistently(a.holder).Should(Equal("holder"))
		letFinish()
		Expect(r.result()).To(Succeed())
		Eventually(next.Active).Should(BeTrue())
	}, Entry("under TermEndExit", peering.TermEndExit), Entry("by default", peering.TermEnd("")))

	DescribeTable("keeps the lock under TermEndExit if a Runnable outlasts the manager's timeout", func(timeout time.Duration) {
		r := a.lead("holder", onTermEnd(peering.TermEndExit), a.afterElected("holder", finish), func(r *replica) { r.mgrOpts.GracefulShutdownTimeout = &timeout })
		Eventually(a.workTurns).ShouldNot(BeEmpty())
		Expect(r.stop()).To(MatchError(context.DeadlineExceeded))
		Expect(a.holder()).To(Equal("holder"))
	}, Entry("of 200ms", 200*time.Millisecond), Entry("of zero", time.Duration(0)))

	It("stops a peer that was wired by hand under TermEndExit", func() {
		opts := managerOptions(a.key)
		opts.LeaderElection = false
		mgr := must(manager.New(a.user.Config(), opts))
		peer := must(peering.New(mgr, peering.Options{Name: a.key.Name, Namespace: a.key.Namespace, OnTermEnd: peering.TermEndExit, ReleaseOnCancel: true}))
		Expect(mgr.Add(peer)).To(Succeed())
		stop := testkit.Run(mgr)
		Eventually(peer.Active).Should(BeTrue())
		a.lead("high", priority(1))
		Eventually(peer.Status).Should(HaveField("State", peering.StateStopped))
		Eventually(mgr.Add).WithArguments(everywhere{sweepOnce}).ShouldNot(Succeed())
		Expect(stop()).To(MatchError(peering.ErrLeaseLost))
	})

	It("pauses with Once and EachTerm, and repeats a Once only if it was interrupted", func() {
		var finished, interrupted, each atomic.Int32
		low := a.lead("low", with(func(mgr *peering.Manager) {
			Expect(errors.Join(
				mgr.Add(peering.Once(func(context.Context) error { finished.Add(1); return nil })),
				mgr.Add(peering.Once(func(ctx context.Context) error {
					if interrupted.Add(1) == 1 {
						<-ctx.Done()
					}
					return nil
				})),
				mgr.Add(peering.EachTerm(func(context.Context) error { each.Add(1); return nil })),
			)).To(Succeed())
		}))
		Expect(low.Status().Unpausable).To(BeEmpty())
		counts := func() []int32 { return []int32{finished.Load(), interrupted.Load(), each.Load()} }
		for _, want := range [][]int32{{1, 1, 1}, {1, 2, 2}} {
			Eventually(counts).Should(Equal(want))
			Expect(a.lead("high", priority(1)).stop()).To(Succeed())
		}
		Eventually(counts).Should(Equal([]int32{1, 2, 3}))
		Consistently(counts).Should(Equal([]int32{1, 2, 3}))
	})

	It("names a Once that fails", func() {
		r := a.lead("holder")
		Expect(r.mgr.Add(peering.Once(failToMigrate))).To(Succeed())
		Expect(r.result()).To(MatchError(ContainSubstring("failToMigrate: no such column")))
	})
})

func failToMigrate(context.Context) error { return errors.New("no such column") }

var _ = DescribeTable("The election keeps its term", func(ctx SpecContext, blockIn func(*replica, func())) {
	a := newArena(ctx)
	unblocked, unblock := latch()
	defer unblock()
	var blocking, blocked atomic.Bool
	r := a.lead("holder", short, proxied, func(r *replica) {
		blockIn(r, func() {
			if blocking.Load() {
				blocked.Store(true)
				<-unblocked
			}
		})
	})
	blocking.Store(true)
	r.proxy.Fail(a.lockWrites(1), http.StatusInternalServerError) // something to log
	Eventually(blocked.Load).Should(BeTrue())
	Consistently(r.Active, shortLease+time.Second, 50*time.Millisecond).Should(BeTrue())
},
	Entry("while asking the cache blocks", func(r *replica, block func()) {
		r.mgrOpts.NewCache = func(cfg *rest.Config, opts cache.Options) (cache.Cache, error) {
			return blockedCache{must(cache.New(cfg, opts)), block}, nil
		}
	}),
	Entry("while the logger blocks", func(r *replica, block func()) {
		r.mgrOpts.Logger = funcr.New(func(string, string) { block() }, funcr.Options{})
	}),
)
