package peering_test

import (
	"context"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/go-logr/logr"
	"github.com/go-logr/logr/funcr"
	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"go.uber.org/goleak"
	coordinationv1 "k8s.io/api/coordination/v1"
	eventsv1 "k8s.io/api/events/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
	"k8s.io/klog/v2"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/tenure-operator/tenure/internal/election"
	"github.com/tenure-operator/tenure/internal/testing/suite"
	"github.com/tenure-operator/tenure/internal/testing/testapi"
	"github.com/tenure-operator/tenure/internal/testing/testkit"
	"github.com/tenure-operator/tenure/pkg/peering"
	"github.com/tenure-operator/tenure/pkg/tenuretest"
)

var (
	scheme  = testapi.Scheme()
	cluster *tenuretest.Cluster

	leases = coordinationv1.Resource("leases")
	// The rules that docs/operations.md gives.
	leaseRule  = testkit.Rule(leases, "get", "list", "watch", "create", "update", "delete")
	eventRule  = testkit.Rule(eventsv1.Resource("events"), "create", "patch")
	widgetRule = testkit.Rule(testapi.Widgets, "get", "list", "watch")
)

// By default a lease outlasts every Eventually, so no spec can pass by waiting for it to expire.
const (
	longLease  = 5 * time.Minute
	shortLease = 4 * time.Second
)

func TestMain(m *testing.M) {
	log.SetLogger(logr.Discard())
	klog.SetLogger(logr.Discard())
	if os.Getenv(childVariable) != "" {
		os.Exit(runChild())
	}
	suite.Main(m, "TestPeering",
		// controller-runtime's metadata informer leaves this behind if it stops with an event under way.
		goleak.IgnoreTopFunction("k8s.io/apimachinery/pkg/watch.(*filteredWatch).loop"))
}

func TestPeering(t *testing.T) {
	RegisterFailHandler(Fail)
	SetDefaultEventuallyTimeout(time.Minute)
	SetDefaultEventuallyPollingInterval(25 * time.Millisecond)
	SetDefaultConsistentlyDuration(300 * time.Millisecond)
	RunSpecs(t, "peering")
}

var _ = suite.BeforeSuite(tenuretest.Options{Scheme: scheme, CRDs: testapi.CRDs()}, func(_ context.Context, shared *tenuretest.Cluster) {
	cluster = shared
})

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// arena is one election in a namespace of its own. Its spec fails if two replicas ever work at once
// or, if it is sharded, on one key.
type arena struct {
	key     types.NamespacedName
	user    *tenuretest.User
	sharded bool

	mu       sync.Mutex
	working  map[worker]int
	overlaps []string
	// turns has a replica's name for each time that the work passed to it.
	turns []string
}

func newArena(ctx context.Context) *arena {
	GinkgoHelper()
	namespace := must(cluster.NewNamespace(ctx, "peering", nil))
	a := &arena{key: types.NamespacedName{Namespace: namespace, Name: namespace + ".example.com"}, working: map[worker]int{}}
	a.user = must(cluster.NewUser(ctx, "operator", a.grant(leaseRule, eventRule, widgetRule)))
	DeferCleanup(func() {
		a.mu.Lock()
		defer a.mu.Unlock()
		Expect(a.overlaps).To(BeEmpty())
	})
	return a
}

func (a *arena) grant(rules ...rbacv1.PolicyRule) tenuretest.Grant {
	return tenuretest.Grant{Namespace: a.key.Namespace, Rules: rules}
}

// worker is a replica, and in a sharded arena the name of an object.
type worker struct{ replica, object string }

// work records that a replica works until the returned function is called.
func (a *arena) work(name string) (done func()) { return a.workOn(name, "") }

func (a *arena) workOn(name, object string) (done func()) {
	a.mu.Lock()
	defer a.mu.Unlock()
	this := worker{replica: name}
	if a.sharded {
		this.object = object
	}
	for other, count := range a.working {
		if other.replica != name && other.object == this.object && count > 0 {
			a.overlaps = append(a.overlaps, fmt.Sprintf("%v began while %v worked", this, other))
		}
	}
	a.working[this]++
	if len(a.turns) == 0 || a.turns[len(a.turns)-1] != name {
		a.turns = append(a.turns, name)
	}
	return func() {
		a.mu.Lock()
		defer a.mu.Unlock()
		a.working[this]--
	}
}

