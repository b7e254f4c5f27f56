package peering_test

import (
	"context"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	coordinationv1 "k8s.io/api/coordination/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/tenure-operator/tenure/internal/testing/testkit"
	"github.com/tenure-operator/tenure/pkg/peering"
	"github.com/tenure-operator/tenure/pkg/tenuretest"
)

// contender is a manager of either kind, behind a proxy, that works for as long as it leads.
type contender struct {
	proxy        *tenuretest.Proxy
	begun, ended atomic.Int32
	stop         func() error
}

type managerKind func(*rest.Config, manager.Options) manager.Manager

func stockKind(cfg *rest.Config, opts manager.Options) manager.Manager {
	opts.LeaderElectionReleaseOnCancel = true
	return must(manager.New(cfg, opts))
}

func tenureKind(cfg *rest.Config, opts manager.Options) manager.Manager {
	opts.LeaderElectionReleaseOnCancel = true
	return must(peering.NewManager(cfg, opts, peering.Options{}))
}

// contend calls prepare before the manager starts. The timings are the defaults unless that sets them.
func (a *arena) contend(name string, kind managerKind, prepare func(*tenuretest.Proxy, *manager.Options)) *contender {
	c := &contender{proxy: must(cluster.NewProxy(a.user.Config()))}
	DeferCleanup(c.proxy.Close)
	opts := managerOptions(a.key)
	opts.Logger = GinkgoLogr.WithName(name)
	if prepare != nil {
		prepare(c.proxy, &opts)
	}
	mgr := kind(c.proxy.Config(), opts)
	Expect(mgr.Add(eachTerm(func(ctx context.Context) error {
		defer a.work(name)()
		c.begun.Add(1)
		<-ctx.Done()
		c.ended.Add(1)
		return nil
	}))).To(Succeed())
	c.stop = testkit.Run(mgr)
	DeferCleanup(func() {
		c.proxy.Heal()
		_ = c.stop() // the specs that depend on the result have checked it
	})
	return c
}

func (c *contender) leads() bool { return c.begun.Load() == 1 && c.ended.Load() == 0 }

func onLeases(verbs ...string) tenuretest.Match {
	return tenuretest.Match{Verbs: verbs, Path: "/leases"}
}

// pollOften keeps a lease that outlasts every Eventually, so that only a release ends it.
func pollOften(_ *tenuretest.Proxy, opts *manager.Options) {
	opts.LeaseDuration, opts.RetryPeriod = new(longLease), new(200*time.Millisecond)
}

