package peering_test

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"net/http"
	"net/http/httptest"
	"runtime"
	"slices"
	"sync/atomic"
	"time"
	"weak"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	corev1ac "k8s.io/client-go/applyconfigurations/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/webhook"

	"github.com/tenure-operator/tenure/internal/testing/testapi"
	"github.com/tenure-operator/tenure/pkg/peering"
	"github.com/tenure-operator/tenure/pkg/tenuretest"
)

type everywhere struct{ manager.RunnableFunc }

func (everywhere) NeedLeaderElection() bool { return false }

func plainRunnable(fn func(context.Context) error) manager.Runnable { return manager.RunnableFunc(fn) }

func sweepOnce(ctx context.Context) error {
	<-ctx.Done()
	return nil
}

// byName builds a controller whose requests are strings.
func byName(mgr manager.Manager, r reconcile.TypedReconciler[string]) {
	GinkgoHelper()
	names := handler.TypedEnqueueRequestsFromMapFunc(func(_ context.Context, obj client.Object) []string { return []string{obj.GetName()} })
	Expect(builder.TypedControllerManagedBy[string](mgr).Named("by-name").Watches(&testapi.Widget{}, names).Complete(r)).To(Succeed())
}

func counting[request comparable](calls *atomic.Int32) reconcile.TypedReconciler[request] {
	return reconcile.TypedFunc[request](func(context.Context, request) (reconcile.Result, error) {
		calls.Add(1)
		return reconcile.Result{}, nil
	})
}

