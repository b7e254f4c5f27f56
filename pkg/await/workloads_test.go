package await_test

import (
	"context"
	"fmt"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tenure-operator/tenure/internal/testing/testkit"
	"github.com/tenure-operator/tenure/pkg/await"
)

var dbLabels = map[string]string{"app": "db"}

func dbTemplate() corev1.PodTemplateSpec {
	return corev1.PodTemplateSpec{
		ObjectMeta: metav1.ObjectMeta{Labels: dbLabels},
		Spec:       corev1.PodSpec{Containers: []corev1.Container{{Name: "db", Image: "v1"}}},
	}
}

func (f *fixture) pods(ctx context.Context) []corev1.Pod {
	var pods corev1.PodList
	Expect(cluster.Client().List(ctx, &pods, client.InNamespace(f.namespace))).To(Succeed())
	return pods.Items
}

// startPods stands in for the kubelet.
func (f *fixture) startPods(ctx context.Context) {
	running := client.RawPatch(types.MergePatchType, []byte(`{"status":{"phase":"Running",
		"conditions":[{"type":"Ready","status":"True","lastTransitionTime":"2020-01-01T00:00:00Z"}]}}`))
	for _, pod := range f.pods(ctx) {
		if pod.Status.Phase != corev1.PodRunning {
			Expect(client.IgnoreNotFound(cluster.Client().Status().Patch(ctx, &pod, running))).To(Succeed())
		}
	}
}

// linger keeps a Pod Terminating once it is deleted, until release is called.
func linger(ctx context.Context, pod *corev1.Pod) (release func()) {
	set := func(finalizers string) {
		patch := client.RawPatch(types.MergePatchType, []byte(`{"metadata":{"finalizers":`+finalizers+`}}`))
		Expect(cluster.Client().Patch(ctx, pod, patch)).To(Succeed())
	}
	set(`["test.tenure.dev/linger"]`)
	return func() { set("null") }
}

// rollout is a workload under its real controller.
type rollout[T client.Object] struct {
	*fixture
	workload  T
	rolledOut await.Condition[T]
}

func newRollout[T client.Object](ctx context.Context, resource string, workload T, rolledOut func(T) await.Condition[T]) rollout[T] {
	GinkgoHelper()
	r := rollout[T]{newFixture(ctx), workload, rolledOut(workload)}
	r.grant(ctx, testkit.Rule(appsv1.Resource(resource), "list", "watch"))
	workload.SetNamespace(r.namespace)
	workload.SetName("db")
	Expect(cluster.Client().Create(ctx, workload)).To(Succeed())
	return r
}

func (r rollout[T]) edit(ctx context.Context, spec string) {
	GinkgoHelper()
	Expect(cluster.Client().Patch(ctx, r.workload, client.RawPatch(types.MergePatchType, []byte(`{"spec":`+spec+`}`)))).To(Succeed())
}

func (r rollout[T]) setImage(ctx context.Context, image string) {
	GinkgoHelper()
	r.edit(ctx, fmt.Sprintf(`{"template":{"spec":{"containers":[{"name":"db","image":%q}]}}}`, image))
}

// wait begins a wait, and checks that it is still waiting once the controller has seen the spec.
func (r rollout[T]) wait(ctx context.Context) <-chan error {
	GinkgoHelper()
	waited, observed := r.workload.DeepCopyObject().(T), r.workload.DeepCopyObject().(T)
	result := background(func() error { return await.Until(ctx, r.waiter, waited, r.rolledOut) })
	Eventually(func() (T, error) {
		return observed, cluster.Client().Get(ctx, client.ObjectKeyFromObject(observed), observed)
	}).Should(HaveField("Status.ObservedGeneration", r.workload.GetGeneration()))
	Consistently(result).ShouldNot(Receive())
	return result
}

// finish starts Pods until the wait ends. The Pods must then have these images, and none may be Terminating.
func (r rollout[T]) finish(ctx context.Context, result <-chan error, images ...string) {
	GinkgoHelper()
	Eventually(func() <-chan error {
		r.startPods(ctx)
		return result
	}).Should(Receive(Succeed()))
	var have []string
	for _, pod := range r.pods(ctx) {
		Expect(pod).To(And(HaveField("Status.Phase", corev1.PodRunning), HaveField("DeletionTimestamp", BeNil())))
		have = append(have, pod.Spec.Containers[0].Image)
	}
	Expect(have).To(Equal(images))
}

// replaceByHand is an update of two Pods under OnDelete.
func (r rollout[T]) replaceByHand(ctx context.Context, image string) {
	GinkgoHelper()
	r.edit(ctx, `{"updateStrategy":{"type":"OnDelete","rollingUpdate":null}}`)
	r.setImage(ctx, image)
	result, old := r.wait(ctx), r.pods(ctx)
	Expect(cluster.Client().Delete(ctx, &old[0])).To(Succeed())
	Eventually(r.pods).WithArguments(ctx).Should(ContainElement(HaveField("Spec.Containers", HaveEach(HaveField("Image", image)))))
	r.startPods(ctx)
	Consistently(result).ShouldNot(Receive())
	Expect(cluster.Client().Delete(ctx, &old[1])).To(Succeed())
	r.finish(ctx, result, image, image)
}

