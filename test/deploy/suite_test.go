// Package deploy_test checks config/, the Dockerfile and the Makefile's deployment targets.
package deploy_test

import (
	"context"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"github.com/tenure-operator/tenure/api/v1alpha1"
	"github.com/tenure-operator/tenure/internal/testing/rig"
	"github.com/tenure-operator/tenure/internal/testing/testkit"
)

const root = "../.."

var (
	// world has config/default applied.
	world    *rig.Rig
	operator string
)

func TestMain(m *testing.M) { testkit.VerifyNoLeaks(m) }

func TestDeploy(t *testing.T) {
	ctrl.SetLogger(GinkgoLogr)
	RegisterFailHandler(Fail)
	SetDefaultEventuallyTimeout(time.Minute)
	SetDefaultEventuallyPollingInterval(100 * time.Millisecond)
	RunSpecs(t, "deploy")
}

var _ = BeforeSuite(func(ctx SpecContext) {
	operator = filepath.Join(GinkgoT().TempDir(), "manager")
	Expect(rig.Build(ctx, operator, "./cmd")).To(Succeed())
	world = must(rig.Start(ctx, rig.Options{Operator: operator}))
	DeferCleanup(world.Stop)
})

func must[T any](value T, err error) T {
	GinkgoHelper()
	Expect(err).NotTo(HaveOccurred())
	return value
}

func read(path string) string {
	GinkgoHelper()
	return string(must(os.ReadFile(filepath.Join(root, path))))
}

// documents decodes each document of a YAML stream.
func documents[T any](stream string) (all []T) {
	GinkgoHelper()
	for text := range strings.SplitSeq(stream, "\n---\n") {
		var document T
		Expect(yaml.Unmarshal([]byte(text), &document)).To(Succeed())
		all = append(all, document)
	}
	return all
}

// apply refuses unknown fields and warnings, such as Pod Security's about a Deployment.
func apply(ctx context.Context, args ...string) string {
	GinkgoHelper()
	return must(world.Kubectl(ctx, append([]string{"apply", "--server-side", "--force-conflicts", "--validate=strict", "--warnings-as-errors"}, args...)...))
}

// get fills obj, and returns it.
func get[T client.Object](ctx context.Context, namespace, name string, obj T) (T, error) {
	return obj, world.Client.Get(ctx, client.ObjectKey{Namespace: namespace, Name: name}, obj)
}

// startRotation returns a Rotation that a running operator has rotated. It does not outlast the spec.
func startRotation(ctx context.Context, namespace, name string) *v1alpha1.Rotation {
	GinkgoHelper()
	rotation := rig.Every(namespace, name, time.Hour)
	Expect(world.Client.Create(ctx, rotation)).To(Succeed())
	DeferCleanup(removeRotation, rotation)
	Expect(world.WaitForRotations(ctx, rotation, 1)).To(Succeed())
	return rotation
}

// removeRotation needs no operator.
func removeRotation(ctx context.Context, rotation *v1alpha1.Rotation) {
	Expect(client.IgnoreNotFound(world.Client.Delete(ctx, rotation))).To(Succeed())
	Expect(client.IgnoreNotFound(world.Edit(ctx, rotation, func() { rotation.Finalizers = nil }))).To(Succeed())
}
