package tenuretest_test

import (
	"context"
	"testing"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/envtest"

	"github.com/tenure-operator/tenure/internal/testing/suite"
	"github.com/tenure-operator/tenure/internal/testing/testapi"
	"github.com/tenure-operator/tenure/internal/testing/testkit"
	"github.com/tenure-operator/tenure/pkg/tenuretest"
)

var cluster *tenuretest.Cluster

func TestMain(m *testing.M) { suite.Main(m, "TestTenuretest") }

func TestTenuretest(t *testing.T) {
	t.Setenv("USE_EXISTING_CLUSTER", "true") // must be ignored
	t.Setenv("KUBECONFIG", "/nonexistent")
	ctrl.SetLogger(GinkgoLogr)
	RegisterFailHandler(Fail)
	SetDefaultEventuallyTimeout(time.Minute)
	RunSpecs(t, "tenuretest")
}

var _ = suite.BeforeSuite(tenuretest.Options{
	Scheme: testapi.Scheme(), CRDs: testapi.CRDs(), Uncached: []schema.GroupResource{testapi.Widgets},
	Configure: func(env *envtest.Environment) { env.CRDInstallOptions.CleanUpAfterUse = true }, // must not fail the stop
}, func(_ context.Context, started *tenuretest.Cluster) {
	cluster = started
})

func must[T any](value T, err error) T {
	GinkgoHelper()
	Expect(err).NotTo(HaveOccurred())
	return value
}

func clientFor(cfg *rest.Config) client.WithWatch {
	GinkgoHelper()
	return must(client.NewWithWatch(cfg, client.Options{Scheme: testapi.Scheme(), Mapper: cluster.Client().RESTMapper()}))
}

func widgetRights(namespace string, verbs ...string) tenuretest.Grant {
	return tenuretest.Grant{Namespace: namespace, Rules: []rbacv1.PolicyRule{testkit.Rule(testapi.Widgets, verbs...)}}
}

func widget(namespace, name string) *testapi.Widget {
	return &testapi.Widget{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name}}
}

func get(ctx context.Context, c client.Client, obj client.Object) error {
	return c.Get(ctx, client.ObjectKeyFromObject(obj), obj)
}
