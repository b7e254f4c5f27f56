package nsselector_test

import (
	"context"
	"fmt"
	"os"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/go-logr/logr/funcr"
	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"github.com/onsi/gomega/gstruct"
	gomegatypes "github.com/onsi/gomega/types"
	"go.uber.org/goleak"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/rand"
	"k8s.io/klog/v2"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/envtest"
	logf "sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/tenure-operator/tenure/internal/testing/suite"
	"github.com/tenure-operator/tenure/internal/testing/testapi"
	"github.com/tenure-operator/tenure/internal/testing/testkit"
	"github.com/tenure-operator/tenure/pkg/nsselector"
	"github.com/tenure-operator/tenure/pkg/tenuretest"
)

const (
	cleanupFinalizer = "example.com/cleanup"
	// newServer labels a spec that needs streaming lists, or a cache that follows etcd's version.
	newServer = "new-server"
	// A moment is how long a test looks for something that must not happen.
	moment = 400 * time.Millisecond
	// pastSettling outlasts the pause before a deselected namespace may be dropped.
	pastSettling = 1500 * time.Millisecond
)

var (
	ctx     = context.Background()
	scheme  = testapi.Scheme()
	cluster *tenuretest.Cluster
	admin   client.Client
	// everywhere has the documented cluster-wide rights.
	everywhere *tenuretest.User
	// group is the value of the "group" label that the current spec selects.
	group string
	logs  journal

	widgetHold = []nsselector.Hold{{Object: &testapi.Widget{}, Finalizer: cleanupFinalizer}}

	namespaceRules = []rbacv1.PolicyRule{testkit.Rule(corev1.Resource("namespaces"), "list", "watch")}
	operatorRules  = []rbacv1.PolicyRule{
		testkit.Rule(testapi.Widgets, "list", "watch", "patch"),
		testkit.Rule(testapi.Gadgets, "list", "watch"),
	}
)

func TestMain(m *testing.M) {
	log := funcr.New(func(prefix, args string) {
		logs.add(args)
		GinkgoWriter.Println(time.Now().Format("05.000"), prefix, args)
	}, funcr.Options{})
	logf.SetLogger(log)
	klog.SetLogger(log)

	suite.Main(m, "TestNSSelector",
		// controller-runtime's metadata informer leaves this behind if it stops with an event under way.
		goleak.IgnoreTopFunction("k8s.io/apimachinery/pkg/watch.(*filteredWatch).loop"))
}

func TestNSSelector(t *testing.T) {
	RegisterFailHandler(Fail)
	SetDefaultEventuallyTimeout(90 * time.Second)
	SetDefaultEventuallyPollingInterval(25 * time.Millisecond)
	SetDefaultConsistentlyDuration(moment)
	SetDefaultConsistentlyPollingInterval(25 * time.Millisecond)
	RunSpecs(t, "nsselector")
}

var clusterOptions = tenuretest.Options{Scheme: scheme, CRDs: testapi.CRDs(), Uncached: []schema.GroupResource{testapi.Gadgets}, Configure: emulateOldest}

// emulateOldest is for `make test-oldest-server`. Such a server has no streaming lists, and its cache does not follow etcd's version.
func emulateOldest(env *envtest.Environment) {
	if version := os.Getenv("TENURE_TEST_EMULATED_VERSION"); version != "" {
		env.ControlPlane.APIServer.Configure().Set("emulated-version", version).Set("feature-gates", "ConsistentListFromCache=false")
	}
}

var _ = suite.BeforeSuite(clusterOptions, func(_ context.Context, shared *tenuretest.Cluster) {
	cluster = shared
	admin = cluster.Client()
	everywhere = newUser(tenuretest.Grant{Rules: slices.Concat(namespaceRules, operatorRules)})
})

var _ = BeforeEach(func() {
	group = rand.String(8)
	logs.reset()
	before := goleak.IgnoreCurrent()
	DeferCleanup(func() {
		// The suite's clients keep their connections, so only the package's own goroutines count.
		Eventually(func() string { return fmt.Sprint(goleak.Find(before, connections)) }).
			ShouldNot(MatchRegexp(`pkg/nsselector[./]|client-go/tools/cache|StreamWatcher`))
	})
})

var connections = goleak.IgnoreAnyFunction("internal/poll.runtime_pollWait")

// expectProbesUntil checks that access to the namespace is probed, and no longer once end has returned.
func expectProbesUntil(proxy *tenuretest.Proxy, end func()) {
	GinkgoHelper()
	probes := func() int { return proxy.Count(tenuretest.Match{Path: "tenure-access-probe"}) }
	Eventually(probes).ShouldNot(BeZero())
	end()
	time.Sleep(moment)
	// The pause after each probe is at most twice the one before, and the first was a second.
	count := probes()
	Consistently(probes, time.Second<<count).Should(Equal(count))
}

