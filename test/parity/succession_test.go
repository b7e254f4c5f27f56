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

// awaitCache waits until a standby's cache shows what the server has. A stock standby has none.
func (s *scene) awaitCache(ctx context.Context, standby *replica) {
	GinkgoHelper()
	if s.side == stock {
		return
	}
	Eventually(func(g Gomega) {
		cached, err := naive.Read(ctx, standby.GetCache())
		g.Expect(err).NotTo(HaveOccurred())
		stored, err := s.read(ctx)
		g.Expect(err).NotTo(HaveOccurred())
		g.Expect(versions(cached)).To(Equal(versions(stored)))
	}).Should(Succeed())
}

func versions(snapshot naive.Snapshot) map[types.UID]string {
	all := map[types.UID]string{}
	for _, parent := range snapshot.Parents {
		all[parent.UID] = parent.ResourceVersion
	}
	for _, child := range snapshot.Children {
		all[child.UID] = child.ResourceVersion
	}
	return all
}

func awaitGone(ctx context.Context, obj client.Object) {
	GinkgoHelper()
	Eventually(func() error { return admin.Get(ctx, client.ObjectKeyFromObject(obj), obj) }).Should(MatchError(apierrors.IsNotFound, "IsNotFound"))
}

var _ = Describe("A successor", func() {
	It("makes no second child after a graceful stop", on(everySide, func(ctx SpecContext, s *scene) {
		a, b := s.startLeader(ctx, replicaOptions{}), s.start("b", replicaOptions{})
		handOver := s.holdEvents(ctx, b, children)
		s.createParents(ctx, 10)
		s.awaitFirstWrites(ctx, a)
		handOver(a.stop)
		s.expectNoHarm(ctx, b)
	}))

	It("neither runs a slot again nor works on an old spec after a graceful stop", on(everySide, func(ctx SpecContext, s *scene) {
		a, b := s.startLeader(ctx, replicaOptions{}), s.start("b", replicaOptions{})

		// The standby hears of the parents, and not of their runs or their edits.
		statuses := a.proxy.Stall(tenuretest.Match{Path: "/status"})
		created := s.createParents(ctx, 3)
		Eventually(a.parentsOf).WithArguments(naive.Running).Should(HaveLen(len(created)))
		s.awaitCache(ctx, b)
		handOver := s.holdEvents(ctx, b, parents)
		statuses.Heal()
		for _, parent := range created {
			Expect(admin.Patch(ctx, parent, client.RawPatch(types.MergePatchType, []byte(`{"spec":{"value":"edited"}}`)))).To(Succeed())
		}
		s.awaitFinished(ctx)
		handOver(a.stop)
		s.expectNoHarm(ctx, b)
		for _, parent := range created {
			Expect(b.reported()).NotTo(ContainElement(And(HaveField("Parent", parent.UID), HaveField("Generation", int64(1)))), "b worked on an old spec")
		}
	}))

	It("repeats nothing after its predecessor crashed", on(everySide, func(ctx SpecContext, s *scene) {
		a, b := s.startLeader(ctx, replicaOptions{}), s.start("b", replicaOptions{})
		handOver := s.holdEvents(ctx, b, children)
		s.createParents(ctx, 5)
		s.awaitFirstWrites(ctx, a)
		handOver(func() { s.crash(ctx, a) })
		s.expectNoHarm(ctx, b)
	}))

	It("repeats nothing after a stock predecessor", on(tenureSides, func(ctx SpecContext, s *scene) {
		a, b := s.startLeader(ctx, replicaOptions{side: stock}), s.start("b", replicaOptions{})
		handOver := s.holdEvents(ctx, b, children)
		s.createParents(ctx, 5)
		s.awaitFirstWrites(ctx, a)
		handOver(a.stop)
		s.expectNoHarm(ctx, b)
	}))

	It("does nothing for a parent that was deleted under its predecessor", on(everySide, func(ctx SpecContext, s *scene) {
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
	}))

	It("does not replace again a deleted child that its predecessor replaced", on(everySide, func(ctx SpecContext, s *scene) {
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
		s.awaitCache(ctx, b)
		handOver := s.holdEvents(ctx, b, children)
		creates.Heal()
		s.awaitFinished(ctx)
		handOver(a.stop)
		s.expectNoHarm(ctx, b)
	}))

	It("catches up with a filtered cache, which parents enter and leave", on(everySide, func(ctx SpecContext, s *scene) {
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
	}))
})

var _ = Describe("A replica that leads again", func() {
	// interrupt has b take over from a, leave every parent half done, and go.
	interrupt := func(ctx context.Context, s *scene, aLeaves func()) {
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

	It("finishes what another left half done, after a pause or a stock replica's restart", on(everySide, func(ctx SpecContext, s *scene) {
		a := s.startLeader(ctx, replicaOptions{onTermEnd: peering.TermEndPause})
		if s.side == stock {
			interrupt(ctx, s, a.stop)
			a = s.start("a-again", replicaOptions{})
		} else {
			interrupt(ctx, s, func() {})
		}
		s.expectNoHarm(ctx, a)
	}))

	It("repeats nothing that a replica which pre-empted it has done", on(tenureSides, func(ctx SpecContext, s *scene) {
		a := s.startLeader(ctx, replicaOptions{onTermEnd: peering.TermEndPause})
		b := s.start("b", replicaOptions{priority: 1})
		Eventually(s.holder).WithContext(ctx).Should(HavePrefix(b.name))
		handOver := s.holdEvents(ctx, a, children)
		s.createParents(ctx, 5)
		s.awaitFirstWrites(ctx, b)
		handOver(b.stop)
		s.expectNoHarm(ctx, a)
	}))

	It("finishes what another left half done, after an exit at the end of its term", on(tenureSides, func(ctx SpecContext, s *scene) {
		a := s.startLeader(ctx, replicaOptions{onTermEnd: peering.TermEndExit})
		interrupt(ctx, s, func() {
			Eventually(a.exited).Should(BeClosed())
			Expect(a.err).To(MatchError(peering.ErrLeaseLost))
		})
		s.expectNoHarm(ctx, s.start("a-again", replicaOptions{onTermEnd: peering.TermEndExit}))
	}))
})

func distinct(uids []types.UID) []types.UID { return sets.New(uids...).UnsortedList() }