func (a *arena) workTurns() []string {
	a.mu.Lock()
	defer a.mu.Unlock()
	return slices.Clone(a.turns)
}

func (a *arena) lock() *coordinationv1.Lease {
	lease := &coordinationv1.Lease{}
	Expect(client.IgnoreNotFound(cluster.Client().Get(context.Background(), a.key, lease))).To(Succeed())
	return lease
}

func (a *arena) holder() string {
	lock, _ := election.DecodeLock(a.lock())
	return lock.Holder
}

func (a *arena) candidates() []string {
	var list coordinationv1.LeaseList
	Expect(cluster.Client().List(context.Background(), &list, client.InNamespace(a.key.Namespace))).To(Succeed())
	var identities []string
	for _, found := range election.Survey(list.Items) {
		for _, candidate := range found.Candidates {
			identities = append(identities, candidate.Identity)
		}
	}
	return identities
}

func (a *arena) eventReasons() []string {
	var list eventsv1.EventList
	Expect(cluster.Client().List(context.Background(), &list, client.InNamespace(a.key.Namespace))).To(Succeed())
	var reasons []string
	for _, event := range list.Items {
		reasons = append(reasons, event.Reason)
	}
	return reasons
}

func (a *arena) metric(name string, labels ...string) float64 {
	return testkit.Metric("tenure_peering_"+name, append(labels, "election", a.key.Name)...)
}

func (a *arena) widget(name string) *testapi.Widget {
	return &testapi.Widget{ObjectMeta: metav1.ObjectMeta{Namespace: a.key.Namespace, Name: name}}
}

func (a *arena) createWidget(ctx context.Context, name string) {
	GinkgoHelper()
	Expect(cluster.Client().Create(ctx, a.widget(name))).To(Succeed())
}

func managerOptions(key types.NamespacedName) manager.Options {
	opts := testkit.ManagerOptions(scheme)
	opts.Cache = cache.Options{DefaultNamespaces: map[string]cache.Config{key.Namespace: {}}}
	opts.LeaderElection, opts.LeaderElectionID, opts.LeaderElectionNamespace = true, key.Name, key.Namespace
	return opts
}

// replica is a manager with a controller for Widgets and a Runnable that runs once per term. Unless an
// option says otherwise it pauses, so that a spec can give it several terms.
type replica struct {
	name  string
	arena *arena
	proxy *tenuretest.Proxy

	// These may be changed before the replica starts.
	cfg     *rest.Config
	mgrOpts manager.Options
	opts    peering.Options
	// onReconcile runs in each reconcile, and onDrain when a term's context has ended.
	onReconcile, onDrain func(context.Context)
	// onRequest takes the place of onReconcile.
	onRequest func(context.Context, reconcile.Request) reconcile.Result
	setup     func(*peering.Manager)

	*peering.Peer
	mgr    *peering.Manager
	cancel context.CancelFunc
	exited chan struct{}
	err    error

	mu         sync.Mutex
	reconciles map[string]int
	terms      []int64
	causes     []error
	logs       strings.Builder
}

type option func(*replica)

func priority(p int32) option { return func(r *replica) { r.opts.Priority = p } }

// short renews often, so that only seconds of delay on a loaded machine could cost the lease.
func short(r *replica) {
	r.opts.LeaseDuration, r.opts.RenewDeadline, r.opts.RenewInterval = shortLease, 3*time.Second, 200*time.Millisecond
}

func proxied(r *replica) {
	r.proxy = must(cluster.NewProxy(r.cfg))
	r.cfg = r.proxy.Config()
	DeferCleanup(r.proxy.Close)
}

// byDefault sets no option that has a say in the end of a term.
func byDefault(r *replica) { r.opts.OnTermEnd = "" }

// onTermEnd also has the lock released at a stop.
func onTermEnd(end peering.TermEnd) option {
	return func(r *replica) { r.opts.OnTermEnd, r.mgrOpts.LeaderElectionReleaseOnCancel = end, true }
}

func with(setup func(*peering.Manager)) option { return func(r *replica) { r.setup = setup } }

