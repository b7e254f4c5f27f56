package peering_test

import (
	"context"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/client-go/util/flowcontrol"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tenure-operator/tenure/internal/election"
	"github.com/tenure-operator/tenure/internal/testing/testkit"
	"github.com/tenure-operator/tenure/pkg/peering"
	"github.com/tenure-operator/tenure/pkg/tenuretest"
	"github.com/tenure-operator/tenure/pkg/tokensource"
)

// issuer hands out short tokens. Once expired is set it counts the logins, and hangs if it is down.
type issuer struct {
	user    *tenuretest.User
	last    atomic.Pointer[tenuretest.Token]
	expired atomic.Bool
	logins  atomic.Int32
	down    bool
	// specOver ends a login that hangs.
	specOver <-chan struct{}
}

func (i *issuer) Token(ctx context.Context) (tokensource.Token, error) {
	if !i.expired.Load() {
		token := i.user.Token(time.Second)
		i.last.Store(&token)
		return tokensource.Token{Value: token.Value}, nil
	}
	i.logins.Add(1)
	if i.down {
		select {
		case <-ctx.Done():
			return tokensource.Token{}, ctx.Err()
		case <-i.specOver:
			return tokensource.Token{}, context.Canceled
		}
	}
	return tokensource.Token{Value: i.user.Token(time.Hour).Value}, nil
}

func (a *arena) lockWrites(times int) tenuretest.Match {
	return tenuretest.Match{Verbs: []string{"update"}, Path: "/leases/" + a.key.Name, Times: times}
}