var _ = Describe("A rollout under its real controller", Ordered, func() {
	BeforeAll(func(ctx context.Context) { startControllers(ctx, "statefulset,daemonset") })

	It("of a StatefulSet ends with the last Pod above its partition", func(ctx SpecContext) {
		r := newRollout(ctx, "statefulsets", &appsv1.StatefulSet{Spec: appsv1.StatefulSetSpec{
			Replicas: new(int32(3)), Selector: &metav1.LabelSelector{MatchLabels: dbLabels}, Template: dbTemplate(),
		}}, await.StatefulSetRolledOut)
		r.finish(ctx, r.wait(ctx), "v1", "v1", "v1")

		By("updating a canary, and rolling that back")
		r.edit(ctx, `{"updateStrategy":{"rollingUpdate":{"partition":2}}}`)
		for _, image := range []string{"v2", "v1"} {
			release := linger(ctx, &r.pods(ctx)[2])
			r.setImage(ctx, image)
			result := r.wait(ctx)
			release()
			r.finish(ctx, result, "v1", "v1", image)
		}

		By("staging an update, and lowering the partition")
		r.edit(ctx, `{"updateStrategy":{"rollingUpdate":{"partition":5}}}`)
		r.setImage(ctx, "v3")
		Expect(await.Until(ctx, r.waiter, r.workload, r.rolledOut)).To(Succeed())
		r.edit(ctx, `{"updateStrategy":{"rollingUpdate":{"partition":0}}}`)
		r.finish(ctx, r.wait(ctx), "v3", "v3", "v3")

		By("scaling down")
		release := linger(ctx, &r.pods(ctx)[2])
		r.edit(ctx, `{"replicas":2}`)
		result := r.wait(ctx)
		release()
		r.finish(ctx, result, "v3", "v3")

		r.replaceByHand(ctx, "v4")
	})

	It("of a DaemonSet ends with the last node", func(ctx SpecContext) {
		for _, name := range []string{"a", "b"} {
			node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name}}
			Expect(cluster.Client().Create(ctx, node)).To(Succeed())
			DeferCleanup(cluster.Client().Delete, node)
		}
		template := dbTemplate()
		template.Spec.Tolerations = []corev1.Toleration{{Operator: corev1.TolerationOpExists}} // no kubelet makes the nodes ready
		r := newRollout(ctx, "daemonsets", &appsv1.DaemonSet{Spec: appsv1.DaemonSetSpec{
			Selector: &metav1.LabelSelector{MatchLabels: dbLabels}, Template: template,
		}}, await.DaemonSetRolledOut)
		r.finish(ctx, r.wait(ctx), "v1", "v1")

		r.setImage(ctx, "v2")
		r.finish(ctx, r.wait(ctx), "v2", "v2")

		By("surging, while an old Pod is Terminating")
		r.edit(ctx, `{"updateStrategy":{"rollingUpdate":{"maxSurge":2,"maxUnavailable":0}}}`)
		release := linger(ctx, &r.pods(ctx)[0])
		time.Sleep(time.Second) // the controller counts a node's oldest Pod, and orders those of one second by name
		r.setImage(ctx, "v3")
		result := r.wait(ctx)
		Eventually(func() []corev1.Pod {
			r.startPods(ctx)
			return r.pods(ctx)
		}).Should(ContainElement(HaveField("DeletionTimestamp", Not(BeNil()))))
		Consistently(result).ShouldNot(Receive())
		release()
		r.finish(ctx, result, "v3", "v3")

		r.replaceByHand(ctx, "v4")
	})
})

var _ = Describe("An object that is being deleted", func() {
	It("is not Ready, although its status says so", func(ctx SpecContext) {
		f := newFixture(ctx)
		f.grant(ctx, testkit.Rule(corev1.Resource("pods"), "list", "watch"))
		pod := func(name string) *corev1.Pod {
			created := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: f.namespace, Name: name}, Spec: dbTemplate().Spec}
			Expect(cluster.Client().Create(ctx, created)).To(Succeed())
			f.startPods(ctx)
			return created
		}
		old := pod("old")
		release := linger(ctx, old)
		Expect(cluster.Client().Delete(ctx, old)).To(Succeed())

		var pods corev1.PodList
		result := background(func() error {
			return await.UntilAll(ctx, f.waiter, &pods, await.AtLeast(1), ready(&corev1.Pod{}), client.InNamespace(f.namespace))
		})
		Eventually(f.seen).ShouldNot(BeEmpty())
		Consistently(result).ShouldNot(Receive())
		release()
		pod("new")
		Eventually(result).Should(Receive(Succeed()))
		Expect(pods.Items).To(HaveExactElements(HaveField("Name", "new")))
	})
})
