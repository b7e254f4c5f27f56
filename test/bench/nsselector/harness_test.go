// Package nsselector_test measures pkg/nsselector beside controller-runtime's own cache.
package nsselector_test

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/tenure-operator/tenure/internal/testing/testapi"
	"github.com/tenure-operator/tenure/internal/testing/testkit"
	"github.com/tenure-operator/tenure/pkg/nsselector"
	"github.com/tenure-operator/tenure/pkg/tenuretest"
)

// patience bounds every wait.
const patience = 3 * time.Minute

var ctx = context.Background()

func check(b *testing.B, err error) {
	b.Helper()
	if err != nil {
		b.Fatal(err)
	}
}

func waitUntil(b *testing.B, what string, done func() bool) {
	b.Helper()
	for began := time.Now(); !done(); time.Sleep(5 * time.Millisecond) {
		if time.Since(began) > patience {
			b.Fatalf("gave up waiting for %s", what)
		}
	}
}

// site is a cluster whose tenant namespaces are numbered from 0.
type site struct {
	*tenuretest.Cluster
	tenants int
	latency latency // of the operators that are made from now on
}

// latency is added to each request by a wrapper of the transport.
type latency struct{ beforeRequest, beforeReply time.Duration }

func (l latency) String() string {
	if l.beforeRequest > 0 {
		return fmt.Sprint(l.beforeRequest, " before each request")
	}
	return fmt.Sprint(l.beforeReply, " before each reply")
}

func (l latency) name() string {
	switch {
	case l.beforeRequest > 0:
		return fmt.Sprint("Request", l.beforeRequest)
	case l.beforeReply > 0:
		return fmt.Sprint("Reply", l.beforeReply)
	default:
		return "NoLatency"
	}
}

func tenant(n int) string { return fmt.Sprintf("tenant-%04d", n) }

func in(namespace, name string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Namespace: namespace, Name: name}
}

// create makes the objects that each number from first up to end gives, in order for each number.
func (s *site) create(b *testing.B, first, end int, objects func(n int) []client.Object) {
	b.Helper()
	var group errgroup.Group
	group.SetLimit(16)
	for n := first; n < end; n++ {
		group.Go(func() error {
			for _, obj := range objects(n) {
				if err := s.Client().Create(ctx, obj); err != nil {
					return err
				}
			}
			return nil
		})
	}
	check(b, group.Wait())
}

// grow adds tenants, each with a Widget, a Gadget and a ServiceAccount.
func (s *site) grow(b *testing.B, tenants int) {
	b.Helper()
	s.create(b, s.tenants, tenants, func(n int) []client.Object {
		namespace := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: tenant(n), Labels: labels.Set{"number": fmt.Sprint(n)}}}
		main := in(tenant(n), "main")
		return []client.Object{namespace, &testapi.Widget{ObjectMeta: main}, &testapi.Gadget{ObjectMeta: main}, &corev1.ServiceAccount{ObjectMeta: main}}
	})
	s.tenants = max(s.tenants, tenants)
}

// side gives a manager a cache of the first tenants.
type side func(b *testing.B, opts *manager.Options, tenants int)

func withTenure(b *testing.B, opts *manager.Options, tenants int) {
	opts.NewCache = newSelector(b, nsselector.Options{Labels: below(b, tenants)}).NewCache
}

func withStock(_ *testing.B, opts *manager.Options, tenants int) {
	opts.Cache.DefaultNamespaces = map[string]cache.Config{}
	for n := range tenants {
		opts.Cache.DefaultNamespaces[tenant(n)] = cache.Config{}
	}
}

func withClusterWide(*testing.B, *manager.Options, int) {}

// operator is a manager on connections of its own.
type operator struct {
	manager.Manager
	reconciled chan time.Time
	watches    atomic.Int64 // opened so far, of namespaced kinds
	allWatches atomic.Int64 // with those of Namespaces
	lists      atomic.Int64
	stopRun    func() error

	mu    sync.Mutex
	conns []*connection
}

type connection struct {
	net.Conn
	closed atomic.Bool
}

func (c *connection) Close() error {
	c.closed.Store(true)
	return c.Conn.Close()
}

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

// newOperator has one controller for each kind.
func (s *site) newOperator(b *testing.B, with side, tenants int, kinds ...client.Object) *operator {
	b.Helper()
	o := newOperator(b, s.Config(), s.latency, with, tenants)
	o.reconcileAll(b, kinds)
	return o
}

func newOperator(b *testing.B, cfg *rest.Config, latency latency, with side, tenants int) *operator {
	b.Helper()
	o := &operator{reconciled: make(chan time.Time, 4096)}
	cfg.QPS = -1 // as ctrl.GetConfig has it
	cfg.Dial = func(ctx context.Context, network, address string) (net.Conn, error) {
		conn, err := new(net.Dialer).DialContext(ctx, network, address)
		if err != nil {
			return nil, err
		}
		o.mu.Lock()
		defer o.mu.Unlock()
		o.conns = append(o.conns, &connection{Conn: conn})
		return o.conns[len(o.conns)-1], nil
	}
	cfg.Wrap(func(next http.RoundTripper) http.RoundTripper {
		return roundTripper(func(r *http.Request) (*http.Response, error) {
			time.Sleep(latency.beforeRequest)
			reply, err := next.RoundTrip(r)
			time.Sleep(latency.beforeReply)
			if err == nil && reply.StatusCode == http.StatusOK {
				o.count(r)
			}
			return reply, err
		})
	})

	opts := testkit.ManagerOptions(testapi.Scheme())
	opts.Controller.CacheSyncTimeout = patience
	with(b, &opts, tenants)
	var err error
	o.Manager, err = manager.New(cfg, opts)
	check(b, err)
	return o
}

func (o *operator) count(r *http.Request) {
	if !r.URL.Query().Has("watch") {
		o.lists.Add(1)
		return
	}
	o.allWatches.Add(1)
	if !strings.HasSuffix(r.URL.Path, "/namespaces") {
		o.watches.Add(1)
	}
}

func (o *operator) reconcileAll(b *testing.B, kinds []client.Object, filters ...predicate.Predicate) {
	b.Helper()
	for _, kind := range kinds {
		check(b, builder.ControllerManagedBy(o).For(kind, builder.WithPredicates(filters...)).Complete(reconcile.Func(func(context.Context, reconcile.Request) (reconcile.Result, error) {
			o.reconciled <- time.Now()
			return reconcile.Result{}, nil
		})))
	}
}

func (o *operator) start() { o.stopRun = testkit.Run(o) }

// await returns the time of the last of the next reconciles.
func (o *operator) await(b *testing.B, reconciles int) (last time.Time) {
	b.Helper()
	timeout := time.After(patience)
	for range reconciles {
		select {
		case last = <-o.reconciled:
		case <-timeout:
			b.Fatal("gave up waiting for a reconcile")
		}
	}
	return last
}

func (o *operator) awaitWatches(b *testing.B, count int) {
	b.Helper()
	waitUntil(b, "the watches", func() bool { return o.watches.Load() >= int64(count) })
}

func (o *operator) connections() (dialled, open float64) {
	o.mu.Lock()
	defer o.mu.Unlock()
	for _, conn := range o.conns {
		dialled++
		if !conn.closed.Load() {
			open++
		}
	}
	return dialled, open
}

func (o *operator) stop(b *testing.B) {
	b.Helper()
	check(b, o.stopRun())
	o.mu.Lock()
	for _, conn := range o.conns {
		_ = conn.Close()
	}
	o.conns = nil
	o.mu.Unlock()
	time.Sleep(500 * time.Millisecond) // The server's tidying up must not slow the next run.
}
