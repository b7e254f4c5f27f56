package parity

import (
	"context"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tenure-operator/tenure/internal/testing/testapi"
	"github.com/tenure-operator/tenure/pkg/peering"
	"github.com/tenure-operator/tenure/pkg/tenuretest"
	"github.com/tenure-operator/tenure/test/naive"
)

const lag = 400 * time.Millisecond

var (
	parents  = tenuretest.Match{Path: "/widgets"}
	children = tenuretest.Match{Path: "/gadgets"}
	both     = tenuretest.Match{Path: "/" + testapi.GroupVersion.Group + "/"}
)

// holdEvents keeps a standby's watches behind for however long the scenario takes. Its result ends
// the predecessor with end, and lets the events through once the standby has held the Lease for lag.
func (s *scene) holdEvents(ctx context.Context, standby *replica, m tenuretest.Match) (handOver func(end func())) {
	fault := standby.proxy.Lag(m, time.Hour)
	return func(end func()) {
		GinkgoHelper()
		predecessor := must(s.holder(ctx))
		end()
		Eventually(s.holder).WithContext(ctx).ShouldNot(BeElementOf(predecessor, ""))
		Eventually(fault.Hits).ShouldNot(BeZero())
		time.Sleep(lag)
		fault.Heal()
	}
}

func awaitGone(ctx context.Context, obj client.Object) {
	GinkgoHelper()
	Eventually(func() error { return admin.Get(ctx, client.ObjectKeyFromObject(obj), obj) }).Should(MatchError(apierrors.IsNotFound, "IsNotFound"))
}

var _ = Describe("A successor", onEachSide(func(s *scene) {
	DescribeTable("repeats nothing after a graceful stop", func(ctx SpecContext, lagging tenuretest.Match) {
		a, b := s.startLeader(ctx, replicaOptions{}), s.start("b", replicaOptions{})
		fault := b.proxy.Lag(lagging, lag)
		s.createParents(ctx, 10)
		s.awaitFirstWrites(ctx, a)
		a.stop()
		s.expectNoHarm(ctx, b)
		Expect(fault.Hits()).NotTo(BeZero())
	},
		Entry("with its watch on children behind", children),
		Entry("with its watch on parents behind", parents),
	)

	It("repeats nothing after its predecessor was cut off", func(ctx SpecContext) {
		a, b := s.startLeader(ctx, replicaOptions{timing: shortLease}), s.start("b", replicaOptions{})
		handOver := s.holdEvents(ctx, b, children)
		s.createParents(ctx, 5)
		s.awaitFirstWrites(ctx, a)
		var cut *tenuretest.Fault
		handOver(func() { cut = a.proxy.Cut(tenuretest.Match{}) })
		s.expectNoHarm(ctx, b)
		Expect(cut.Hits()).NotTo(BeZero())
	})

	It("repeats nothing after a stock predecessor", func(ctx SpecContext) {
		a, b := s.startLeader(ctx, replicaOptions{side: stock}), s.start("b", replicaOptions{})
		handOver := s.holdEvents(ctx, b, children)
		s.createParents(ctx, 5)
		s.awaitFirstWrites(ctx, a)
		handOver(a.stop)
		s.expectNoHarm(ctx, b)
	})

	It("does nothing for a parent that was deleted under its predecessor", func(ctx SpecContext) {
		a := s.startLeader(ctx, replicaOptions{})
		parent := s.createParents(ctx, 2)[0]
		snapshot := s.awaitFinished(ctx)
		b := s.start("b", replicaOptions{})
		handOver := s.holdEvents(ctx, b, parents)
		Expect(admin.Delete(ctx, parent)).To(Succeed())
		awaitGone(ctx, parent)
		awaitGone(ctx, snapshot.FinishedChild(&snapshot.Parents[0]))
		handOver(a.stop)
		s.expectNoHarm(ctx, b)
		Expect(b.reported()).NotTo(ContainElement(HaveField("Parent", parent.UID)))
	})

	It("does not replace again a deleted child that its predecessor replaced", func(ctx SpecContext) {
		a := s.startLeader(ctx, replicaOptions{})
		s.createParents(ctx, 3)
		snapshot := s.awaitFinished(ctx)
		b := s.start("b", replicaOptions{})

		// The standby hears of the deletions, and not of the replacements.
		creates := a.proxy.Stall(tenuretest.Match{Verbs: []string{"create"}, Path: children.Path})
		for _, parent := range snapshot.Parents {
			s.history.allowReplacement(parent.UID)
			Expect(admin.Delete(ctx, snapshot.FinishedChild(&parent))).To(Succeed())
		}
		Eventually(creates.Hits).ShouldNot(BeZero())
		time.Sleep(lag / 4)
		handOver := s.holdEvents(ctx, b, children)
		creates.Heal()
		s.awaitFinished(ctx)
		handOver(a.stop)
		s.expectNoHarm(ctx, b)
	})

	It("catches up with a filtered cache, which parents enter and leave", func(ctx SpecContext) {
		s.filter = served.AsSelector()
		a := s.startLeader(ctx, replicaOptions{})
		leaver := s.createParents(ctx, 2)[0]
		s.awaitFinished(ctx)
		b := s.start("b", replicaOptions{})
		handOver := s.holdEvents(ctx, b, both)
		Expect(admin.Patch(ctx, leaver, client.RawPatch(types.MergePatchType, []byte(`{"metadata":{"labels":null}}`)))).To(Succeed())
		s.createParents(ctx, 2)
		s.awaitFinished(ctx)

		// No later leader sees this parent, so only the one that saw it leave can remove its finalizer.
		Eventually(func() ([]string, error) {
			var stored testapi.Widget
			err := admin.Get(ctx, client.ObjectKeyFromObject(leaver), &stored)
			return stored.Finalizers, err
		}).Should(BeEmpty())
		handOver(a.stop)
		s.expectNoHarm(ctx, b)
		Expect(b.reported()).NotTo(ContainElement(HaveField("Parent", leaver.UID)))
	})
}))

