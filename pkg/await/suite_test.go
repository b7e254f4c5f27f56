package await_test

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/go-logr/logr"
	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/envtest"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/tenure-operator/tenure/internal/testing/suite"
	"github.com/tenure-operator/tenure/internal/testing/testapi"
	"github.com/tenure-operator/tenure/internal/testing/testkit"
	"github.com/tenure-operator/tenure/pkg/await"
	"github.com/tenure-operator/tenure/pkg/tenuretest"
)

var (
	scheme  = testapi.Scheme()
	cluster *tenuretest.Cluster

	watches = tenuretest.Match{Verbs: []string{"watch"}}
	lists   = tenuretest.Match{Verbs: []string{"list"}}
	gets    = tenuretest.Match{Verbs: []string{"get"}, Path: "/widgets/"}
)

// reportTerminatingPods adds status.terminatingReplicas to Deployments.
const reportTerminatingPods = "DeploymentReplicaSetTerminatingReplicas=true"

func TestMain(m *testing.M) {
	log.SetLogger(logr.Discard())
	suite.Main(m, "TestAwait")
}

func TestAwait(t *testing.T) {
	RegisterFailHandler(Fail)
	SetDefaultEventuallyTimeout(time.Minute)
	SetDefaultConsistentlyDuration(300 * time.Millisecond)
	RunSpecs(t, "await")
}

var _ = suite.BeforeSuite(tenuretest.Options{
	Scheme: scheme, CRDs: testapi.CRDs(), Uncached: []schema.GroupResource{testapi.Widgets},
	Configure: func(env *envtest.Environment) {
		env.ControlPlane.GetAPIServer().Configure().Append("feature-gates", reportTerminatingPods)
	},
}, func(_ context.Context, started *tenuretest.Cluster) {
	cluster = started
})

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// fixture is a namespace, and a Waiter that reaches it through a proxy with limited rights.
type fixture struct {
	progress
	namespace string
	user      *tenuretest.User
	proxy     *tenuretest.Proxy
	waiter    *await.Waiter
}

// newFixture grants verbs on Widgets.
func newFixture(ctx context.Context, verbs ...string) *fixture {
	GinkgoHelper()
	f := &fixture{namespace: must(cluster.NewNamespace(ctx, "await", nil))}
	f.user = must(cluster.NewUser(ctx, "waiter"))
	if len(verbs) > 0 {
		f.grant(ctx, testkit.Rule(testapi.Widgets, verbs...))
	}
	f.proxy = must(cluster.NewProxy(f.user.Config()))
	DeferCleanup(f.proxy.Close)
	f.connect(f.proxy.Config())
	return f
}

func (f *fixture) connect(cfg *rest.Config) {
	f.waiter = must(await.NewForConfig(cfg, scheme)).With(await.Options{Progress: f.record, PollInterval: 100 * time.Millisecond})
	DeferCleanup(f.waiter.Close)
}

func (f *fixture) grant(ctx context.Context, rules ...rbacv1.PolicyRule) {
	GinkgoHelper()
	Expect(f.user.Grant(ctx, tenuretest.Grant{Namespace: f.namespace, Rules: rules})).To(Succeed())
}

func (f *fixture) named(name string) *testapi.Widget {
	return &testapi.Widget{ObjectMeta: metav1.ObjectMeta{Namespace: f.namespace, Name: name}}
}

func (f *fixture) create(ctx context.Context, name string, finalizers ...string) *testapi.Widget {
	GinkgoHelper()
	widget := f.named(name)
	widget.Finalizers = finalizers
	Expect(cluster.Client().Create(ctx, widget)).To(Succeed())
	return widget
}

// patch leaves the caller's objects alone, since a wait may be filling them.
func (f *fixture) patch(ctx context.Context, name, merge string) {
	GinkgoHelper()
	Expect(cluster.Client().Patch(ctx, f.named(name), client.RawPatch(types.MergePatchType, []byte(merge)))).To(Succeed())
}

func (f *fixture) set(ctx context.Context, name, value string) {
	GinkgoHelper()
	f.patch(ctx, name, fmt.Sprintf(`{"spec":{"value":%q}}`, value))
}

func (f *fixture) delete(ctx context.Context, name string) {
	GinkgoHelper()
	Expect(cluster.Client().Delete(ctx, f.named(name))).To(Succeed())
}

// watching returns once the server has accepted a watch that is still open.
func (f *fixture) watching() {
	GinkgoHelper()
	Eventually(func() bool {
		requests := f.proxy.Requests(watches)
		return f.proxy.Open(watches) > 0 && requests[len(requests)-1].Code == 200
	}).Should(BeTrue(), "no watch is open")
}

// untilDone starts a wait for the value "done".
func (f *fixture) untilDone(ctx context.Context, widget *testapi.Widget) <-chan error {
	return background(func() error { return await.Until(ctx, f.waiter, widget, isDone) })
}

func isDone(widget *testapi.Widget) (bool, error) { return widget.Spec.Value == "done", nil }

func background(wait func() error) <-chan error {
	result := make(chan error, 1)
	go func() { result <- wait() }()
	return result
}

// progress records what a Waiter reports.
type progress struct {
	mu    sync.Mutex
	steps []await.Progress
}

func (p *progress) record(step await.Progress) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.steps = append(p.steps, step)
}

func (p *progress) reported(kind await.ProgressType) []await.Progress {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(p.steps), func(step await.Progress) bool { return step.Type != kind })
}

func (p *progress) seen() []await.Progress       { return p.reported(await.ProgressSeen) }
func (p *progress) gone() []await.Progress       { return p.reported(await.ProgressGone) }
func (p *progress) reconnects() []await.Progress { return p.reported(await.ProgressReconnecting) }

// growth returns a function that tells how far a metric for Widgets has moved since now.
func growth(name string, labels ...string) func() float64 {
	labels = append(labels, "kind", "Widget.test.tenure.dev")
	before := testkit.Metric(name, labels...)
	return func() float64 { return testkit.Metric(name, labels...) - before }
}