var _ = Describe("Faults", func() {
	var a *arena
	BeforeEach(func(ctx SpecContext) {
		a = newArena(ctx)
		// The longest name there is. Those of the candidates then do not contain it, so a fault can tell them apart.
		a.key.Name += strings.Repeat("x", validation.DNS1123SubdomainMaxLength-len(a.key.Name))
	})

	Describe("a token that has expired by the shutdown", func() {
		leadUntilExpiry := func(down bool) (*replica, *issuer) {
			specOver, endSpec := latch()
			DeferCleanup(endSpec)
			source := &issuer{user: a.user, down: down, specOver: specOver}
			creds := must(tokensource.New(source, tokensource.Options{Timeout: 6 * time.Second}))
			r := a.lead("holder", proxied, func(r *replica) { r.cfg = must(creds.Config(r.cfg)) })
			Eventually(a.candidates).Should(HaveLen(1))
			source.expired.Store(true)
			time.Sleep(time.Until(source.last.Load().Expiry))
			return r, source
		}

		It("is replaced, and the replica leaves and exits", func() {
			r, source := leadUntilExpiry(false)
			Expect(r.stop()).To(Succeed())
			Expect(source.logins.Load()).NotTo(BeZero())
			Expect(a.holder()).To(BeEmpty())
			Expect(a.candidates()).To(BeEmpty())
		})

		It("does not keep the replica from exiting if the issuer hangs", func() {
			r, source := leadUntilExpiry(true)
			Expect(r.stop()).To(Succeed())
			Expect(source.logins.Load()).NotTo(BeZero())
			Expect(r.logged()).To(ContainSubstring("Could not leave the election"))
			Expect(a.holder()).To(Equal("holder"))
		})
	})

	It("aborts a holder that is cut off before its rival starts, and the holder leaves the rival's lock alone", func(ctx SpecContext) {
		interrupted := make(chan error, 10)
		cut := a.lead("cut", short, proxied, func(r *replica) {
			r.opts.Grace = time.Hour
			r.onReconcile = func(ctx context.Context) {
				<-ctx.Done()
				interrupted <- context.Cause(ctx)
			}
		})
		rival := a.standBy("rival")
		a.createWidget(ctx, "w")
		Eventually(cut.reconciled).Should(HaveKey("w"))

		fault := cut.proxy.Blackhole()
		Eventually(rival.reconciled).Should(HaveKey("w"))
		Expect(fault.Hits()).NotTo(BeZero())
		Expect(interrupted).To(Receive(MatchError(peering.ErrLeaseLost)))
		Expect(cut.endCauses()).To(HaveExactElements(MatchError(peering.ErrLeaseLost)))
		Expect(cut.Status().LastError).To(HaveOccurred())
		Expect(a.metric("leases_lost_total")).To(Equal(1.0))

		fault.Heal()
		Eventually(cut.Status).Should(And(HaveField("Holder", "rival"), HaveField("LastError", Succeed())))
		Eventually(a.eventReasons).Should(ContainElement("LeaseLost"))
		Expect(cut.stop()).To(Succeed())
		Expect(a.holder()).To(Equal("rival"))
		Expect(rival.endCauses()).To(BeEmpty())
	})

	It("returns ErrLeaseLost, with no graceful stop, if work ignores the abort", func() {
		finish, letFinish := latch()
		defer letFinish()
		deaf := a.lead("deaf", short, proxied, func(r *replica) {
			r.mgrOpts.GracefulShutdownTimeout = new(time.Hour)
			r.onDrain = func(context.Context) { <-finish }
		})
		fault := deaf.proxy.Fail(a.lockWrites(0), http.StatusServiceUnavailable)
		Expect(deaf.result()).To(MatchError(peering.ErrLeaseLost))
		Expect(fault.Hits()).To(And(BeNumerically(">", 1), BeNumerically("<=", 13)),
			"the election's own tests pin 13 attempts for these timings, and a slow machine can only make fewer")
	})

	It("leads again after the API server was down for three lease durations, and catches up", Serial, func(ctx SpecContext) {
		r := a.lead("survivor", func(r *replica) { r.opts.LeaseDuration = 3 * time.Second })
		Expect(cluster.StopAPIServer()).To(Succeed())
		time.Sleep(3 * 3 * time.Second)
		status, liveness := r.Status(), r.LivenessCheck()(nil)
		Expect(cluster.StartAPIServer()).To(Succeed())
		Expect(status).To(And(HaveField("State", peering.StateStandby), HaveField("LastError", HaveOccurred())))
		Expect(liveness).To(Succeed())

		a.createWidget(ctx, "missed")
		Eventually(r.reconciled).WithTimeout(2 * time.Minute).Should(HaveKey("missed"))
		Expect(r.exited).NotTo(BeClosed())
		Expect(r.endCauses()[0]).To(MatchError(peering.ErrLeaseLost))
	})

	It("keeps its term through a hung renewal and a lost reply, and still releases", func() {
		r := a.lead("holder", proxied, func(r *replica) {
			r.opts.RenewDeadline, r.opts.RenewInterval = 6*time.Second, 100*time.Millisecond
		})
		renewed := func() int { return r.proxy.Answered(a.lockWrites(0), http.StatusOK) }
		for _, inject := range []func(tenuretest.Match) *tenuretest.Fault{r.proxy.Stall, r.proxy.DropReply} {
			fault := inject(a.lockWrites(1))
			Eventually(fault.Hits).Should(Equal(1))
			Eventually(renewed).Should(BeNumerically(">", renewed()+2))
		}
		Expect(r.endCauses()).To(BeEmpty())
		Expect(a.metric("errors_total", "source", "lock_write")).To(BeNumerically(">=", 2))
		Expect(r.stop()).To(Succeed())
		Expect(a.holder()).To(BeEmpty())
	})

	It("keeps its term when its watch is silent and a reply is lost", func() {
		r := a.lead("holder", proxied, func(r *replica) { r.opts.RenewInterval = 100 * time.Millisecond })
		watches := tenuretest.Match{Verbs: []string{"watch"}, Path: "/leases"}
		Eventually(r.proxy.Open).WithArguments(watches).Should(Equal(2))
		r.proxy.Stall(watches)
		r.proxy.DropReply(a.lockWrites(1))
		Eventually(r.proxy.Answered).WithArguments(a.lockWrites(0), http.StatusConflict).ShouldNot(BeZero())
		renewed := r.proxy.Answered(a.lockWrites(0), http.StatusOK)
		Eventually(r.proxy.Answered).WithArguments(a.lockWrites(0), http.StatusOK).Should(BeNumerically(">", renewed))
		Expect(r.endCauses()).To(BeEmpty())
	})

	It("shares neither the rate limiter nor the connection of the manager's client", func() {
		r := a.start("holder", proxied, func(r *replica) {
			r.mgrOpts.LeaderElectionConfig = r.proxy.Config()
			r.mgrOpts.LeaderElectionConfig.RateLimiter = flowcontrol.NewFakeNeverRateLimiter()
		})
		Eventually(r.Active).Should(BeTrue())
		Expect(r.proxy.Connections()).To(BeNumerically(">=", 2))
	})

	DescribeTable("names the verb that it is denied, and recovers once that is granted", func(ctx SpecContext, verb string) {
		allBut := slices.DeleteFunc(slices.Clone(leaseRule.Verbs), func(other string) bool { return other == verb })
		user := must(cluster.NewUser(ctx, "denied", a.grant(testkit.Rule(leases, allBut...), eventRule, widgetRule)))
		r := a.start("denied", short, func(r *replica) { r.cfg = user.Config() })

		denial := "may not " + verb + " Leases in namespace " + a.key.Namespace + " (403)"
		Eventually(r.Status).Should(HaveField("LastError", And(MatchError(apierrors.IsForbidden, "IsForbidden"), MatchError(ContainSubstring(denial)))))
		Eventually(r.logged).Should(ContainSubstring(denial)) // the election does not wait for the log

		Expect(user.Grant(ctx, a.grant(leaseRule))).To(Succeed())
		Eventually(r.Status).Should(And(HaveField("State", peering.StateActive), HaveField("LastError", Succeed())))
	}, Entry(nil, "list"), Entry(nil, "watch"), Entry(nil, "create"), Entry(nil, "update"))

	It("is not ready until it may read the lock", func(ctx SpecContext) {
		user := must(cluster.NewUser(ctx, "denied", a.grant(eventRule, widgetRule)))
		r := a.start("denied", func(r *replica) { r.cfg = user.Config() })
		ready := func() error { return r.ReadinessCheck()(nil) }
		Eventually(ready).Should(MatchError(apierrors.IsForbidden, "IsForbidden"))

		Expect(user.Grant(ctx, a.grant(leaseRule))).To(Succeed())
		Eventually(ready).Should(Succeed())
	})

	It("takes the lock back from a higher priority that cannot write it, and is not evicted again", func() {
		low := a.lead("low", short)
		var fault *tenuretest.Fault
		high := a.start("high", short, priority(1), proxied, func(r *replica) { fault = r.proxy.Fail(a.lockWrites(0), http.StatusInternalServerError) })
		Eventually(low.termNumbers).Should(HaveLen(2))
		Expect(fault.Hits()).NotTo(BeZero())

		heartbeats := tenuretest.Match{Verbs: []string{"update"}, Path: "/leases/"}
		Eventually(high.proxy.Answered).WithArguments(heartbeats, http.StatusOK).Should(BeNumerically(">", high.proxy.Answered(heartbeats, http.StatusOK)))
		Consistently(low.endCauses).Should(HaveLen(1))
	})

	Describe("a Lease that someone else changed", func() {
		It("is put back if deleted, and the term goes on", func(ctx SpecContext) {
			holder := a.lead("holder")
			standby := a.standBy("standby")
			for range 3 {
				deleted := a.lock()
				Expect(cluster.Client().Delete(ctx, deleted)).To(Succeed())
				Eventually(a.lock).Should(HaveField("UID", Not(BeElementOf(deleted.UID, types.UID("")))))
			}
			Expect(a.holder()).To(Equal("holder"))
			Consistently(holder.endCauses).Should(BeEmpty())
			Expect(holder.stop()).To(Succeed())
			Eventually(standby.termNumbers).Should(Equal([]int64{2}))
		})

		It("stays held for its duration if deleted while its holder is cut off", func(ctx SpecContext) {
			holder := a.lead("holder", short, proxied)
			standby := a.standBy("standby", short)
			holder.proxy.Blackhole()
			Expect(cluster.Client().Delete(ctx, a.lock())).To(Succeed())
			Eventually(standby.termNumbers).ShouldNot(BeEmpty())
			Expect(holder.endCauses()).To(HaveLen(1))
		})

		It("is not brought back by an update that was sent before it was deleted", func(ctx SpecContext) {
			lease := (&election.Lock{Holder: "a", Duration: time.Second}).Encode(a.key, nil, time.Now())
			Expect(cluster.Client().Create(ctx, lease)).To(Succeed())
			late := must(election.DecodeLock(lease)).Encode(a.key, nil, time.Now())
			Expect(cluster.Client().Delete(ctx, lease)).To(Succeed())
			Expect(cluster.Client().Update(ctx, late)).To(MatchError(apierrors.IsConflict, "IsConflict"))
		})

		It("aborts the term if it names another holder, and keeps what others put on it", func(ctx SpecContext) {
			r := a.lead("holder", func(r *replica) { r.mgrOpts.LeaderElectionLabels = map[string]string{"app": "widgets"} })
			patch := func(body string) {
				Expect(cluster.Client().Patch(ctx, a.lock(), client.RawPatch(types.MergePatchType, []byte(body)))).To(Succeed())
			}
			patch(`{"metadata":{"annotations":{"note":"kept"}},"spec":{"holderIdentity":"intruder"}}`)
			Eventually(r.endCauses).Should(HaveExactElements(MatchError(peering.ErrLeaseLost)))
			Consistently(a.holder).Should(Equal("intruder"))

			patch(`{"spec":{"holderIdentity":null}}`)
			Eventually(r.termNumbers).Should(HaveLen(2))
			Expect(a.lock().Annotations).To(HaveKeyWithValue("note", "kept"))
			Expect(a.lock().Labels).To(HaveKeyWithValue("app", "widgets"))
		})

		It("is reported and ignored if it is a malformed candidate", func(ctx SpecContext) {
			r := a.lead("holder")
			bad := (&election.Candidate{Name: "bad", Identity: "bad", Instance: "1", Duration: time.Second}).Encode(a.key, time.Now())
			bad.Annotations["tenure.dev/priority"] = "very high"
			Expect(cluster.Client().Create(ctx, bad)).To(Succeed())
			Eventually(r.Status).Should(HaveField("LastError", MatchError(ContainSubstring(`"bad" is labelled as a candidate but is ignored`))))
			Expect(r.endCauses()).To(BeEmpty())

			Expect(cluster.Client().Delete(ctx, bad)).To(Succeed())
			Eventually(r.Status).Should(HaveField("LastError", Succeed()))
		})

		It("is reported and waited out if it has a holder, no duration and a timestamp far ahead", func(ctx SpecContext) {
			Expect(cluster.Client().Create(ctx, &coordinationv1.Lease{
				ObjectMeta: metav1.ObjectMeta{Namespace: a.key.Namespace, Name: a.key.Name},
				Spec:       coordinationv1.LeaseSpec{HolderIdentity: new("stranger"), RenewTime: &metav1.MicroTime{Time: time.Now().AddDate(1, 0, 0)}},
			})).To(Succeed())
			began := time.Now()
			r := a.lead("patient", func(r *replica) { r.opts.LeaseDuration = 2 * time.Second })
			Expect(time.Since(began)).To(BeNumerically(">=", 2*time.Second))
			Expect(r.logged()).To(ContainSubstring("has no spec.leaseDurationSeconds"))
		})
	})
})
