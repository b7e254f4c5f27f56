package e2e

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"k8s.io/apimachinery/pkg/types"

	"github.com/tenure-operator/tenure/api/v1alpha1"
	"github.com/tenure-operator/tenure/internal/shard"
	"github.com/tenure-operator/tenure/internal/testing/rig"
	"github.com/tenure-operator/tenure/pkg/tenuretest"
)

var byNamespace = shard.Layout{Count: 4, By: shard.ByNamespace}

func releasedOperator() *rig.Program {
	path := os.Getenv("TENURE_TEST_RELEASED_OPERATOR")
	if path == "" {
		Skip("`make test-upgrade` builds the released operators and runs this")
	}
	return &rig.Program{Path: path, Work: []rig.WorkKind{rig.Run, rig.Reconcile, rig.Cleanup}}
}

var _ = Describe("Sharded replicas", func() {
	var (
		election string
		// rotations has one for each shard, in namespaces that args select.
		rotations []*v1alpha1.Rotation
		args      []string
		all       []*rig.Replica
	)
	BeforeEach(func(ctx SpecContext) {
		election, rotations, all = must(stage.Cluster.NewNamespace(ctx, "fleet", nil)), make([]*v1alpha1.Rotation, byNamespace.Count), nil
		args = []string{"--namespaces=" + election + "-*", "--peering-lease-duration=8s", "--peering-name=" + election}
		for i := 0; slices.Contains(rotations, nil); i++ {
			name := fmt.Sprint(election, "-", i)
			if number := byNamespace.Of(types.NamespacedName{Namespace: name}); rotations[number] == nil {
				rotations[number] = rig.Every(name, "r", time.Second)
				Expect(stage.Client.Create(ctx, namespaceNamed(name))).To(Succeed())
				Expect(stage.Client.Create(ctx, rotations[number])).To(Succeed())
			}
		}
	})
	AfterEach(func() {
		for _, rotation := range rotations {
			Expect(rig.CheckNoOverlap(rotation.UID, all...)).To(Succeed())
		}
	})
	run := func(program *rig.Program, more ...string) *rig.Replica {
		GinkgoHelper()
		all = append(all, must(stage.StartReplica(rig.ReplicaOptions{Name: fmt.Sprint(election, "-replica", len(all)), Program: program, Args: slices.Concat(args, more)})))
		return all[len(all)-1]
	}
	sharded := func(more ...string) *rig.Replica {
		GinkgoHelper()
		return run(nil, append(more, fmt.Sprint("--peering-shards=", byNamespace.Count))...)
	}
	// allRotate waits until one of the replicas has run each Rotation anew.
	allRotate := func(replicas ...*rig.Replica) {
		GinkgoHelper()
		since := time.Now()
		for _, rotation := range rotations {
			Eventually(func() (runs []rig.Work) {
				for _, replica := range replicas {
					runs = append(runs, replica.Log.Find(rig.Run, rotation.UID)...)
				}
				return runs
			}).Should(ContainElement(HaveField("Time", BeTemporally(">", since))))
		}
	}
	owners := func(ctx context.Context, replicas ...*rig.Replica) (owners []*rig.Replica) {
		GinkgoHelper()
		plan := must(stage.WaitForEvenShares(ctx, election, replicas...))
		for number := range plan.Grants {
			owners = append(owners, replicas[slices.IndexFunc(replicas, func(r *rig.Replica) bool { return r.Name == rig.OwnerOf(plan, number) })])
		}
		return owners // the leader comes first
	}

	DescribeTable("finish the deletion of a namespace whose shard moves meanwhile", func(ctx SpecContext, more ...string) {
		first, second := sharded(more...), sharded(more...)
		owner, doomed := owners(ctx, first, second)[1], rotations[0]
		allRotate(first, second)
		Expect(stage.WaitForRotations(ctx, doomed, 1)).To(Succeed())
		Expect(stage.Hold(ctx, rig.SecretOf(doomed))).To(Succeed())
		Expect(stage.Client.Delete(ctx, namespaceNamed(doomed.Namespace))).To(Succeed())
		Eventually(owner.Log.Find).WithArguments(rig.Cleanup, doomed.UID).ShouldNot(BeEmpty())

		Expect(owner.Terminate()).To(Succeed())
		heir := all[1-slices.Index(all, owner)]
		Eventually(heir.Log.Find).WithArguments(rig.Cleanup, doomed.UID).ShouldNot(BeEmpty())
		Expect(stage.Get(ctx, doomed)).To(Succeed())
		Expect(doomed.Finalizers).To(ContainElement(v1alpha1.Finalizer), "a move is no reason to let go")
		Expect(stage.Release(ctx, rig.SecretOf(doomed))).To(Succeed())
		Expect(stage.WaitUntilGone(ctx, namespaceNamed(doomed.Namespace))).To(Succeed())
	},
		Entry("with a whole cache"),
		Entry("with a cache that follows the shards", "--namespace-follow-shards"),
	)

	It("get their own shards back after an outage of the API server", func(ctx SpecContext) {
		sharded()
		sharded()
		before := owners(ctx, all...)
		allRotate(all...)
		for _, replica := range all {
			replica.Proxy.Cut(tenuretest.Match{})
		}
		for _, replica := range all {
			Eventually(replica.Log.Text).Should(ContainSubstring(`"state":"Fenced"`))
		}
		time.Sleep(4 * time.Second) // until every heartbeat has expired
		for _, replica := range all {
			replica.Proxy.Heal()
			time.Sleep(time.Second) // so that one is back before the other
		}
		allRotate(all...)
		Expect(owners(ctx, all...)).To(Equal(before))
	})

	standsBy := func(replica *rig.Replica) *rig.Replica {
		GinkgoHelper()
		Eventually(replica.Log.Text).Should(ContainSubstring(`"state":"Standby"`))
		Consistently(replica.Log.Work, time.Second).Should(BeEmpty())
		return replica
	}

	It("are not needed to roll in from a release and back to it", Label("upgrade"), func() {
		released := releasedOperator()
		leader := run(released)
		allRotate(leader)
		for _, step := range []struct {
			next *rig.Program
			kill bool
		}{{nil, false}, {released, false}, {nil, true}, {released, true}} {
			next := standsBy(run(step.next))
			if step.kill {
				leader.Kill()
			} else {
				Expect(leader.Terminate()).To(Succeed())
			}
			allRotate(next)
			leader = next
		}
	})

	It("share the work with those of a release, in a rollout and a rollback", Label("upgrade"), func(ctx SpecContext) {
		released := releasedOperator()
		if usage, _ := exec.CommandContext(ctx, released.Path, "--help").CombinedOutput(); !bytes.Contains(usage, []byte("peering-shards")) {
			Skip("that release has no shards")
		}
		shards := fmt.Sprint("--peering-shards=", byNamespace.Count)
		fleet := []*rig.Replica{run(released, shards), run(released, shards)}
		for i, program := range []*rig.Program{nil, nil, released, released} {
			owners(ctx, fleet...)
			allRotate(fleet...)
			leaving := fleet[0]
			fleet = append(fleet[1:], run(program, shards))
			if i%2 == 0 {
				Expect(leaving.Terminate()).To(Succeed())
			} else {
				leaving.Kill()
			}
		}
		owners(ctx, fleet...)
		allRotate(fleet...)
	})

	It("roll in from a release and back to it, although leaders are killed", Label("upgrade"), func(ctx SpecContext) {
		released := releasedOperator()
		oldLeader := run(released)
		allRotate(oldLeader)
		oldStandby := standsBy(run(released))

		By("rolling in")
		first := standsBy(sharded())
		Expect(oldStandby.Terminate()).To(Succeed())
		second := standsBy(sharded())
		oldLeader.Kill()
		third := sharded()
		leader := owners(ctx, first, second, third)[0]
		allRotate(first, second, third)

		By("rolling back")
		back := standsBy(run(released))
		rest := slices.DeleteFunc([]*rig.Replica{first, second, third}, func(r *rig.Replica) bool { return r == leader })
		leader.Kill()
		owners(ctx, rest...)
		allRotate(rest...)
		Expect(rest[0].Terminate()).To(Succeed())
		allRotate(rest[1])
		Expect(back.Log.Work()).To(BeEmpty())
		rest[1].Kill()
		allRotate(back)

		By("rolling in again, and back without a kill")
		again := standsBy(sharded())
		Expect(back.Terminate()).To(Succeed())
		allRotate(again)
		back = standsBy(run(released))
		Expect(again.Terminate()).To(Succeed())
		allRotate(back)
	})
})
