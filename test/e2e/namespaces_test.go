package e2e

import (
	"context"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tenure-operator/tenure/internal/testing/rig"
	"github.com/tenure-operator/tenure/pkg/tenuretest"
)

func watchesIn(replica *rig.Replica, namespace string) int {
	return replica.Proxy.Open(tenuretest.Match{Verbs: []string{"watch"}, Path: "/namespaces/" + namespace + "/"})
}

func setLabel(ctx context.Context, name, key, value string) {
	GinkgoHelper()
	namespace := namespaceNamed(name)
	Expect(stage.Edit(ctx, namespace, func() { namespace.Labels[key] = value })).To(Succeed())
}

var _ = Describe("A hand-over", func() {
	It("to a new process finishes the clean-up of a namespace that drains, and of one that terminates", func(ctx SpecContext) {
		served := map[string]string{"hand-over": "yes"}
		draining := must(stage.Cluster.NewNamespace(ctx, "draining", served))
		terminating := must(stage.Cluster.NewNamespace(ctx, "terminating", served))
		args := []string{"--namespace-labels=hand-over=yes", "--namespace-record=" + rig.Namespace + "/served-namespaces"}
		first := startReplica(draining, "first", args...)
		kept, doomed := createRotating(ctx, draining, "r", time.Second), createRotating(ctx, terminating, "r", time.Second)
		record := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: rig.Namespace, Name: "served-namespaces"}}
		Eventually(func() (map[string]string, error) { return record.Data, stage.Get(ctx, record) }).Should(ContainElement(ContainSubstring(draining)))

		setLabel(ctx, draining, "hand-over", "no")
		Expect(stage.Hold(ctx, rig.SecretOf(doomed))).To(Succeed())
		Expect(stage.Client.Delete(ctx, namespaceNamed(terminating))).To(Succeed())
		Eventually(first.Log.Find).WithArguments(rig.Cleanup, doomed.UID).ShouldNot(BeEmpty())

		By("taking over in the middle of that clean-up")
		second := startReplica(draining, "second", append(args, "--peering-priority=1")...)
		Eventually(second.Log.Find).WithArguments(rig.Cleanup, doomed.UID).ShouldNot(BeEmpty())
		Expect(first.Terminate()).To(Succeed())

		Expect(stage.Release(ctx, rig.SecretOf(doomed))).To(Succeed())
		Expect(stage.Client.Delete(ctx, kept)).To(Succeed())
		Expect(stage.WaitUntilGone(ctx, kept)).To(Succeed())
		Expect(stage.WaitUntilGone(ctx, namespaceNamed(terminating))).To(Succeed())
		Expect(second.Log.Find(rig.Run, kept.UID)).To(BeEmpty(), "a draining namespace gets clean-up only")
		Eventually(func() int { return watchesIn(second, draining) + watchesIn(second, terminating) }).Should(BeZero())
	})
})

var _ = Describe("Two deployments that are split by a label", func() {
	It("are both active, cache only their share, and pass a namespace on", func(ctx SpecContext) {
		moving := must(stage.Cluster.NewNamespace(ctx, "moving", map[string]string{"shard": "a"}))
		staying := must(stage.Cluster.NewNamespace(ctx, "staying", map[string]string{"shard": "b"}))
		a := startReplica("shard-a", "0", "--namespace-labels=shard=a", "--namespace-handover-labels=shard")
		b := startReplica("shard-b", "0", "--namespace-labels=shard=b", "--namespace-handover-labels=shard")
		moved, hourly := createRotating(ctx, moving, "r", time.Second), createRotating(ctx, moving, "hourly", time.Hour)
		stayed := createRotating(ctx, staying, "r", time.Second)
		Expect(a.Proxy.Count(tenuretest.Match{Path: "/namespaces/" + staying + "/"})).To(BeZero())
		Expect(b.Proxy.Count(tenuretest.Match{Path: "/namespaces/" + moving + "/"})).To(BeZero())
		Expect(a.Log.Find(rig.Run, stayed.UID)).To(BeEmpty())
		value := must(currentValue(ctx, hourly))

		By("moving the namespace while the old deployment cannot hear of it")
		deaf := a.Proxy.Stall(tenuretest.Match{Verbs: []string{"watch"}, Path: "/v1/namespaces?"})
		Expect(deaf.Hits()).To(Equal(1))
		setLabel(ctx, moving, "shard", "b")
		runsOfA := len(a.Log.Find(rig.Run, moved.UID))
		Eventually(func() int { return len(b.Log.Find(rig.Run, moved.UID)) }).Should(BeNumerically(">=", 3))
		Eventually(func() int { return len(a.Log.Find(rig.Run, moved.UID)) }).Should(BeNumerically(">", runsOfA), "both serve it meanwhile")
		Expect(stage.Get(ctx, moved)).To(Succeed())
		slots := time.Since(moved.CreationTimestamp.Time)/time.Second + 1
		Expect(moved.Status.Rotations).To(BeNumerically("<=", slots), "and still no slot is rotated twice")

		deaf.Heal()
		Eventually(watchesIn).WithArguments(a, moving).Should(BeZero())
		Expect(currentValue(ctx, hourly)).To(Equal(value))
		Expect(stage.Client.Delete(ctx, moved)).To(Succeed())
		Expect(stage.WaitUntilGone(ctx, moved)).To(Succeed())
		Expect(a.Log.Find(rig.Cleanup, moved.UID)).To(BeEmpty())
	})
})
