package await_test

import (
	"context"
	"os/exec"
	"path/filepath"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tenure-operator/tenure/internal/controlplane"
	"github.com/tenure-operator/tenure/internal/testing/testkit"
	"github.com/tenure-operator/tenure/pkg/await"
	"github.com/tenure-operator/tenure/pkg/tenuretest"
)

// startControllers runs real ones until the current container of specs ends.
func startControllers(ctx context.Context, names string) {
	GinkgoHelper()
	programs := must(must(controlplane.NewInstaller(GinkgoWriter)).Ensure(ctx))
	kubeconfig := filepath.Join(GinkgoT().TempDir(), "kubeconfig")
	Expect(tenuretest.WriteKubeconfig(kubeconfig, cluster.Config())).To(Succeed())
	cmd := exec.Command(programs.ControllerManager, "--kubeconfig="+kubeconfig, "--controllers="+names, "--kube-api-qps=200",
		"--feature-gates="+reportTerminatingPods, "--leader-elect=false", "--secure-port=0")
	Expect(cmd.Start()).To(Succeed())
	DeferCleanup(func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
	})
}

var _ = Describe("DeploymentRolledOut, with the real Deployment controller", Ordered, func() {
	BeforeAll(func(ctx context.Context) { startControllers(ctx, "deployment") })

	It("waits while a Pod is Terminating", func(ctx SpecContext) {
		r := newRollout(ctx, "deployments", &appsv1.Deployment{Spec: appsv1.DeploymentSpec{
			Selector: &metav1.LabelSelector{MatchLabels: dbLabels}, Template: dbTemplate(),
		}}, await.DeploymentRolledOut)
		// report stands in for the ReplicaSet controller.
		report := func(g Gomega, terminating int32) {
			var sets appsv1.ReplicaSetList
			g.Expect(cluster.Client().List(ctx, &sets, client.InNamespace(r.namespace))).To(Succeed())
			g.Expect(sets.Items).To(HaveLen(1))
			sets.Items[0].Status = appsv1.ReplicaSetStatus{Replicas: 1, ReadyReplicas: 1, AvailableReplicas: 1, TerminatingReplicas: &terminating}
			g.Expect(cluster.Client().Status().Update(ctx, &sets.Items[0])).To(Succeed())
		}
		Eventually(report).WithArguments(int32(1)).Should(Succeed())
		Expect(await.Until(ctx, r.waiter, r.workload, await.HasCondition(r.workload, "Available", metav1.ConditionTrue))).To(Succeed())
		Expect(r.workload.Status.TerminatingReplicas).To(HaveValue(BeEquivalentTo(1)))
		result := r.wait(ctx)
		Eventually(report).WithArguments(int32(0)).Should(Succeed())
		Eventually(result).Should(Receive(Succeed()))
	})

	DescribeTable("fails for a stuck rollout, and then waits for its rollback", func(ctx SpecContext, breakTemplate func(*corev1.Container)) {
		f, c, labels := newFixture(ctx), cluster.Client(), map[string]string{"app": "web"}
		f.grant(ctx, testkit.Rule(appsv1.Resource("deployments"), "list", "watch"))
		good := corev1.Container{Name: "web", Image: "good"}
		web := &appsv1.Deployment{ObjectMeta: metav1.ObjectMeta{Namespace: f.namespace, Name: "web"}, Spec: appsv1.DeploymentSpec{
			ProgressDeadlineSeconds: new(int32(2)), Selector: &metav1.LabelSelector{MatchLabels: labels},
			Template: corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: labels}, Spec: corev1.PodSpec{Containers: []corev1.Container{good}}},
		}}
		rolledOut := await.DeploymentRolledOut(web)
		edit := func(change func(*corev1.Container)) {
			patch := client.MergeFrom(web.DeepCopy())
			change(&web.Spec.Template.Spec.Containers[0])
			Expect(c.Patch(ctx, web, patch)).To(Succeed())
		}
		// runPods stands in for the ReplicaSet controller and the kubelet, so that the test decides when a rollout moves.
		runPods := func(g Gomega) *appsv1.DeploymentStatus {
			var sets appsv1.ReplicaSetList
			g.Expect(c.List(ctx, &sets, client.InNamespace(f.namespace))).To(Succeed())
			for _, set := range sets.Items {
				set.Status = appsv1.ReplicaSetStatus{ObservedGeneration: set.Generation, Replicas: *set.Spec.Replicas}
				if container := set.Spec.Template.Spec.Containers[0]; container.Image == good.Image && container.Args == nil {
					set.Status.ReadyReplicas, set.Status.AvailableReplicas = *set.Spec.Replicas, *set.Spec.Replicas
				}
				g.Expect(c.Status().Update(ctx, &set)).To(Succeed())
			}
			var now appsv1.Deployment
			g.Expect(c.Get(ctx, client.ObjectKeyFromObject(web), &now)).To(Succeed())
			return &now.Status
		}

		Expect(c.Create(ctx, web)).To(Succeed())
		Eventually(runPods).Should(HaveField("AvailableReplicas", int32(1)))
		Expect(await.Until(ctx, f.waiter, web, rolledOut)).To(Succeed())

		edit(breakTemplate)
		Eventually(runPods).Should(HaveField("Replicas", int32(2)))
		Expect(await.Until(ctx, f.waiter, web, rolledOut)).To(MatchError(await.ErrFailed))

		edit(func(container *corev1.Container) { container.Image, container.Args = good.Image, nil })
		early, late := web.DeepCopy(), web.DeepCopy()
		startedEarly := background(func() error { return await.Until(ctx, f.waiter, early, rolledOut) })
		Expect(await.Until(ctx, f.waiter, web, func(d *appsv1.Deployment) (bool, error) {
			return d.Status.ObservedGeneration == d.Generation, nil
		})).To(Succeed())
		Expect(web.Status.Conditions).To(ContainElement(HaveField("Reason", "ProgressDeadlineExceeded")), "the controller keeps the old timeout")
		startedLate := background(func() error { return await.Until(ctx, f.waiter, late, rolledOut) })
		Consistently(startedLate).ShouldNot(Receive())

		Eventually(runPods).Should(HaveField("Replicas", int32(1)))
		Eventually(startedEarly).Should(Receive(Succeed()))
		Eventually(startedLate).Should(Receive(Succeed()))
	},
		Entry("that changes a field", func(container *corev1.Container) { container.Image = "bad" }),
		Entry("that only removes a field", func(container *corev1.Container) { container.Args = []string{"--bad"} }),
	)
})