var _ = Describe("A replica that leads again", onEachSide(func(s *scene) {
	// interrupt has b take over from a, leave every parent half done, and go.
	interrupt := func(ctx context.Context, aLeaves func()) {
		GinkgoHelper()
		s.createParents(ctx, 5)
		s.awaitFinished(ctx)
		b := s.start("b", replicaOptions{priority: 1, stepGap: time.Hour})
		aLeaves()
		Eventually(func() (int, error) {
			// b finishes a parent that a had just begun again, so not all need be half done.
			snapshot, err := s.read(ctx)
			return len(snapshot.Unfinished()), err
		}).ShouldNot(BeZero())
		Eventually(b.parentsOf).WithArguments(naive.Reconciling).Should(WithTransform(distinct, HaveLen(5)))
		b.stop()
	}

	if s.side == stock {
		It("finishes what another left half done, after a restart", func(ctx SpecContext) {
			a := s.startLeader(ctx, replicaOptions{})
			interrupt(ctx, a.stop)
			s.expectNoHarm(ctx, s.start("a-again", replicaOptions{}))
		})
		return
	}

	It("finishes what another left half done, after a pause", func(ctx SpecContext) {
		a := s.startLeader(ctx, replicaOptions{onTermEnd: peering.TermEndPause})
		interrupt(ctx, func() {})
		s.expectNoHarm(ctx, a)
	})

	It("finishes what another left half done, after an exit at the end of its term", func(ctx SpecContext) {
		a := s.startLeader(ctx, replicaOptions{onTermEnd: peering.TermEndExit})
		interrupt(ctx, func() {
			Eventually(a.exited).Should(BeClosed())
			Expect(a.err).To(MatchError(peering.ErrLeaseLost))
		})
		s.expectNoHarm(ctx, s.start("a-again", replicaOptions{onTermEnd: peering.TermEndExit}))
	})
}))

func distinct(uids []types.UID) []types.UID { return sets.New(uids...).UnsortedList() }
