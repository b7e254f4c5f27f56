package parity

import (
	"context"
	"fmt"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tenure-operator/tenure/internal/testing/testapi"
	"github.com/tenure-operator/tenure/test/naive"
)

// served is on every parent that the operator has to work on, and on its child.
var served = labels.Set{"served": "yes"}

// scene is a namespace, and the election of the same name.
type scene struct {
	side      side
	namespace string
	// filter narrows the caches of the replicas that start after it is set.
	filter   labels.Selector
	wiring   wiring
	replicas []*replica
	history  *history
	created  int
}

func newScene(ctx context.Context, side side) *scene {
	namespace := must(cluster.NewNamespace(ctx, "parity", nil))
	return &scene{side: side, namespace: namespace, history: watchHistory(namespace)}
}

func (s *scene) createParents(ctx context.Context, count int) []*testapi.Widget {
	GinkgoHelper()
	var parents []*testapi.Widget
	for range count {
		s.created++
		parent := &testapi.Widget{ObjectMeta: metav1.ObjectMeta{Namespace: s.namespace, Name: fmt.Sprint("parent-", s.created), Labels: labels.Merge(served, nil)}}
		Expect(admin.Create(ctx, parent)).To(Succeed())
		parents = append(parents, parent)
	}
	return parents
}

func (s *scene) read(ctx context.Context) (naive.Snapshot, error) {
	return naive.Read(ctx, admin, client.InNamespace(s.namespace), client.MatchingLabels(served))
}

func (s *scene) lease(ctx context.Context) (coordinationv1.LeaseSpec, error) {
	var lease coordinationv1.Lease
	err := admin.Get(ctx, client.ObjectKey{Namespace: metav1.NamespaceDefault, Name: s.namespace}, &lease)
	return lease.Spec, err
}

func (s *scene) holder(ctx context.Context) (string, error) {
	lease, err := s.lease(ctx)
	return ptr.Deref(lease.HolderIdentity, ""), err
}

// awaitFirstWrites waits until each parent has a child and records its run. A stop after this point
// interrupts no create and no run, which the stock manager could repeat too.
func (s *scene) awaitFirstWrites(ctx context.Context, leader *replica) {
	GinkgoHelper()
	Eventually(func(g Gomega) {
		snapshot, err := s.read(ctx)
		g.Expect(err).NotTo(HaveOccurred())
		g.Expect(snapshot.Parents).To(HaveEach(HaveField("Status.LastRun", Not(BeNil()))))
		g.Expect(leader.parentsOf(naive.Created)).To(HaveLen(len(snapshot.Parents)))
	}).Should(Succeed())
}

func (s *scene) awaitFinished(ctx context.Context) naive.Snapshot {
	GinkgoHelper()
	var snapshot naive.Snapshot
	Eventually(func() (_ []string, err error) {
		snapshot, err = s.read(ctx)
		return snapshot.Unfinished(), err
	}).Should(BeEmpty(), "work is left unfinished")
	return snapshot
}

// expectNoHarm ends every scenario. leader is the replica that should be working by now.
func (s *scene) expectNoHarm(ctx context.Context, leader *replica) {
	GinkgoHelper()
	// To finish a new parent, the leader must hear of every earlier change to both kinds.
	last := s.createParents(ctx, 1)[0]
	snapshot := s.awaitFinished(ctx)
	for _, parent := range snapshot.Parents {
		Eventually(leader.parentsOf).WithArguments(naive.Reconciling).Should(ContainElement(parent.UID), "%s never reconciled %s", leader.name, parent.Name)
	}

	for _, parent := range snapshot.Parents {
		Expect(admin.Delete(ctx, &parent)).To(Succeed())
	}
	s.awaitFinished(ctx) // no finalizer is stranded
	Eventually(s.history.sawEndOf).WithArguments(last.UID).Should(BeTrue())

	Expect(append(s.history.harm(), s.repeatedRuns()...)).To(BeEmpty())
}

func (s *scene) repeatedRuns() []string {
	var repeats []string
	firstRunner := map[types.UID]string{}
	for _, r := range s.replicas {
		for _, parent := range r.parentsOf(naive.Running) {
			if first, ran := firstRunner[parent]; ran {
				repeats = append(repeats, fmt.Sprintf("%s repeated the slot of %s that %s ran", r.name, parent, first))
			}
			firstRunner[parent] = r.name
		}
	}
	return repeats
}