func (a *arena) start(name string, options ...option) *replica {
	GinkgoHelper()
	r := &replica{
		name: name, arena: a, cfg: a.user.Config(), mgrOpts: managerOptions(a.key),
		opts: peering.Options{Identity: name, LeaseDuration: longLease, OnTermEnd: peering.TermEndPause}, reconciles: map[string]int{}, exited: make(chan struct{}),
	}
	r.mgrOpts.Logger = funcr.New(func(_, line string) { r.locked(func() { fmt.Fprintln(&r.logs, line) }) }, funcr.Options{})
	for _, option := range options {
		option(r)
	}
	r.mgr = must(peering.NewManager(r.cfg, r.mgrOpts, r.opts))
	r.Peer = r.mgr.Peer()
	Expect(builder.ControllerManagedBy(r.mgr).For(&testapi.Widget{}).Complete(r)).To(Succeed())
	Expect(r.mgr.Add(eachTerm(r.runTerm))).To(Succeed())
	if r.setup != nil {
		r.setup(r.mgr)
	}

	var ctx context.Context
	ctx, r.cancel = context.WithCancel(context.Background())
	go func() {
		defer close(r.exited)
		r.err = r.mgr.Start(ctx)
	}()
	DeferCleanup(func() {
		if r.proxy != nil {
			r.proxy.Heal()
		}
		_ = r.stop() // the specs that expect an error have checked it
		if CurrentSpecReport().Failed() {
			GinkgoWriter.Printf("--- %s: %v\n%s", name, r.err, r.logged())
		}
	})
	return r
}

// lead starts a replica and waits until it works.
func (a *arena) lead(name string, options ...option) *replica {
	GinkgoHelper()
	r := a.start(name, options...)
	Eventually(r.termNumbers).ShouldNot(BeEmpty())
	return r
}

// standBy starts a replica and waits until it is ready and has seen the lock held.
func (a *arena) standBy(name string, options ...option) *replica {
	GinkgoHelper()
	r := a.start(name, options...)
	Eventually(r.Status).Should(And(
		HaveField("State", BeElementOf(peering.StateStandby, peering.StateFrozen)),
		HaveField("Holder", Not(BeEmpty())),
		HaveField("Reason", Not(HavePrefix("not ready")))))
	return r
}

func (r *replica) stop() error {
	GinkgoHelper()
	r.cancel()
	return r.result()
}

func (r *replica) result() error {
	GinkgoHelper()
	Eventually(r.exited).Should(BeClosed())
	return r.err
}

func (r *replica) Reconcile(ctx context.Context, req reconcile.Request) (reconcile.Result, error) {
	defer r.arena.workOn(r.name, req.Name)()
	r.locked(func() { r.reconciles[req.Name]++ })
	if r.onRequest != nil {
		return r.onRequest(ctx, req), nil
	}
	if r.onReconcile != nil {
		r.onReconcile(ctx)
	}
	return reconcile.Result{}, nil
}

func (r *replica) runTerm(ctx context.Context) error {
	defer r.arena.work(r.name)()
	number, _ := peering.TermFrom(ctx)
	r.locked(func() { r.terms = append(r.terms, number) })
	<-ctx.Done()
	r.locked(func() { r.causes = append(r.causes, context.Cause(ctx)) })
	if r.onDrain != nil {
		r.onDrain(ctx)
	}
	return ctx.Err()
}

func (r *replica) locked(do func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	do()
}

func (r *replica) state() peering.State { return r.Status().State }

func (r *replica) reconciled() (counts map[string]int) {
	r.locked(func() { counts = maps.Clone(r.reconciles) })
	return counts
}

func (r *replica) termNumbers() (numbers []int64) {
	r.locked(func() { numbers = slices.Clone(r.terms) })
	return numbers
}

func (r *replica) endCauses() (causes []error) {
	r.locked(func() { causes = slices.Clone(r.causes) })
	return causes
}

func (r *replica) logged() (text string) {
	r.locked(func() { text = r.logs.String() })
	return text
}

// eachTerm is a restartable Runnable.
type eachTerm func(context.Context) error

func (f eachTerm) Start(ctx context.Context) error { return f(ctx) }
func (eachTerm) Restartable() bool                 { return true }

// latch returns a channel, and a function that closes it and may be called again.
func latch() (<-chan struct{}, func()) {
	opened := make(chan struct{})
	return opened, sync.OnceFunc(func() { close(opened) })
}

// runInBackground stops the manager when the spec ends.
func runInBackground(mgr manager.Manager) (cancel func(), result <-chan error) {
	ctx, cancel := context.WithCancel(context.Background())
	returned := make(chan error, 1)
	go func() {
		defer close(returned)
		returned <- mgr.Start(ctx)
	}()
	DeferCleanup(func() {
		cancel()
		Eventually(returned).Should(BeClosed())
	})
	return cancel, returned
}
