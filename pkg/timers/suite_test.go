package timers_test

import (
	"context"
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/go-logr/logr"
	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"go.uber.org/goleak"
	"golang.org/x/sync/errgroup"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/klog/v2"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/tenure-operator/tenure/internal/testing/suite"
	"github.com/tenure-operator/tenure/internal/testing/testapi"
	"github.com/tenure-operator/tenure/internal/testing/testkit"
	"github.com/tenure-operator/tenure/pkg/tenuretest"
	"github.com/tenure-operator/tenure/pkg/timers"
)

const (
	finalizer = "test.tenure.dev/timer"
	foreign   = "test.tenure.dev/other"
	tick      = 50 * time.Millisecond
)

var (
	cluster *tenuretest.Cluster

	// The rights that docs/operations.md lists.
	mayWatch       = testkit.Rule(testapi.Widgets, "list", "watch")
	mayPatch       = testkit.Rule(testapi.Widgets, "patch")
	mayPatchStatus = testkit.Rule(schema.GroupResource{Group: testapi.Widgets.Group, Resource: "widgets/status"}, "patch")
	mayRemember    = testkit.Rule(schema.GroupResource{Group: "coordination.k8s.io", Resource: "leases"}, "get", "create", "update")
	mayRecord      = testkit.Rule(schema.GroupResource{Group: "events.k8s.io", Resource: "events"}, "create", "patch")

	anyWrite     = tenuretest.Match{Verbs: []string{"create", "update", "patch", "delete"}, Path: "/namespaces/"} // asking who one is stores nothing
	patches      = tenuretest.Match{Verbs: []string{"patch"}, Path: "/widgets/"}
	statusWrites = tenuretest.Match{Verbs: []string{"patch"}, Path: "/status"}
	watches      = tenuretest.Match{Verbs: []string{"watch"}}
	liveReads    = tenuretest.Match{Verbs: []string{"list"}, Path: "metadata.name="}
)

func TestMain(m *testing.M) {
	log.SetLogger(logr.Discard())
	klog.SetLogger(logr.Discard())
	suite.Main(m, "TestOnAServer",
		// controller-runtime's metadata informer leaves this behind if it stops with an event under way.
		goleak.IgnoreTopFunction("k8s.io/apimachinery/pkg/watch.(*filteredWatch).loop"))
}

func TestOnAServer(t *testing.T) {
	RegisterFailHandler(Fail)
	SetDefaultEventuallyTimeout(time.Minute)
	SetDefaultEventuallyPollingInterval(25 * time.Millisecond)
	SetDefaultConsistentlyDuration(6 * tick)
	RunSpecs(t, "timers")
}

var _ = suite.BeforeSuite(tenuretest.Options{Scheme: scheme, CRDs: suiteCRDs()}, func(_ context.Context, shared *tenuretest.Cluster) {
	cluster = shared
})

// site is a namespace, and a manager that reaches it through a proxy with limited rights.
type site struct {
	namespace, name string
	proxy           *tenuretest.Proxy
	mgr             manager.Manager
	calls           journal[*widget]
	causes          journal[error]
}

func newSite(rules ...rbacv1.PolicyRule) *site {
	GinkgoHelper()
	ctx := context.Background()
	s := &site{namespace: must(cluster.NewNamespace(ctx, "timers", nil)), name: uniqueName()}
	s.proxy = must(cluster.NewProxy(must(cluster.NewUser(ctx, "operator", tenuretest.Grant{Rules: rules})).Config()))
	DeferCleanup(s.proxy.Close)
	s.newManager()
	return s
}

func (s *site) newManager(edits ...func(*manager.Options)) {
	opts := testkit.ManagerOptions(scheme)
	opts.Cache.DefaultNamespaces = map[string]cache.Config{s.namespace: {}}
	for _, edit := range edits {
		edit(&opts)
	}
	s.mgr = must(manager.New(s.proxy.Config(), opts))
}

// start runs the manager with these Runnables, until the spec ends or stop is called.
func (s *site) start(runnables ...manager.Runnable) (stop func() error) {
	GinkgoHelper()
	for _, r := range runnables {
		Expect(s.mgr.Add(r)).To(Succeed())
	}
	stop = testkit.Run(s.mgr)
	DeferCleanup(func() error {
		s.proxy.Heal()
		return stop()
	})
	Eventually(s.mgr.Elected()).Should(BeClosed())
	return stop
}

func (s *site) newTimer(opts options, fn timers.Func[*widget]) *timers.Timer[*widget] {
	opts.Name = s.name
	if opts.Schedule == nil {
		opts.Schedule = timers.Every(tick)
	}
	return must(timers.New(s.mgr, &widget{}, func(ctx context.Context, obj *widget) error {
		s.calls.add(obj.DeepCopy())
		return fn(ctx, obj)
	}, opts))
}

func (s *site) timer(opts options, fn timers.Func[*widget]) *timers.Timer[*widget] {
	GinkgoHelper()
	timer := s.newTimer(opts, fn)
	s.start(timer)
	Eventually(timer.Status).Should(HaveField("State", timers.StateActive))
	return timer
}

func (s *site) block(ctx context.Context, _ *widget) error {
	<-ctx.Done()
	s.causes.add(context.Cause(ctx))
	return ctx.Err()
}

func (s *site) meta(name string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Namespace: s.namespace, Name: name}
}

func (s *site) key(name string) types.NamespacedName {
	return types.NamespacedName{Namespace: s.namespace, Name: name}
}

func (s *site) create(name string, edits ...func(*widget)) {
	GinkgoHelper()
	obj := &widget{ObjectMeta: s.meta(name)}
	for _, edit := range edits {
		edit(obj)
	}
	Expect(cluster.Client().Create(context.Background(), obj)).To(Succeed())
}

// patch sends a merge patch as another writer would.
func (s *site) patch(name, patch string) {
	GinkgoHelper()
	Expect(cluster.Client().Patch(context.Background(), &widget{ObjectMeta: s.meta(name)}, client.RawPatch(types.MergePatchType, []byte(patch)))).To(Succeed())
}

func (s *site) delete(name string) {
	GinkgoHelper()
	Expect(cluster.Client().Delete(context.Background(), &widget{ObjectMeta: s.meta(name)})).To(Succeed())
}

// stored returns a function that reads a Widget from the server; nil if there is none.
func (s *site) stored(name string) func() *widget {
	return func() *widget {
		obj := &widget{}
		err := cluster.Client().Get(context.Background(), s.key(name), obj)
		if apierrors.IsNotFound(err) {
			return nil
		}
		return must(obj, err)
	}
}

func (s *site) metric(name string, labels ...string) float64 {
	return testkit.Metric("tenure_timers_"+name, append(labels, "name", s.name)...)
}

// forMany calls fn side by side with the names "0" to n-1.
func forMany(n int, fn func(name string)) {
	var group errgroup.Group
	group.SetLimit(16)
	for i := range n {
		group.Go(func() error {
			defer GinkgoRecover()
			fn(fmt.Sprint(i))
			return nil
		})
	}
	_ = group.Wait()
}

// newGate returns a channel, and a function that closes it no later than the end of the spec.
func newGate() (gate <-chan struct{}, open func()) {
	ch := make(chan struct{})
	open = sync.OnceFunc(func() { close(ch) })
	DeferCleanup(open)
	return ch, open
}

func count(_ context.Context, obj *widget) error {
	obj.Status.Count++
	return nil
}
