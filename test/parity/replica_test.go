package parity

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/tenure-operator/tenure/internal/testing/testapi"
	"github.com/tenure-operator/tenure/internal/testing/testkit"
	"github.com/tenure-operator/tenure/pkg/nsselector"
	"github.com/tenure-operator/tenure/pkg/peering"
	"github.com/tenure-operator/tenure/pkg/tenuretest"
	"github.com/tenure-operator/tenure/test/naive"
)

type timing struct{ lease, renewDeadline, retry time.Duration }

// longLease outlasts every wait, so a busy machine ends no term, and a hand-over is a real release.
var longLease = timing{lease: 4 * patience, renewDeadline: 3 * patience, retry: 200 * time.Millisecond}

type replicaOptions struct {
	side    side   // the default is the scene's
	timing  timing // the default is longLease
	stepGap time.Duration
	// The stock manager has neither of these.
	priority  int32
	onTermEnd peering.TermEnd
	// unready says that setUp keeps the replica from turning ready.
	unready bool
	// setUp may add to the manager before it starts.
	setUp func(*replica)
}

// replica stands for one process of the naive operator. When its manager returns, the process has
// exited, and nothing more of it reaches the server.
type replica struct {
	manager.Manager
	// start is the Start of the manager that main has made, which Manager may only wrap.
	start func(context.Context) error
	// peer is nil on the stock manager.
	peer   *peering.Peer
	name   string
	proxy  *tenuretest.Proxy
	cancel context.CancelFunc
	// returned closes when Start does, and exited once the proxy is closed too.
	returned, exited chan struct{}
	err              error // set before exited closes

	mu     sync.Mutex
	events []naive.Event
}

// start returns once the replica has joined the election, with a warm cache if it keeps one.
func (s *scene) start(name string, opts replicaOptions) *replica {
	GinkgoHelper()
	opts.side, opts.timing = cmp.Or(opts.side, s.side), cmp.Or(opts.timing, longLease)
	r := &replica{name: name, returned: make(chan struct{}), exited: make(chan struct{})}
	s.addManager(r, opts)
	if s.wiring.wrap != nil {
		r.Manager = s.wiring.wrap(s, r)
	}
	Expect(naive.Add(r.Manager, naive.Options{Identity: name, StepGap: opts.stepGap, Report: r.record})).To(Succeed())
	if opts.setUp != nil {
		opts.setUp(r)
	}

	var ctx context.Context
	ctx, r.cancel = context.WithCancel(context.Background())
	go func() {
		defer close(r.exited)
		r.err = r.start(ctx)
		close(r.returned)
		time.Sleep(s.wiring.afterStart)
		r.proxy.Close()
	}()
	s.replicas = append(s.replicas, r)
	DeferCleanup(func() {
		r.proxy.Heal()
		r.cancel()
		Eventually(r.exited).Should(BeClosed())
	})

	if r.peer != nil && !opts.unready {
		Eventually(func() error { return r.peer.ReadinessCheck()(nil) }).Should(Succeed())
	} else {
		Eventually(r.proxy.Count).WithArguments(tenuretest.Match{Path: "/leases"}).ShouldNot(BeZero())
	}
	return r
}

// startLeader starts the first replica of a scene, named a.
func (s *scene) startLeader(ctx context.Context, opts replicaOptions) *replica {
	GinkgoHelper()
	r := s.start("a", opts)
	Eventually(s.holder).WithContext(ctx).ShouldNot(BeEmpty())
	return r
}

func (s *scene) addManager(r *replica, opts replicaOptions) {
	GinkgoHelper()
	user := tenureUser
	if opts.side == stock {
		user = stockUser
	}
	r.proxy = must(cluster.NewProxy(user.Config()))
	DeferCleanup(r.proxy.Close)

	o := testkit.ManagerOptions(testapi.Scheme())
	o.Logger = GinkgoLogr.WithName(r.name).WithValues("side", s.side)
	o.LeaderElection, o.LeaderElectionID, o.LeaderElectionNamespace = true, s.namespace, metav1.NamespaceDefault
	o.LeaderElectionReleaseOnCancel = true
	o.LeaseDuration, o.RenewDeadline, o.RetryPeriod = &opts.timing.lease, &opts.timing.renewDeadline, &opts.timing.retry
	o.Cache.DefaultLabelSelector = s.filter
	// The scenarios stop managers in the middle of their work.
	o.Controller.UsePriorityQueue = new(!testkit.PriorityQueueCanBlock())
	if opts.side == withSelector {
		o.NewCache = must(nsselector.New(nsselector.Options{Patterns: []string{s.namespace}})).NewCache
	} else {
		o.Cache.DefaultNamespaces = map[string]cache.Config{s.namespace: {}}
	}
	cfg := r.proxy.Config()
	if s.wiring.configure != nil {
		s.wiring.configure(cfg, &o)
	}

	own := peering.Options{Identity: r.name, Priority: opts.priority, OnTermEnd: opts.onTermEnd}
	switch {
	case opts.side == stock:
		r.Manager = must(manager.New(cfg, o))
		r.start = r.Start
	case s.wiring.byNew:
		o.LeaderElection = false
		own.Name, own.Namespace, own.ReleaseOnCancel = o.LeaderElectionID, o.LeaderElectionNamespace, o.LeaderElectionReleaseOnCancel
		own.LeaseDuration, own.RenewDeadline, own.RenewInterval = opts.timing.lease, opts.timing.renewDeadline, opts.timing.retry
		mgr := must(manager.New(cfg, o))
		r.peer = must(peering.New(mgr, own))
		Expect(mgr.Add(r.peer)).To(Succeed())
		r.Manager, r.start = r.peer.Manager(), mgr.Start
	default:
		mgr := must(peering.NewManager(cfg, o, own))
		r.Manager, r.start, r.peer = mgr, mgr.Start, mgr.Peer()
	}
}

// stop is a SIGTERM.
func (r *replica) stop() {
	GinkgoHelper()
	r.cancel()
	Eventually(r.exited).Should(BeClosed())
	Expect(r.err).NotTo(HaveOccurred())
}

// crash is a SIGKILL. It then shortens the Lease, from which the others read how long to wait, so
// that the replica needed no short deadline while it lived.
func (s *scene) crash(ctx context.Context, r *replica) {
	GinkgoHelper()
	r.proxy.Cut(tenuretest.Match{})
	r.cancel()
	s.shortenLease(ctx)
}

func (s *scene) shortenLease(ctx context.Context) {
	GinkgoHelper()
	lease := &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Namespace: metav1.NamespaceDefault, Name: s.namespace}}
	Expect(s.holder(ctx)).NotTo(BeEmpty(), "the lock was released")
	Expect(admin.Patch(ctx, lease, client.RawPatch(types.MergePatchType, []byte(`{"spec":{"leaseDurationSeconds":1}}`)))).To(Succeed())
}

func (r *replica) record(e naive.Event) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.events = append(r.events, e)
}

func (r *replica) reported() []naive.Event {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.events)
}

// parentsOf returns the parent of each event of one kind.
func (r *replica) parentsOf(kind string) []types.UID {
	var parents []types.UID
	for _, e := range r.reported() {
		if e.Kind == kind {
			parents = append(parents, e.Parent)
		}
	}
	return parents
}
