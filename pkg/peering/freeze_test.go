package peering_test

import (
	"context"
	"errors"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/tenure-operator/tenure/internal/testing/testkit"
	"github.com/tenure-operator/tenure/pkg/peering"
)

var _ = Describe("A freeze", func() {
	var a *arena
	BeforeEach(func(ctx SpecContext) { a = newArena(ctx) })
	freeze := func(ctx context.Context, d time.Duration, reason string) error {
		return peering.Freeze(ctx, a.user.Config(), a.key, peering.FreezeOptions{Duration: d, Reason: reason, Identity: "admin"})
	}

	It("returns once the work has drained, binds old, new and stock replicas, and ends on Resume", func(ctx SpecContext) {
		finish, letFinish := latch()
		defer letFinish()
		holder := a.lead("holder", func(r *replica) {
			r.opts.Dev = true
			r.onDrain = func(context.Context) { <-finish }
		})
		frozen := make(chan error, 1)
		go func() { frozen <- freeze(ctx, time.Hour, `restoring "etcd", 100%d`) }()
		Eventually(holder.state).Should(Equal(peering.StateDraining))
		Consistently(frozen).ShouldNot(Receive())
		letFinish()
		Eventually(frozen).Should(Receive(Succeed()))

		Eventually(holder.Status).Should(And(HaveField("State", peering.StateFrozen), HaveField("Reason", `frozen by "admin": "restoring \"etcd\", 100%d"`)))
		Expect(a.lock().Spec.LeaseDurationSeconds).To(HaveValue(BeEquivalentTo(3600)))
		Expect(a.candidates()).To(ConsistOf("holder"))
		Eventually(a.eventReasons).Should(ContainElement("Frozen"))
		Expect(a.standBy("newcomer").state()).To(Equal(peering.StateFrozen))
		_, stopStock := a.startStock("stock")
		Consistently(a.workTurns, time.Second).Should(Equal([]string{"holder"}))
		Expect(stopStock()).To(Succeed())

		Expect(peering.Resume(ctx, a.user.Config(), a.key)).To(Succeed())
		Eventually(holder.termNumbers).Should(HaveLen(2))
		Expect(peering.Resume(ctx, a.user.Config(), a.key)).To(MatchError(peering.ErrNotFrozen))
		Expect(a.holder()).To(Equal("holder"))
	})

	It("replaces an earlier one, and ends by itself", func(ctx SpecContext) {
		holder := a.lead("holder")
		Expect(freeze(ctx, time.Hour, "long")).To(Succeed())
		began := time.Now()
		Expect(freeze(ctx, 500*time.Millisecond, "short")).To(Succeed())
		Eventually(holder.termNumbers).Should(HaveLen(2))
		Expect(time.Since(began)).To(BeNumerically(">=", time.Second))
	})

	It("takes back its request and says what it waited for, if its context ends", func(ctx SpecContext) {
		finish, letFinish := latch()
		defer letFinish()
		holder := a.lead("holder", func(r *replica) { r.onDrain = func(context.Context) { <-finish } })
		impatient, cancel := context.WithCancelCause(ctx)
		frozen := make(chan error, 1)
		go func() { frozen <- freeze(impatient, time.Hour, "") }()
		Eventually(holder.state).Should(Equal(peering.StateDraining))

		interrupt := errors.New("interrupt")
		cancel(interrupt)
		Eventually(frozen).Should(Receive(And(MatchError(interrupt), MatchError(ContainSubstring(`waiting for "holder" to drain`)))))
		Expect(a.candidates()).To(ConsistOf("holder"))
		letFinish()
		Eventually(holder.termNumbers).Should(HaveLen(2))
	})

	It("fails for an election that does not exist, and creates nothing", func(ctx SpecContext) {
		Expect(freeze(ctx, time.Hour, "")).To(MatchError(apierrors.IsNotFound, "IsNotFound"))
		Expect(peering.Resume(ctx, a.user.Config(), a.key)).To(MatchError(apierrors.IsNotFound, "IsNotFound"))
		Expect(a.lock().Name).To(BeEmpty())
		Expect(a.candidates()).To(BeEmpty())
	})

	It("fails for a user who may only read, and disturbs nobody", func(ctx SpecContext) {
		holder := a.lead("holder")
		a.user = must(cluster.NewUser(ctx, "reader", a.grant(testkit.Rule(leases, "get", "list", "watch"))))
		Expect(freeze(ctx, time.Hour, "")).To(MatchError(apierrors.IsForbidden, "IsForbidden"))
		Expect(holder.endCauses()).To(BeEmpty())
	})

	It("refuses bad input", func(ctx SpecContext) {
		Expect(freeze(ctx, 0, "")).To(MatchError(ContainSubstring("FreezeOptions.Duration")))
		Expect(freeze(ctx, time.Hour, "two\nlines")).To(MatchError(ContainSubstring("FreezeOptions.Reason")))
		Expect(peering.Resume(ctx, nil, a.key)).To(MatchError(ContainSubstring("rest.Config is nil")))
		a.key.Name = "a,b=c"
		Expect(freeze(ctx, time.Hour, "")).To(MatchError(ContainSubstring("lease.Name")))
	})
})
