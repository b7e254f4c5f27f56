// Package pairs tests the places where two of Tenure's packages meet, in one process and with
// everything turned on.
package pairs

import (
	"context"
	"slices"
	"sync"
	"testing"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	eventsv1 "k8s.io/api/events/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/utils/ptr"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tenure-operator/tenure/internal/testing/suite"
	"github.com/tenure-operator/tenure/internal/testing/testapi"
	"github.com/tenure-operator/tenure/internal/testing/testkit"
	"github.com/tenure-operator/tenure/pkg/await"
	"github.com/tenure-operator/tenure/pkg/nsselector"
	"github.com/tenure-operator/tenure/pkg/peering"
	"github.com/tenure-operator/tenure/pkg/tenuretest"
	"github.com/tenure-operator/tenure/pkg/timers"
	"github.com/tenure-operator/tenure/pkg/tokensource"
)

const (
	patience = 45 * time.Second
	// A Lease that outlasts every wait makes each hand-over in this suite a real release.
	leaseDuration = 4 * patience
)

var (
	cluster *tenuretest.Cluster
	admin   client.Client
	user    *tenuretest.User
)

func TestMain(m *testing.M) { suite.Main(m, "TestPairs") }

func TestPairs(t *testing.T) {
	ctrl.SetLogger(GinkgoLogr)
	RegisterFailHandler(Fail)
	SetDefaultEventuallyTimeout(patience)
	SetDefaultEventuallyPollingInterval(25 * time.Millisecond)
	RunSpecs(t, "Packages in pairs")
}

var _ = suite.BeforeSuite(tenuretest.Options{Scheme: testapi.Scheme(), CRDs: testapi.CRDs()}, func(ctx context.Context, shared *tenuretest.Cluster) {
	cluster = shared
	admin = cluster.Client()
	widgetStatus := testapi.Widgets
	widgetStatus.Resource += "/status"
	user = must(cluster.NewUser(ctx, "operator", tenuretest.Grant{Rules: []rbacv1.PolicyRule{
		testkit.Rule(testapi.Widgets, "get", "list", "watch", "patch"),
		testkit.Rule(widgetStatus, "patch"),
		testkit.Rule(testapi.Gadgets, "get", "list", "watch"),
		testkit.Rule(corev1.Resource("namespaces"), "get", "list", "watch"),
		testkit.Rule(eventsv1.Resource("events"), "create", "patch"),
	}}, tenuretest.Grant{Namespace: metav1.NamespaceDefault, Rules: []rbacv1.PolicyRule{
		testkit.Rule(coordinationv1.Resource("leases"), "get", "list", "watch", "create", "update", "delete"),
	}}))
})

func must[T any](value T, err error) T {
	GinkgoHelper()
	Expect(err).NotTo(HaveOccurred())
	return value
}

// scene is a namespace with one Widget, and the name of an election that serves it.
type scene struct {
	election string
	widget   *testapi.Widget
	// shards is zero for one active replica. Otherwise the keys are divided by object.
	shards              int
	sharded, singletons string
}

func newScene(ctx context.Context) scene {
	GinkgoHelper()
	namespace := must(cluster.NewNamespace(ctx, "pair", nil))
	s := scene{election: namespace, sharded: "*", widget: &testapi.Widget{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: "w"}}}
	s.label(ctx, s.election)
	Expect(admin.Create(ctx, s.widget)).To(Succeed())
	return s
}

func (s scene) label(ctx context.Context, servedBy string) {
	GinkgoHelper()
	namespace := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: s.widget.Namespace}}
	patch := client.MergeFrom(namespace.DeepCopy())
	namespace.Labels = map[string]string{"served-by": servedBy}
	Expect(admin.Patch(ctx, namespace, patch)).To(Succeed())
}

func (s scene) stored(ctx context.Context) (*testapi.Widget, error) {
	widget := &testapi.Widget{}
	return widget, admin.Get(ctx, client.ObjectKeyFromObject(s.widget), widget)
}

