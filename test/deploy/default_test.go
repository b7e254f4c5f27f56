package deploy_test

import (
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tenure-operator/tenure/internal/testing/rig"
	"github.com/tenure-operator/tenure/pkg/tenuretest"
)

const deploymentName = "tenure-controller-manager"

var _ = Describe("config/default", func() {
	var deployment *appsv1.Deployment
	BeforeEach(func(ctx SpecContext) {
		deployment = must(get(ctx, rig.Namespace, deploymentName, &appsv1.Deployment{}))
	})

	It("has a Pod that the restricted Pod Security level admits, which its namespace enforces", func(ctx SpecContext) {
		pod := func() *corev1.Pod {
			return &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: rig.Namespace, Name: "pod"}, Spec: *deployment.Spec.Template.Spec.DeepCopy()}
		}
		Expect(world.Client.Create(ctx, pod(), client.DryRunAll)).To(Succeed())

		lax := pod()
		lax.Spec.SecurityContext.RunAsNonRoot = nil
		Expect(world.Client.Create(ctx, lax, client.DryRunAll)).To(MatchError(ContainSubstring(`violates PodSecurity "restricted`)))
	})

	It("spreads two replicas, and keeps one through a disruption", func(ctx SpecContext) {
		template := deployment.Spec.Template
		selectsThePods := WithTransform(func(selector *metav1.LabelSelector) bool {
			return len(selector.MatchLabels) > 0 && must(metav1.LabelSelectorAsSelector(selector)).Matches(labels.Set(template.Labels))
		}, BeTrue())
		Expect(deployment.Spec.Replicas).To(HaveValue(BeEquivalentTo(2)))
		Expect(template.Spec.TerminationGracePeriodSeconds).To(HaveValue(BeEquivalentTo(rig.PodGrace.Seconds())))
		Expect(template.Spec.TopologySpreadConstraints).To(HaveExactElements(HaveField("LabelSelector", selectsThePods)))

		budget := must(get(ctx, rig.Namespace, deploymentName, &policyv1.PodDisruptionBudget{}))
		Expect(budget.Spec.Selector).To(selectsThePods)
		Expect(budget.Spec.MaxUnavailable.IntValue()).To(Equal(1))
		service := must(get(ctx, rig.Namespace, "tenure-metrics", &corev1.Service{}))
		Expect(&metav1.LabelSelector{MatchLabels: service.Spec.Selector}).To(selectsThePods)
	})

	It("starts the operator with its own arguments and rights, and both replicas pass their probes", func(ctx SpecContext) {
		pods := []*pod{startPod(ctx, deployment), startPod(ctx, deployment)}
		namespace := must(world.Cluster.NewNamespace(ctx, "app", nil))
		startRotation(ctx, namespace, "key")
		Eventually(recordOf).WithArguments(ctx, rig.Namespace).Should(And(ContainSubstring(namespace), Not(ContainSubstring("kube-system"))))

		for _, p := range pods {
			Expect(p.probe(p.container.LivenessProbe)).To(Equal("ok"))
			Expect(p.probe(p.container.ReadinessProbe)).To(Equal("ok"))
			Expect(p.proxy.Answered(tenuretest.Match{}, http.StatusForbidden)).To(BeZero())
		}
	})

	It("is removed and put back by make, which refuses while a Rotation remains", func(ctx SpecContext) {
		run := func(args ...string) (string, error) {
			cmd := exec.CommandContext(ctx, "make", append(args, "-C", root, "KUBECTL="+world.Cluster.Kubectl())...)
			cmd.Env = []string{"KUBECONFIG=" + world.Kubeconfig(), "HOME=" + world.Dir, "PATH=" + os.Getenv("PATH")}
			output, err := cmd.CombinedOutput()
			GinkgoWriter.Printf("%s", output)
			return string(output), err
		}
		rotation := rig.Every("default", "key", time.Hour)
		Expect(world.Client.Create(ctx, rotation)).To(Succeed())
		for _, target := range []string{"undeploy", "uninstall"} {
			output, err := run(target)
			Expect(err).To(HaveOccurred())
			Expect(output).To(ContainSubstring("Rotations remain"))
		}
		Expect(world.Get(ctx, rotation)).To(Succeed())
		removeRotation(ctx, rotation)

		Expect(must(run("uninstall"))).To(ContainSubstring(`"rotations.tenure.dev" deleted`))
		must(run("undeploy"))
		Expect(world.Get(ctx, deployment)).To(MatchError(apierrors.IsNotFound, "not found"))

		const image = "registry.example.com:5000/team/tenure:v1"
		Expect(must(run("install"))).To(ContainSubstring("rotations.tenure.dev serverside-applied"))
		Expect(must(run("deploy", "IMG="+image))).NotTo(ContainSubstring("Warning"))
		Expect(world.Get(ctx, deployment)).To(Succeed())
		Expect(deployment.Spec.Template.Spec.Containers[0].Image).To(Equal(image))
		apply(ctx, "-k", filepath.Join(root, "config", "default"))
	})
})