// journal is a list of lines that is safe for concurrent use.
type journal struct {
	mu    sync.Mutex
	lines []string
}

func (j *journal) add(line string) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.lines = append(j.lines, line)
}

func (j *journal) all() []string {
	j.mu.Lock()
	defer j.mu.Unlock()
	return slices.Clone(j.lines)
}

func (j *journal) reset() {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.lines = nil
}

func must[T any](value T, err error) T {
	GinkgoHelper()
	Expect(err).NotTo(HaveOccurred())
	return value
}

func newUser(grants ...tenuretest.Grant) *tenuretest.User {
	GinkgoHelper()
	return must(cluster.NewUser(ctx, "operator", grants...))
}

func proxyFor(user *tenuretest.User) *tenuretest.Proxy {
	GinkgoHelper()
	proxy := must(cluster.NewProxy(user.Config()))
	DeferCleanup(proxy.Close)
	return proxy
}

func inGroup() labels.Selector { return labels.SelectorFromSet(labels.Set{"group": group}) }

// newNamespace makes one that inGroup selects.
func newNamespace() string {
	GinkgoHelper()
	return must(cluster.NewNamespace(ctx, group, map[string]string{"group": group}))
}

func newUnselectedNamespace() string {
	GinkgoHelper()
	return must(cluster.NewNamespace(ctx, group, nil))
}

func namespace(name string) *corev1.Namespace {
	return &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name}}
}

// createAgain returns once admission, which has a cache of its own, knows that the namespace is no longer Terminating.
func createAgain(name string) {
	GinkgoHelper()
	Expect(admin.Create(ctx, namespace(name))).To(Succeed())
	Eventually(func() error {
		return admin.Create(ctx, &corev1.ConfigMap{ObjectMeta: objectMeta(name, "probe")}, client.DryRunAll)
	}).Should(Succeed())
}

func patch(obj client.Object, format string, args ...any) {
	GinkgoHelper()
	Expect(admin.Patch(ctx, obj, client.RawPatch(types.MergePatchType, fmt.Appendf(nil, format, args...)))).To(Succeed())
}

func label(name string) {
	GinkgoHelper()
	patch(namespace(name), `{"metadata":{"labels":{"group":%q}}}`, group)
}

func unlabel(name string) {
	GinkgoHelper()
	patch(namespace(name), `{"metadata":{"labels":{"group":null}}}`)
}

func newWidget(namespace, name string, finalizers ...string) *testapi.Widget {
	GinkgoHelper()
	widget := &testapi.Widget{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name, Finalizers: finalizers}}
	Expect(admin.Create(ctx, widget)).To(Succeed())
	return widget
}

func setValue(obj client.Object, value string) {
	GinkgoHelper()
	patch(obj, `{"spec":{"value":%q}}`, value)
}

func release(obj client.Object) {
	GinkgoHelper()
	patch(obj, `{"metadata":{"finalizers":null}}`)
}

func isGone(obj client.Object) func() bool {
	return func() bool {
		return apierrors.IsNotFound(admin.Get(ctx, client.ObjectKeyFromObject(obj), obj.DeepCopyObject().(client.Object)))
	}
}

func finalizersOf(obj client.Object) func() ([]string, error) {
	return func() ([]string, error) {
		live := obj.DeepCopyObject().(client.Object)
		err := admin.Get(ctx, client.ObjectKeyFromObject(obj), live)
		return live.GetFinalizers(), err
	}
}

func isBeingDeleted(obj client.Object) func() (bool, error) {
	return func() (bool, error) {
		live := obj.DeepCopyObject().(client.Object)
		err := admin.Get(ctx, client.ObjectKeyFromObject(obj), live)
		return live.GetDeletionTimestamp() != nil, err
	}
}

func open(proxy *tenuretest.Proxy, match tenuretest.Match) func() int {
	return func() int { return proxy.Open(match) }
}

func beIn(state nsselector.State, reason nsselector.Reason) gomegatypes.GomegaMatcher {
	return gstruct.MatchFields(gstruct.IgnoreExtras, gstruct.Fields{"State": Equal(state), "Reason": Equal(reason)})
}

func beActive() gomegatypes.GomegaMatcher {
	return beIn(nsselector.StateActive, nsselector.ReasonSelected)
}

func failWith(text string) gomegatypes.GomegaMatcher {
	return HaveField("LastError", MatchError(ContainSubstring(text)))
}