func (s scene) lease() client.ObjectKey {
	return client.ObjectKey{Namespace: metav1.NamespaceDefault, Name: s.election}
}

func (s scene) holder(ctx context.Context) (string, error) {
	var lease coordinationv1.Lease
	err := admin.Get(ctx, s.lease(), &lease)
	return ptr.Deref(lease.Spec.HolderIdentity, ""), err
}

// gadget is something to wait for. It does not exist until it is created.
func (s scene) gadget() *testapi.Gadget {
	return &testapi.Gadget{ObjectMeta: metav1.ObjectMeta{Namespace: s.widget.Namespace, Name: "awaited"}}
}

func exists(*testapi.Gadget) (bool, error) { return true, nil }

// operator is a manager with a token source, a selector, peering and a waiter.
type operator struct {
	*peering.Manager
	proxy      *tenuretest.Proxy
	namespaces *nsselector.Selector
	waiter     *await.Waiter
	stop       func() error

	mu     sync.Mutex
	tokens []tenuretest.Token
}

func (s scene) newOperator(identity string, priority int32, adjust ...func(*nsselector.Options, *ctrl.Options)) *operator {
	GinkgoHelper()
	o := &operator{proxy: must(cluster.NewProxy(user.Config()))}
	DeferCleanup(o.proxy.Close)
	credentials := must(tokensource.New(tokensource.Func(o.issue), tokensource.Options{}))

	selection := nsselector.Options{Labels: labels.SelectorFromSet(labels.Set{"served-by": s.election})}
	opts := testkit.ManagerOptions(testapi.Scheme())
	opts.LeaderElection, opts.LeaderElectionID, opts.LeaderElectionNamespace = true, s.election, metav1.NamespaceDefault
	opts.GracefulShutdownTimeout = new(2 * patience)
	for _, change := range adjust {
		change(&selection, &opts)
	}
	o.namespaces = must(nsselector.New(selection))
	opts.NewCache = o.namespaces.NewCache
	o.Manager = must(peering.NewManager(must(credentials.Config(o.proxy.Config())), opts,
		peering.Options{
			Identity: identity, Priority: priority, LeaseDuration: leaseDuration, OnTermEnd: peering.TermEndPause,
			Shards: s.shards, ShardBy: peering.ShardByObject, Sharded: s.sharded, Singletons: s.singletons,
		}))
	Expect(o.Add(credentials)).To(Succeed())
	o.waiter = must(await.New(o))
	return o
}

func (o *operator) issue(context.Context) (tokensource.Token, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	token := user.Token(time.Hour)
	o.tokens = append(o.tokens, token)
	return tokensource.Token{Value: token.Value}, nil
}

// expireTokens ends every token so far, with no warning to the operator.
func (o *operator) expireTokens() {
	o.mu.Lock()
	defer o.mu.Unlock()
	for _, token := range o.tokens {
		cluster.RevokeToken(token.Value)
	}
}

// addTimer adds a timer that writes status, runs every 100 ms and has a long grace, unless adjust
// says otherwise.
func (o *operator) addTimer(fn timers.Func[*testapi.Widget], adjust ...func(*timers.Options[*testapi.Widget])) {
	GinkgoHelper()
	opts := timers.Options[*testapi.Widget]{Name: "pair", Schedule: timers.Every(100 * time.Millisecond), PatchStatus: true, Grace: patience}
	for _, change := range adjust {
		change(&opts)
	}
	Expect(o.Add(must(timers.New(o, &testapi.Widget{}, fn, opts)))).To(Succeed())
}

func (o *operator) start() {
	o.stop = testkit.Run(o)
	DeferCleanup(o.stop)
}

func (o *operator) state() peering.State { return o.Peer().Status().State }

// diary records events in order.
type diary struct {
	mu      sync.Mutex
	entries []string
}

func (d *diary) add(entry string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.entries = append(d.entries, entry)
}

// read leaves out repeats.
func (d *diary) read() []string {
	d.mu.Lock()
	defer d.mu.Unlock()
	return slices.Compact(slices.Clone(d.entries))
}