var _ = Describe("Beside the built-in election", func() {
	var a *arena
	BeforeEach(func(ctx SpecContext) { a = newArena(ctx) })
	kinds := map[string]managerKind{"stock": stockKind, "Tenure": tenureKind}
	freeAsStock := func(ctx context.Context) {
		Eventually(func() error {
			lock := a.lock()
			lock.Spec = coordinationv1.LeaseSpec{HolderIdentity: new(""), LeaseDurationSeconds: new(int32(1)), LeaseTransitions: lock.Spec.LeaseTransitions}
			return cluster.Client().Update(ctx, lock)
		}).Should(Succeed())
	}
	// client-go does not retry a release that its own last renewal has overtaken.
	stopAndFree := func(ctx context.Context, stock *contender) {
		holder := a.holder()
		Expect(stock.stop()).To(Succeed())
		if a.holder() == holder {
			freeAsStock(ctx)
		}
	}

	// Serial, because the server has only the second that the latency leaves of a request's timeout.
	It("leads, and releases, while every request for Leases takes seconds", Label("slow"), Serial, func(ctx SpecContext) {
		const latency = 4 * time.Second
		type run struct {
			*contender
			name   string
			arena  *arena
			inject func(*tenuretest.Proxy) *tenuretest.Fault
			fault  *tenuretest.Fault
			// The counts when the replica leads under the fault.
			renewals, connections int
		}
		// The runs take half a minute at the default timings, so they share it.
		var runs []*run
		for kindName, kind := range kinds {
			for name, inject := range map[string]func(*tenuretest.Proxy) *tenuretest.Fault{
				"slow replies":  func(p *tenuretest.Proxy) *tenuretest.Fault { return p.DelayReply(onLeases(), latency) },
				"slow requests": func(p *tenuretest.Proxy) *tenuretest.Fault { return p.Delay(onLeases(), latency) },
			} {
				for _, fromTheStart := range []bool{false, true} {
					r := &run{name: kindName + " with " + name, arena: newArena(ctx), inject: inject}
					r.contender = r.arena.contend("only", kind, func(p *tenuretest.Proxy, _ *manager.Options) {
						if fromTheStart {
							r.name, r.fault = r.name+" from the start", inject(p)
						}
					})
					runs = append(runs, r)
				}
			}
		}
		for _, r := range runs {
			if r.fault == nil {
				Eventually(r.leads).Should(BeTrue(), r.name)
				r.fault = r.inject(r.proxy)
			}
		}
		for _, r := range runs {
			Eventually(r.leads).Should(BeTrue(), r.name)
		}
		// Five renewals take longer than a lease lasts.
		renewals := func(r *run) int { return r.proxy.Answered(onLeases("update"), http.StatusOK) }
		for _, r := range runs {
			r.renewals, r.connections = renewals(r), r.proxy.Connections()
		}
		for _, r := range runs {
			Eventually(renewals).WithArguments(r).Should(BeNumerically(">=", r.renewals+5), r.name)
		}

		stopped := make(chan error, len(runs))
		for _, r := range runs {
			Expect(r.leads()).To(BeTrue(), r.name)
			Expect(r.fault.Hits()).To(BeNumerically(">=", 5), r.name)
			Expect(r.proxy.Connections()).To(BeNumerically("<=", r.connections+1), "%s: only the spare connection may be new", r.name)
			go func() { stopped <- r.stop() }()
		}
		for range runs {
			Eventually(stopped).Should(Receive(Succeed()))
		}
		for _, r := range runs {
			Expect(r.arena.holder()).To(BeEmpty(), r.name)
		}
	})

	It("keeps its term through an outage of 6.5 s that begins with a renewal", func(ctx SpecContext) {
		holders := map[string]*contender{}
		for name, kind := range kinds {
			holders[name] = newArena(ctx).contend("only", kind, nil)
		}
		var outages sync.WaitGroup
		for name, holder := range holders {
			outages.Go(func() {
				defer GinkgoRecover()
				Eventually(holder.leads).Should(BeTrue(), name)
				renewals := func() int { return holder.proxy.Answered(onLeases("update"), http.StatusOK) }
				Eventually(renewals).ShouldNot(BeZero(), name)
				fault := holder.proxy.Fail(onLeases("get", "update"), http.StatusServiceUnavailable)
				Eventually(fault.Hits).ShouldNot(BeZero(), name)
				time.Sleep(6500 * time.Millisecond)
				before := renewals()
				fault.Heal()
				Eventually(renewals).Should(BeNumerically(">", before), name)
				Expect(holder.leads()).To(BeTrue(), name)
			})
		}
		outages.Wait()
	})

	It("keeps its term on the watch's word when no reply to a write ever comes", func() {
		r := a.lead("holder", proxied, func(r *replica) { r.opts.RenewDeadline, r.opts.RenewInterval = 4*time.Second, time.Second })
		fault := r.proxy.DropReply(onLeases("update"))
		Eventually(func() time.Duration {
			lock := a.lock()
			return lock.Spec.RenewTime.Sub(lock.Spec.AcquireTime.Time)
		}).Should(BeNumerically(">", 5*time.Second))
		Expect(fault.Hits()).NotTo(BeZero())
		Expect(r.endCauses()).To(BeEmpty())
	})

	for kindName, kind := range kinds {
		It(kindName+" keeps its term when a renewal is told to retry after the deadline", func() {
			holder := a.contend("holder", kind, func(_ *tenuretest.Proxy, opts *manager.Options) {
				// The request times out only at the deadline of a peer's term, so that must not wait for it.
				opts.RenewDeadline, opts.RetryPeriod = new(6*time.Second), new(3*time.Second)
			})
			Eventually(holder.leads).Should(BeTrue())
			writes := onLeases("update")
			fault := holder.proxy.Throttle(tenuretest.Match{Verbs: writes.Verbs, Path: writes.Path, Times: 1}, time.Minute)
			Eventually(fault.Hits).Should(Equal(1))
			Eventually(holder.proxy.Answered).WithArguments(writes, http.StatusOK).Should(BeNumerically(">", holder.proxy.Answered(writes, http.StatusOK)+1))
			Expect(holder.leads()).To(BeTrue())
		})

		DescribeTable(kindName+" leads and takes over when list, watch and delete", func(ctx SpecContext, inject func(*tenuretest.Proxy, tenuretest.Match) *tenuretest.Fault) {
			var fault *tenuretest.Fault
			prepare := func(p *tenuretest.Proxy, opts *manager.Options) {
				pollOften(p, opts)
				fault = inject(p, onLeases("list", "watch", "delete"))
			}
			first := a.contend("first", kind, prepare)
			Eventually(first.leads).Should(BeTrue())
			second := a.contend("second", kind, prepare)
			Eventually(second.proxy.Answered).WithArguments(onLeases("get"), http.StatusOK).ShouldNot(BeZero())
			if kindName == "stock" {
				stopAndFree(ctx, first)
			} else {
				Expect(first.stop()).To(Succeed())
			}
			Eventually(second.leads).Should(BeTrue())
			if kindName == "Tenure" { // the stock election does not use those verbs
				Expect(fault.Hits()).NotTo(BeZero())
			}
		},
			Entry("are throttled", func(p *tenuretest.Proxy, m tenuretest.Match) *tenuretest.Fault { return p.Throttle(m, time.Second) }),
			Entry("hang", (*tenuretest.Proxy).Stall),
		)
	}

	DescribeTable("takes over from a higher priority that it does not see leave", func(inject func(*tenuretest.Proxy) *tenuretest.Fault) {
		often := func(r *replica) { r.opts.RenewInterval = 200 * time.Millisecond }
		holder := a.lead("holder", often, priority(1))
		standby := a.standBy("standby", often, proxied)
		Eventually(standby.Status).Should(HaveField("OutrankedBy", "holder"))
		Eventually(standby.proxy.Open).WithArguments(onLeases("watch")).Should(Equal(2))
		fault := inject(standby.proxy)
		Eventually(fault.Hits).ShouldNot(BeZero())
		Expect(holder.stop()).To(Succeed())
		Eventually(standby.termNumbers).Should(HaveLen(1))
	},
		Entry("because its watches are silent", func(p *tenuretest.Proxy) *tenuretest.Fault { return p.Stall(onLeases("watch")) }),
		Entry("because its lists hang too", func(p *tenuretest.Proxy) *tenuretest.Fault { return p.Stall(onLeases("list", "watch")) }),
		Entry("because its watches ended and it is throttled", func(p *tenuretest.Proxy) *tenuretest.Fault {
			fault := p.Throttle(onLeases("list", "watch"), time.Second)
			p.Cut(onLeases("watch")).Heal()
			return fault
		}),
	)

	It("takes over ahead of a watch that lags, and keeps the term when the old events come", func() {
		often := func(r *replica) { r.opts.RenewInterval = 200 * time.Millisecond }
		holder := a.lead("holder", often)
		standby := a.standBy("standby", often, proxied)
		fault := standby.proxy.Lag(onLeases("watch"), time.Hour)
		Eventually(standby.proxy.Answered).WithArguments(onLeases("get"), http.StatusOK).Should(BeNumerically(">", 2))
		Expect(holder.stop()).To(Succeed())
		Eventually(standby.termNumbers).Should(HaveLen(1))
		Expect(fault.Hits()).NotTo(BeZero())
		fault.Heal()
		Consistently(standby.endCauses).Should(BeEmpty())
	})

	It("is not waited for after it has left, although it could not delete its candidate", func() {
		holder := a.lead("holder", priority(1), proxied)
		standby := a.standBy("standby")
		Eventually(standby.Status).Should(HaveField("OutrankedBy", "holder"))
		fault := holder.proxy.Throttle(onLeases("delete"), time.Second)
		Expect(holder.stop()).To(Succeed())
		Eventually(standby.termNumbers).Should(HaveLen(1))
		Expect(fault.Hits()).NotTo(BeZero())
		Expect(holder.logged()).NotTo(ContainSubstring("Could not leave"))
	})

	DescribeTable("leads with few permissions, says what more would bring, and uses them once granted", func(ctx SpecContext, rules func(lock string) []rbacv1.PolicyRule, missing string) {
		a.user = must(cluster.NewUser(ctx, "chart", a.grant(append(rules(a.key.Name), eventRule, widgetRule)...)))
		first := a.lead("first")
		second := a.standBy("second", proxied)
		Expect(second.ReadinessCheck()(nil)).To(Succeed())
		advice := MatchRegexp(`may not ` + missing + ` Leases in namespace \S+ \(403\): .*; grant ` + missing)
		Eventually(second.Status).Should(HaveField("LastError", MatchError(advice)))

		Expect(first.stop()).To(Succeed())
		Expect(first.logged()).NotTo(ContainSubstring("Could not leave"))
		Eventually(second.termNumbers).Should(HaveLen(1))
		Expect(a.candidates()).To(BeEmpty())
		Eventually(second.proxy.Answered).WithArguments(onLeases(), http.StatusForbidden).Should(BeNumerically(">=", 3))
		Expect(second.logged()).To(advice)
		Expect(strings.Count(second.logged(), "(403)")).To(BeNumerically("<=", 2), "once for each watch")

		Expect(a.user.Grant(ctx, a.grant(leaseRule))).To(Succeed())
		Eventually(second.Status).Should(HaveField("LastError", Succeed()))
		Eventually(a.candidates).Should(ConsistOf("second"))
		a.lead("better", priority(1))
	},
		Entry("get, create and update", func(string) []rbacv1.PolicyRule {
			return []rbacv1.PolicyRule{testkit.Rule(leases, "get", "create", "update")}
		}, "list"),
		Entry("get and update of the lock alone", func(lock string) []rbacv1.PolicyRule {
			named := testkit.Rule(leases, "get", "update")
			named.ResourceNames = []string{lock}
			return []rbacv1.PolicyRule{named, testkit.Rule(leases, "create")}
		}, "list"),
		Entry("all but delete", func(string) []rbacv1.PolicyRule {
			return []rbacv1.PolicyRule{testkit.Rule(leases, "get", "list", "watch", "create", "update")}
		}, "delete"),
	)

	Describe("a lock that a stock replica frees", func() {
		// freeAsStock writes what client-go's release does.
		waitsForDrain := HaveField("Reason", ContainSubstring(`someone else freed the lock of "holder"`))

		It("is not taken before the holder has drained, even by a replica that never saw it held", func() {
			stock := a.contend("stock", stockKind, func(_ *tenuretest.Proxy, opts *manager.Options) {
				opts.LeaseDuration, opts.RenewDeadline, opts.RetryPeriod = new(time.Minute), new(50*time.Second), new(40*time.Second)
			})
			Eventually(stock.leads).Should(BeTrue())
			// The stock replica stops working, and its release is held up until after the take-over.
			fault := stock.proxy.Stall(onLeases())
			stopped := make(chan error, 1)
			go func() { stopped <- stock.stop() }()
			Eventually(fault.Hits).ShouldNot(BeZero())
			Eventually(func() error { // its first renewal may still be on its way
				expiring := a.lock()
				expiring.Spec.LeaseDurationSeconds = new(int32(1))
				return cluster.Client().Update(context.Background(), expiring)
			}).Should(Succeed())

			finish, letFinish := latch()
			defer letFinish()
			holder := a.lead("holder", func(r *replica) { r.onDrain = func(context.Context) { <-finish } })
			standby := a.standBy("standby")
			fault.Heal()
			Eventually(stopped).Should(Receive())
			Eventually(holder.endCauses).Should(HaveExactElements(MatchError(peering.ErrLeaseLost)))

			newcomer := a.start("newcomer")
			Eventually(standby.Status).Should(waitsForDrain)
			Eventually(newcomer.Status).Should(waitsForDrain)
			Consistently(a.holder).Should(BeEmpty())

			holder.cancel()
			letFinish()
			Expect(holder.result()).To(Succeed())
			Eventually(func() bool { return standby.Active() || newcomer.Active() }).Should(BeTrue())
		})

		It("is taken once the lease of a holder that is cut off has run out", func(ctx SpecContext) {
			holder := a.lead("holder", short, proxied)
			standby := a.standBy("standby")
			fault := holder.proxy.Blackhole()
			freeAsStock(ctx)
			Eventually(standby.termNumbers).Should(HaveLen(1))
			Expect(fault.Hits()).NotTo(BeZero())
			Expect(holder.endCauses()).To(HaveLen(1))
		})

		It("stays frozen until Resume", func(ctx SpecContext) {
			holder := a.lead("holder")
			Expect(peering.Freeze(ctx, a.user.Config(), a.key, peering.FreezeOptions{Duration: time.Hour})).To(Succeed())
			freeAsStock(ctx)
			Eventually(holder.Status).Should(And(HaveField("State", peering.StateFrozen), HaveField("Holder", "")))
			Consistently(holder.termNumbers).Should(HaveLen(1))
			Expect(peering.Resume(ctx, a.user.Config(), a.key)).To(Succeed())
			Eventually(holder.termNumbers).Should(HaveLen(2))
		})

		It("is taken at once if that replica held it, also after a peer that never released", func(ctx SpecContext) {
			crashed := a.lead("crashed", short, proxied)
			crashed.proxy.Blackhole()
			stock := a.contend("stock", stockKind, pollOften)
			Eventually(stock.leads).Should(BeTrue())
			stopAndFree(ctx, stock)

			// A wait for the crashed peer's lease must outlast the Eventually.
			lock := a.lock()
			claim := lock.Annotations["tenure.dev/claim"]
			Expect(claim).To(ContainSubstring(" 1 4 "))
			patch := client.MergeFrom(lock.DeepCopy())
			lock.Annotations["tenure.dev/claim"] = strings.Replace(claim, " 1 4 ", " 1 300 ", 1)
			Expect(cluster.Client().Patch(ctx, lock, patch)).To(Succeed())
			a.lead("newcomer")
		})
	})
})
