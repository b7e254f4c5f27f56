package peering_test

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"strconv"
	"sync/atomic"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/tenure-operator/tenure/internal/election"
	"github.com/tenure-operator/tenure/internal/testing/testapi"
	"github.com/tenure-operator/tenure/internal/testing/testkit"
	"github.com/tenure-operator/tenure/pkg/peering"
	"github.com/tenure-operator/tenure/pkg/timers"
)

type warmup func(context.Context) error

func (f warmup) Warmup(ctx context.Context) error { return f(ctx) }
func (warmup) Start(context.Context) error        { return nil }
func (warmup) Restartable() bool                  { return true }

type moodyCache struct {
	cache.Cache
	serving *atomic.Bool
}

func (c moodyCache) CanServe() error {
	if !c.serving.Load() {
		return errors.New("no namespace has synced")
	}
	return nil
}

var _ = Describe("Handing over", func() {
	var a *arena
	BeforeEach(func(ctx SpecContext) { a = newArena(ctx) })

	It("passes the work to a standby when the holder stops, and leaves only a free lock behind", func(ctx SpecContext) {
		a.createWidget(ctx, "w")
		first := a.lead("first")
		second := a.standBy("second")
		Eventually(first.reconciled).Should(HaveKey("w"))
		Expect(second.reconciled()).To(BeEmpty())
		Expect(first.mgr.Elected()).To(BeClosed())
		Expect(second.mgr.Elected()).NotTo(BeClosed())
		Expect(second.LivenessCheck()(nil)).To(Succeed())
		Expect(second.ReadinessCheck()(nil)).To(Succeed())

		Expect(first.stop()).To(Succeed())
		Eventually(second.reconciled).Should(HaveKey("w"))
		Expect(first.endCauses()).To(HaveExactElements(MatchError(peering.ErrShuttingDown)))
		Expect(first.termNumbers()).To(Equal([]int64{1}))
		Eventually(second.termNumbers).Should(Equal([]int64{2}))
		Expect(first.state()).To(Equal(peering.StateStopped))

		Expect(second.stop()).To(Succeed())
		Expect(a.holder()).To(BeEmpty())
		Expect(a.candidates()).To(BeEmpty())
	})

	It("pauses for a higher priority and resumes without a restart, and reports each step", func(ctx SpecContext) {
		low := a.lead("low")
		seen := make(chan peering.State, 100)
		go func() {
			defer close(seen)
			for status := range low.Changes(ctx) {
				seen <- status.State
			}
		}()
		Eventually(seen).Should(Receive(Equal(peering.StateActive)))

		high := a.lead("high", priority(10))
		Eventually(seen).Should(Receive(Equal(peering.StateStandby)))
		Eventually(low.Status).Should(And(HaveField("Holder", "high"), HaveField("OutrankedBy", "high"), HaveField("Term", int64(0))))
		Expect(low.Active()).To(BeFalse())
		Expect(low.endCauses()).To(HaveExactElements(MatchError(peering.ErrPaused)))
		Eventually(a.metric).WithArguments("active").Should(Equal(1.0))
		Expect(a.metric("state", "state", "Standby")).To(Equal(1.0))

		Expect(high.stop()).To(Succeed())
		Eventually(low.termNumbers).Should(Equal([]int64{1, 3}))
		Eventually(a.eventReasons).Should(ContainElements("TermStarted", "TermStarted", "TermEnding"))

		Expect(low.stop()).To(Succeed())
		Eventually(seen).Should(Receive(Equal(peering.StateStopped)))
		Eventually(seen).Should(BeClosed())
		Expect(a.workTurns()).To(Equal([]string{"low", "high", "low"}))
		Expect(a.metric("active")).To(BeZero())
		Expect(a.metric("terms_total")).To(Equal(3.0))
		Expect(a.metric("drain_duration_seconds")).To(Equal(3.0))
		Expect(a.metric("leases_lost_total")).To(BeZero())
	})

	It("keeps renewing through a shutdown that drains for twice the lease duration", func(ctx SpecContext) {
		finish, letFinish := latch()
		defer letFinish()
		slow := a.lead("slow", short, func(r *replica) { r.onReconcile = func(context.Context) { <-finish } })
		next := a.standBy("next", short)
		a.createWidget(ctx, "w")
		Eventually(slow.reconciled).Should(HaveKey("w"))

		slow.cancel()
		Eventually(slow.state).Should(Equal(peering.StateDraining))
		Consistently(slow.state, 2*shortLease, 50*time.Millisecond).Should(Equal(peering.StateDraining))
		Expect(a.holder()).To(Equal("slow"))

		letFinish()
		Expect(slow.result()).To(Succeed())
		Eventually(next.reconciled).Should(HaveKey("w"))
	})

	It("does not release for work that outlasts the shutdown timeout", func() {
		finish, letFinish := latch()
		defer letFinish()
		stuck := a.lead("stuck", func(r *replica) {
			r.mgrOpts.GracefulShutdownTimeout = new(200 * time.Millisecond)
			r.onDrain = func(context.Context) { <-finish }
		})
		Expect(stuck.stop()).To(MatchError(ContainSubstring("work was still running 200ms after")))
		Expect(a.holder()).To(Equal("stuck"))
	})

	It("starts nothing after the pause, and runs one task per object after resuming", func(ctx SpecContext) {
		const objects = 200
		var daemons, started atomic.Int32
		low := a.lead("low", with(func(mgr *peering.Manager) {
			Expect(mgr.Add(must(timers.NewDaemon(mgr, &testapi.Widget{}, func(ctx context.Context, _ *testapi.Widget) error {
				defer a.work("low")()
				started.Add(1)
				daemons.Add(1)
				defer daemons.Add(-1)
				<-ctx.Done()
				return nil
			}, timers.DaemonOptions[*testapi.Widget]{Name: "daemon", Grace: time.Millisecond})))).To(Succeed())
		}))

		var high *replica
		for i := range objects - 1 {
			a.createWidget(ctx, "w"+strconv.Itoa(i))
			if i == objects/4 {
				Eventually(daemons.Load).ShouldNot(BeZero())
				high = a.start("high", priority(1))
			}
		}
		Eventually(high.Active).Should(BeTrue())
		startedAtPause, reconciledAtPause := started.Load(), low.reconciled()
		a.createWidget(ctx, "last")
		Eventually(high.reconciled).Should(HaveLen(objects))
		Expect(daemons.Load()).To(BeZero())
		Expect(started.Load()).To(Equal(startedAtPause))
		Expect(low.reconciled()).To(Equal(reconciledAtPause))

		Expect(high.stop()).To(Succeed())
		onceMore := map[string]int{}
		for name := range high.reconciled() {
			onceMore[name] = reconciledAtPause[name] + 1
		}
		Eventually(low.reconciled).Should(And(HaveLen(objects), Equal(onceMore)))
		Eventually(daemons.Load).Should(BeEquivalentTo(objects))
		Consistently(started.Load).Should(Equal(startedAtPause + objects))
	})

	It("settles on one of two equals, tells each standby who blocks it, and leaves another election alone", func() {
		one, five, alsoFive := a.start("one", priority(1)), a.start("five", priority(5)), a.start("also-five", priority(5))
		other := &arena{key: a.key, user: a.user, working: map[worker]int{}}
		other.key.Name += "-other"
		unrelated := other.lead("unrelated", priority(100))

		Eventually(func() bool { return five.Active() || alsoFive.Active() }).Should(BeTrue())
		holder, equal := five, alsoFive
		if alsoFive.Active() {
			holder, equal = alsoFive, five
		}
		Eventually(equal.Status).Should(And(HaveField("OutrankedBy", ""), HaveField("Reason", fmt.Sprintf("held by %q with priority 5", holder.name))))
		Eventually(one.Status).Should(And(HaveField("Holder", holder.name), HaveField("OutrankedBy", holder.name)))
		Consistently(a.lock, time.Second, 100*time.Millisecond).Should(HaveField("Spec.LeaseTransitions", HaveValue(BeEquivalentTo(holder.Status().Term))))
		Expect(equal.termNumbers()).To(BeEmpty())
		Expect(unrelated.termNumbers()).To(HaveLen(1))

		Expect(holder.stop()).To(Succeed())
		Eventually(equal.Active).Should(BeTrue())
	})

	It("keeps goroutines and handlers flat over a hundred terms", func(ctx SpecContext) {
		a.createWidget(ctx, "w")
		var ticks atomic.Int32
		var handlers *handlerCounter
		r := a.lead("steady", func(r *replica) {
			r.mgrOpts.NewCache = func(cfg *rest.Config, opts cache.Options) (cache.Cache, error) {
				handlers = &handlerCounter{Cache: must(cache.New(cfg, opts))}
				return handlers, nil
			}
		}, with(func(mgr *peering.Manager) {
			Expect(mgr.Add(must(timers.New(mgr, &testapi.Widget{}, func(context.Context, *testapi.Widget) error {
				ticks.Add(1)
				return nil
			}, timers.Options[*testapi.Widget]{Name: "tick", Schedule: timers.Every(5 * time.Millisecond)})))).To(Succeed())
		}))
		rival := &election.Candidate{Name: "rival", Identity: "rival", Instance: "1", Priority: 1, Duration: time.Hour}
		cycle := func(term int) {
			lease := rival.Encode(a.key, time.Now())
			Expect(cluster.Client().Create(ctx, lease)).To(Succeed())
			Eventually(r.Status).WithPolling(time.Millisecond).Should(And(HaveField("State", peering.StateStandby), HaveField("Holder", "")))
			before := ticks.Load()
			Expect(cluster.Client().Delete(ctx, lease)).To(Succeed())
			Eventually(ticks.Load).WithPolling(time.Millisecond).Should(BeNumerically(">", before))
			Eventually(func() int { return len(r.termNumbers()) }).WithPolling(time.Millisecond).Should(BeNumerically(">=", term))
		}

		cycle(2)
		goroutines, registered := runtime.NumGoroutine(), handlers.count.Load()
		Expect(registered).To(BeNumerically(">=", 2))
		for term := 3; term <= 101; term++ {
			cycle(term)
		}
		Eventually(runtime.NumGoroutine).Should(BeNumerically("<=", goroutines+10))
		Expect(handlers.count.Load()).To(Equal(registered))
	})

	It("does not give way to a higher priority until that has warmed up and can serve", func() {
		warm, finishWarmup := latch()
		defer finishWarmup()
		var serving atomic.Bool
		low := a.lead("low")
		high := a.start("high", priority(1), func(r *replica) {
			r.mgrOpts.NewCache = func(cfg *rest.Config, opts cache.Options) (cache.Cache, error) {
				return moodyCache{must(cache.New(cfg, opts)), &serving}, nil
			}
		}, with(func(mgr *peering.Manager) {
			Expect(mgr.Add(warmup(func(context.Context) error { <-warm; return nil }))).To(Succeed())
		}))

		Eventually(a.candidates).Should(ContainElement("high"))
		Expect(high.Status().Reason).To(ContainSubstring("warming up"))
		Expect(high.ReadinessCheck()(nil)).NotTo(Succeed())
		finishWarmup()
		Eventually(high.Status).Should(HaveField("Reason", ContainSubstring("no namespace has synced")))
		Consistently(low.endCauses).Should(BeEmpty())

		serving.Store(true)
		Eventually(high.Active).Should(BeTrue())
	})

	It("stops a higher priority whose warm-up fails, and keeps the holder", func() {
		low := a.lead("low")
		broken := errors.New("no such kind")
		high := a.start("high", priority(1), with(func(mgr *peering.Manager) {
			Expect(mgr.Add(warmup(func(context.Context) error { return broken }))).To(Succeed())
		}))
		Expect(high.result()).To(MatchError(broken))
		Expect(low.endCauses()).To(BeEmpty())
	})

	It("lets a laptop take over from any priority, although its manager has no election, until it exits", func() {
		pod := a.lead("pod", priority(1_000_000))
		laptop := a.lead("laptop", func(r *replica) { r.mgrOpts.LeaderElection, r.opts.Dev = false, true })
		Expect(laptop.stop()).To(Succeed())
		Eventually(pod.termNumbers).Should(HaveLen(2))
	})

	It("keeps two processes with one identity apart", func() {
		same := func(r *replica) { r.opts.Identity = "same" }
		first := a.lead("first", same)
		second := a.standBy("second", same)
		Expect(second.Status().Reason).To(ContainSubstring("another process with the identity"))
		Consistently(second.Active).Should(BeFalse())
		Expect(first.stop()).To(Succeed())
		Eventually(second.Active).Should(BeTrue())
	})

	It("rolls from the built-in election and back with never two at work", func() {
		before, stopBefore := a.startStock("stock-before")
		Eventually(a.workTurns).Should(Equal([]string{"stock-before"}))
		tenure := a.standBy("tenure", priority(10))
		Expect(tenure.Status().Reason).To(ContainSubstring("not a Tenure peer"))
		Consistently(tenure.Active).Should(BeFalse())
		Expect(before.Elected()).To(BeClosed())

		Expect(stopBefore()).To(Succeed())
		Eventually(tenure.termNumbers).ShouldNot(BeEmpty())
		after, _ := a.startStock("stock-after")
		Consistently(after.Elected(), time.Second).ShouldNot(BeClosed())

		Expect(tenure.stop()).To(Succeed())
		Eventually(a.workTurns).Should(Equal([]string{"stock-before", "tenure", "stock-after"}))
	})
})

// startStock starts a manager with the built-in election that works for as long as it leads.
func (a *arena) startStock(name string) (manager.Manager, func() error) {
	opts := managerOptions(a.key)
	opts.LeaderElectionReleaseOnCancel, opts.RetryPeriod = true, new(100*time.Millisecond)
	mgr := must(manager.New(a.user.Config(), opts))
	Expect(mgr.Add(manager.RunnableFunc(func(ctx context.Context) error {
		defer a.work(name)()
		<-ctx.Done()
		return nil
	}))).To(Succeed())
	stop := testkit.Run(mgr)
	DeferCleanup(stop)
	return mgr, stop
}
