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
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/tenure-operator/tenure/internal/testing/testapi"
	"github.com/tenure-operator/tenure/internal/testing/testkit"
	"github.com/tenure-operator/tenure/pkg/peering"
	"github.com/tenure-operator/tenure/pkg/timers"
)

func onTermEnd(end peering.TermEnd) option { return func(r *replica) { r.opts.OnTermEnd = end } }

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
		a           *arena
		finish      <-chan struct{}
		letFinish   func()
		namesItself = ContainSubstring("termend_test.go:")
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
		Expect(cut.Status().Unpausable).To(ConsistOf(namesItself))
		fault := cut.proxy.Blackhole()
		Expect(cut.result()).To(MatchError(peering.ErrLeaseLost))
		Eventually(rival.Active).Should(BeTrue())
		Expect(fault.Hits()).NotTo(BeZero())
		if end == "" {
			Expect(cut.err).To(MatchError(namesItself))
		}
	}, Entry("under TermEndExit", peering.TermEndExit), Entry("if unset and Elected was called", peering.TermEnd("")))

	It("does not tell a first caller of Elected that it leads, once the Lease is lost", func() {
		first := a.lead("first", short, proxied)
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

	It("pauses for a higher priority if unset, and logs who called Elected", func() {
		low := a.lead("low")
		Expect(low.mgr.Elected()).To(BeClosed())
		a.lead("high", priority(1))
		Eventually(low.logged).Should(MatchRegexp(`Pausing, but .*termend_test.go:\d+`))
		Consistently(low.exited).ShouldNot(BeClosed())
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

		lists := a.metric("catch_up_lists_total")
		letCacheFinish()
		Expect(low.result()).To(And(MatchError(peering.ErrLeaseLost), MatchError(peering.ErrPaused)))
		Eventually(high.Active).Should(BeTrue())
		Expect(a.candidates()).To(ConsistOf("high"))
		Expect(a.metric("catch_up_lists_total")).To(Equal(lists), "its marks outlive its cache")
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
	}, Entry("under TermEndExit", peering.TermEndExit), Entry("if unset and Elected was called", peering.TermEnd("")))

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
		peer := must(peering.New(mgr, peering.Options{Name: a.key.Name, Namespace: a.key.Namespace, OnTermEnd: peering.TermEndExit}))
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

var _ = Describe("A standby", func() {
	var a *arena
	BeforeEach(func(ctx SpecContext) {
		a = newArena(ctx)
		Expect(a.user.Grant(ctx, a.grant(configMapRule))).To(Succeed())
		Expect(cluster.Client().Create(ctx, a.configMap("c", ""))).To(Succeed())
	})
	newTimer := func(mgr manager.Manager, runs *atomic.Int32) manager.Runnable {
		return must(timers.New(mgr, &corev1.ConfigMap{}, func(context.Context, *corev1.ConfigMap) error { runs.Add(1); return nil },
			timers.Options[*corev1.ConfigMap]{Name: "tick", Schedule: timers.Every(time.Hour)}))
	}

	It("does not cache a timer's kind if warm-up is off", func() {
		holder := a.lead("holder")
		var runs atomic.Int32
		next := a.standBy("next", proxied, func(r *replica) { r.mgrOpts.Controller.EnableWarmup = new(false) },
			with(func(mgr *peering.Manager) { Expect(mgr.Add(newTimer(mgr, &runs))).To(Succeed()) }))
		Consistently(next.proxy.Count).WithArguments(configMapWatches).Should(BeZero())
		Expect(holder.stop()).To(Succeed())
		Eventually(runs.Load).ShouldNot(BeZero())
	})

	It("does not cache a timer's kind under the built-in election, unless warm-up is on", func() {
		holder := a.lead("holder")
		proxy := must(cluster.NewProxy(a.user.Config()))
		DeferCleanup(proxy.Close)
		opts := managerOptions(a.key)
		opts.RetryPeriod = new(100 * time.Millisecond)
		mgr := must(manager.New(proxy.Config(), opts))
		var runs atomic.Int32
		Expect(mgr.Add(newTimer(mgr, &runs))).To(Succeed())
		DeferCleanup(testkit.Run(mgr))
		Consistently(proxy.Count, time.Second).WithArguments(configMapWatches).Should(BeZero())
		Expect(holder.stop()).To(Succeed())
		Eventually(runs.Load).ShouldNot(BeZero())
	})
})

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
