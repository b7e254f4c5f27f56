// Package e2e tests the reference operator as real processes, with the RBAC of config/.
package e2e

import (
	"context"
	"testing"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	ctrl "sigs.k8s.io/controller-runtime"

	"github.com/tenure-operator/tenure/api/v1alpha1"
	"github.com/tenure-operator/tenure/internal/testing/rig"
	"github.com/tenure-operator/tenure/internal/testing/testkit"
)

var stage *rig.Rig

func TestMain(m *testing.M) { testkit.VerifyNoLeaks(m) }

func TestOperator(t *testing.T) {
	ctrl.SetLogger(GinkgoLogr)
	RegisterFailHandler(Fail)
	SetDefaultEventuallyTimeout(rig.Patience)
	SetDefaultEventuallyPollingInterval(50 * time.Millisecond)
	RunSpecs(t, "The reference operator")
}

var _ = BeforeSuite(func(ctx SpecContext) {
	stage = must(rig.Start(ctx, rig.Options{}))
	DeferCleanup(stage.Stop)
})

var _ = AfterEach(func() {
	for _, replica := range stage.KillReplicas() {
		GinkgoWriter.Printf("The log of %s ends with:\n%s\n", replica.Name, replica.Log.Tail())
		Expect(replica.Log.Text()).NotTo(ContainSubstring("DATA RACE"))
	}
})

func must[T any](value T, err error) T {
	GinkgoHelper()
	Expect(err).NotTo(HaveOccurred())
	return value
}

// startReplica starts a replica in the election of that name.
func startReplica(election, name string, args ...string) *rig.Replica {
	GinkgoHelper()
	return must(stage.StartReplica(rig.ReplicaOptions{Name: election + "-" + name, Args: append(args, "--peering-name="+election)}))
}

func secretOf(ctx context.Context, rotation *v1alpha1.Rotation) (*corev1.Secret, error) {
	secret := rig.SecretOf(rotation)
	return secret, stage.Get(ctx, secret)
}

func currentValue(ctx context.Context, rotation *v1alpha1.Rotation) (string, error) {
	secret, err := secretOf(ctx, rotation)
	return string(secret.Data[v1alpha1.CurrentKey]), err
}

// expectReason waits until the Ready condition is about the newest spec and has this reason.
func expectReason(ctx context.Context, rotation *v1alpha1.Rotation, reason string) metav1.Condition {
	GinkgoHelper()
	var ready *metav1.Condition
	Eventually(func(g Gomega) {
		g.Expect(stage.Get(ctx, rotation)).To(Succeed())
		ready = meta.FindStatusCondition(rotation.Status.Conditions, v1alpha1.ConditionReady)
		g.Expect(ready).To(And(Not(BeNil()), HaveField("Reason", reason), HaveField("ObservedGeneration", rotation.Generation)))
	}).Should(Succeed())
	want := metav1.ConditionFalse
	if reason == "Rotating" {
		want = metav1.ConditionTrue
	}
	Expect(ready.Status).To(Equal(want))
	return *ready
}

// createRotating creates a Rotation and waits until it is Ready.
func createRotating(ctx context.Context, namespace, name string, interval time.Duration) *v1alpha1.Rotation {
	GinkgoHelper()
	rotation := rig.Every(namespace, name, interval)
	Expect(stage.Client.Create(ctx, rotation)).To(Succeed())
	expectReason(ctx, rotation, "Rotating")
	return rotation
}

// letTimePass waits for two ticks of another Rotation, which shows that the operator was at work.
func letTimePass(ctx context.Context, namespace string) {
	GinkgoHelper()
	witness := rig.Every(namespace, "", time.Second)
	witness.GenerateName = "witness-"
	Expect(stage.Client.Create(ctx, witness)).To(Succeed())
	Expect(stage.WaitForRotations(ctx, witness, 3)).To(Succeed())
}

func namespaceNamed(name string) *corev1.Namespace {
	return &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name}}
}