var _ = Describe("A manager", func() {
	var a *arena
	BeforeEach(func(ctx SpecContext) { a = newArena(ctx) })

	It("serves webhooks and runs what needs no election on a standby", func() {
		a.lead("holder")
		// A test server lends its certificate, its client and a free port.
		lender := httptest.NewTLSServer(nil)
		lender.Close()
		server := webhook.NewServer(webhook.Options{Host: "127.0.0.1", Port: lender.Listener.Addr().(*net.TCPAddr).Port, TLSOpts: []func(*tls.Config){func(cfg *tls.Config) {
			cfg.GetCertificate = func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return &lender.TLS.Certificates[0], nil }
		}}})
		ran, run := latch()
		a.standBy("standby", func(r *replica) { r.mgrOpts.WebhookServer = server }, with(func(mgr *peering.Manager) {
			mgr.GetWebhookServer().Register("/validate", http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusTeapot) }))
			Expect(mgr.Add(everywhere{func(context.Context) error { run(); return nil }})).To(Succeed())
		}))
		Eventually(ran).Should(BeClosed())
		Eventually(lender.Client().Get).WithArguments(lender.URL + "/validate").Should(HaveHTTPStatus(http.StatusTeapot))
		lender.Client().CloseIdleConnections()
	})

	It("queues an interrupted request again, and gives it a whole timeout", func(ctx SpecContext) {
		causes := make(chan error, 10)
		deadlines := make(chan time.Time, 10)
		low := a.lead("low", func(r *replica) {
			r.opts.Grace, r.mgrOpts.Controller.ReconciliationTimeout = 10*time.Millisecond, time.Hour
			r.onReconcile = func(ctx context.Context) {
				deadline, _ := ctx.Deadline()
				deadlines <- deadline
				<-ctx.Done()
				causes <- context.Cause(ctx)
			}
		})
		a.createWidget(ctx, "w")
		Eventually(deadlines).Should(Receive())
		high := a.lead("high", priority(1))
		Expect(causes).To(Receive(MatchError(peering.ErrPaused)))

		resumed := time.Now()
		Expect(high.stop()).To(Succeed())
		Eventually(deadlines).Should(Receive(BeTemporally(">", resumed.Add(time.Hour))))
		Expect(low.stop()).To(Succeed())
		Expect(causes).To(Receive(MatchError(peering.ErrShuttingDown)))
	})

	It("names what cannot be paused, and stops after a hand-over as the built-in election would", func() {
		low := a.lead("low", with(func(mgr *peering.Manager) {
			Expect(mgr.Add(manager.RunnableFunc(sweepOnce))).To(Succeed())
			byName(mgr, counting[string](new(atomic.Int32)))
		}))
		Expect(low.Status().Unpausable).To(ConsistOf(HaveSuffix(".sweepOnce"), "controller by-name"))
		Expect(low.logged()).To(ContainSubstring("sweepOnce"))

		a.lead("high", priority(1))
		Expect(low.result()).To(And(MatchError(peering.ErrLeaseLost), MatchError(peering.ErrPaused), MatchError(ContainSubstring("controller by-name"))))
	})

	It("pauses a controller with its own request type behind GateTyped", func(ctx SpecContext) {
		var calls atomic.Int32
		low := a.lead("low", with(func(mgr *peering.Manager) { byName(mgr, peering.GateTyped(mgr.Peer(), counting[string](&calls))) }))
		Expect(low.Status().Unpausable).To(BeEmpty())
		high := a.lead("high", priority(1))
		a.createWidget(ctx, "w")
		Eventually(high.reconciled).Should(HaveKey("w"))
		Consistently(calls.Load).Should(BeZero())
		Expect(high.stop()).To(Succeed())
		Eventually(calls.Load).Should(BeEquivalentTo(1))
	})

	DescribeTable("releases the lock and stops when a Runnable that was added during a term", func(start eachTerm, message string) {
		r := a.lead("holder")
		Expect(r.mgr.Add(start)).To(Succeed())
		Expect(r.result()).To(MatchError(ContainSubstring(message)))
		Expect(a.holder()).To(BeEmpty())
		Expect(r.mgr.Add(start)).To(MatchError(peering.ErrShuttingDown))
	},
		Entry("fails", eachTerm(func(context.Context) error { return errors.New("out of widgets") }), "out of widgets"),
		Entry("panics", eachTerm(func(context.Context) error { panic("out of gadgets") }), "panic: out of gadgets"))

	It("does not wait for other Runnables once it has stopped renewing for stuck work, and says why it stopped", func() {
		finish, letFinish := latch()
		defer letFinish()
		r := a.lead("stuck", func(r *replica) {
			r.opts.ShutdownTimeout, r.mgrOpts.GracefulShutdownTimeout = 100*time.Millisecond, new(time.Hour)
			r.onDrain = func(context.Context) { <-finish }
		})
		Expect(r.mgr.Add(everywhere{func(context.Context) error { <-finish; return nil }})).To(Succeed())
		broken := errors.New("out of widgets")
		Expect(r.mgr.Add(eachTerm(func(context.Context) error { return broken }))).To(Succeed())
		Expect(r.result()).To(And(MatchError(broken), MatchError(ContainSubstring("work was still running"))))
		Expect(a.holder()).To(Equal("stuck"))
	})

	It("logs a failure that comes while it stops", func() {
		finish, letFinish := latch()
		defer letFinish()
		fail, letFail := latch()
		defer letFail()
		r := a.lead("holder", func(r *replica) { r.onDrain = func(context.Context) { <-finish } })
		Expect(r.mgr.Add(warmup(func(context.Context) error { <-fail; return errors.New("no such kind") }))).To(Succeed())
		r.cancel()
		Eventually(r.state).Should(Equal(peering.StateDraining))
		letFail()
		Eventually(r.logged).Should(ContainSubstring("no such kind"))
	})

	DescribeTable("keeps its cache for a drain that outlasts the manager's own timeout", func(ctx SpecContext, timeout time.Duration) {
		finish, letFinish := latch()
		defer letFinish()
		r := a.lead("slow", func(r *replica) {
			r.opts.ShutdownTimeout, r.mgrOpts.GracefulShutdownTimeout = timeout, new(time.Millisecond)
			r.onDrain = func(context.Context) { <-finish }
		})
		Eventually(r.ReadinessCheck()).WithArguments((*http.Request)(nil)).Should(Succeed())
		r.cancel()
		Eventually(r.state).Should(Equal(peering.StateDraining))
		Consistently(r.logged).ShouldNot(ContainSubstring("Stopping and waiting for caches"))
		a.createWidget(ctx, "w")
		Eventually(func() error {
			return r.mgr.GetCache().Get(ctx, client.ObjectKeyFromObject(a.widget("w")), &testapi.Widget{})
		}).Should(Succeed())
		letFinish()
		Expect(r.result()).To(Succeed())
	}, Entry("if the peer's is longer", time.Hour), Entry("if the peer has none", -time.Second))

	It("stops before its first term while a cache has not synced, and starts no work", func(ctx SpecContext) {
		a.lead("holder")
		blind := must(cluster.NewUser(ctx, "blind", a.grant(leaseRule, eventRule)))
		r := a.start("blind", priority(1), func(r *replica) { r.cfg = blind.Config() })
		Eventually(a.candidates).Should(ContainElement("blind"))
		Expect(r.stop()).To(Succeed())
		Expect(r.termNumbers()).To(BeEmpty())
		Expect(r.mgr.Elected()).NotTo(BeClosed())
		Expect(a.candidates()).NotTo(ContainElement("blind"))
	})

	It("is always active without an election, and touches no Lease", func(ctx SpecContext) {
		r := a.lead("alone", proxied, func(r *replica) { r.mgrOpts.LeaderElection, r.mgrOpts.LeaderElectionID = false, "" })
		a.createWidget(ctx, "w")
		Eventually(r.reconciled).Should(HaveKey("w"))
		Expect(r.Active()).To(BeTrue())
		Expect(r.mgr.Elected()).To(BeClosed())
		Expect(r.mgr.Start(ctx)).To(MatchError(ContainSubstring("started twice")))
		Expect(r.stop()).To(Succeed())
		Expect(r.endCauses()).To(HaveExactElements(MatchError(peering.ErrShuttingDown)))
		Expect(r.proxy.Count(tenuretest.Match{Path: "/leases"})).To(BeZero())
	})

	DescribeTable("forgets a Runnable that has finished", func(end peering.TermEnd, wrap func(func(context.Context) error) manager.Runnable) {
		r := a.lead("holder", onTermEnd(end))
		var kept []weak.Pointer[[1024]byte]
		for range 100 {
			state := new([1024]byte)
			kept = append(kept, weak.Make(state))
			Expect(r.mgr.Add(wrap(func(context.Context) error {
				state[0]++
				return nil
			}))).To(Succeed())
		}
		Eventually(func() int {
			runtime.GC()
			kept = slices.DeleteFunc(kept, func(state weak.Pointer[[1024]byte]) bool { return state.Value() == nil })
			return len(kept)
		}).Should(BeZero())
		Expect(len(r.Status().Unpausable)).To(BeNumerically("<=", 1))
	},
		Entry("by default", peering.TermEnd(""), plainRunnable),
		Entry("under TermEndPause", peering.TermEndPause, plainRunnable),
		Entry("from EachTerm, if no term can follow", peering.TermEnd(""), peering.EachTerm),
		Entry("from Once", peering.TermEndPause, peering.Once),
	)

	It("has a client that writes during a term and its drain, and at no other time", func(ctx SpecContext) {
		draining := make(chan context.Context, 10)
		finish, letFinish := latch()
		defer letFinish()
		low := a.lead("low", func(r *replica) {
			r.onDrain = func(ctx context.Context) {
				draining <- context.WithoutCancel(ctx)
				<-finish
			}
		})
		c := low.FencedClient(cluster.Client())
		widget := a.widget("w")
		Expect(c.Create(ctx, widget)).To(Succeed())

		high := a.start("high", priority(1))
		var firstTerm context.Context
		Eventually(draining).Should(Receive(&firstTerm))
		Expect(c.Status().Update(firstTerm, widget)).To(Succeed())
		Expect(c.Update(ctx, widget)).To(MatchError(peering.ErrNotActive))

		letFinish()
		Eventually(high.Active).Should(BeTrue())
		apply := corev1ac.ConfigMap("c", a.key.Namespace)
		for _, ctx := range []context.Context{ctx, firstTerm} {
			Expect([]error{
				c.Create(ctx, widget), c.Update(ctx, widget), c.Patch(ctx, widget, client.Merge), c.Apply(ctx, apply),
				c.Delete(ctx, widget), c.DeleteAllOf(ctx, widget, client.InNamespace(a.key.Namespace)),
				c.Status().Update(ctx, widget), c.Status().Patch(ctx, widget, client.Merge), c.Status().Apply(ctx, apply),
				c.SubResource("eviction").Create(ctx, &corev1.Pod{}, widget),
			}).To(HaveEach(MatchError(peering.ErrNotActive)))
			Expect(c.Get(ctx, client.ObjectKeyFromObject(widget), widget)).To(Succeed())
		}

		Expect(high.stop()).To(Succeed())
		Eventually(low.Active).Should(BeTrue())
		Expect(c.Delete(firstTerm, widget)).To(MatchError(peering.ErrNotActive))
		Expect(c.Delete(ctx, widget)).To(Succeed())
	})
})
