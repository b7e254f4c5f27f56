package await

import (
	"context"
	"fmt"
	"net/http"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-logr/logr"
	"golang.org/x/sync/errgroup"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/apimachinery/pkg/types"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
	watchtools "k8s.io/client-go/tools/watch"
	"k8s.io/klog/v2"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/tenure-operator/tenure/internal/testing/testapi"
	"github.com/tenure-operator/tenure/internal/testing/testkit"
	"github.com/tenure-operator/tenure/pkg/await"
	"github.com/tenure-operator/tenure/pkg/tenuretest"
)

const (
	waits     = 1000
	peerName  = "UntilWithSync"
	namespace = "default"
	patience  = 90 * time.Second // longer than either side's longest backoff
)

// rig is a cluster with Widgets, and a user who may list and watch them.
type rig struct {
	*testing.B
	cluster *tenuretest.Cluster
	user    *tenuretest.User
	objects int
}

func newRig(b *testing.B, objects int, uncached ...schema.GroupResource) *rig {
	log.SetLogger(logr.Discard())
	klog.SetLogger(logr.Discard())
	// One of the default handlers lets the whole process report an error only every millisecond,
	// which would hold up a thousand informers.
	utilruntime.ErrorHandlers = nil

	r := &rig{B: b, objects: objects}
	r.cluster = tenuretest.New(b, tenuretest.Options{Scheme: testapi.Scheme(), CRDs: testapi.CRDs(), Uncached: uncached})
	var err error
	r.user, err = r.cluster.NewUser(b.Context(), "bench", tenuretest.Grant{
		Namespace: namespace, Rules: []rbacv1.PolicyRule{testkit.Rule(testapi.Widgets, "list", "watch")},
	})
	r.check(err)
	var creates errgroup.Group
	creates.SetLimit(8)
	for i := range objects {
		creates.Go(func() error { return r.cluster.Client().Create(b.Context(), r.widget(i)) })
	}
	r.check(creates.Wait())
	return r
}

func (r *rig) check(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

func (r *rig) widget(i int) *testapi.Widget {
	return &testapi.Widget{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: fmt.Sprint("w", i%r.objects)}}
}

func (r *rig) set(i int, value string) {
	r.check(r.cluster.Client().Patch(r.Context(), r.widget(i), client.RawPatch(types.MergePatchType, fmt.Appendf(nil, `{"spec":{"value":%q}}`, value))))
}

// eventually reports whether done came true in time.
func eventually(done func() bool) bool {
	for limit := time.Now().Add(patience); !done(); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(limit) {
			return false
		}
	}
	return true
}

func (r *rig) await(what string, done func() bool) {
	r.Helper()
	if !eventually(done) {
		r.Fatalf("gave up waiting until %s", what)
	}
}

// side is one way to wait, with connections of its own.
type side struct {
	until   func(ctx context.Context, widget *testapi.Widget, cond await.Condition[*testapi.Widget]) error
	close   func() // Tenure only
	watches atomic.Int64
}

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(req *http.Request) (*http.Response, error) { return f(req) }

// counting returns a config with no rate limit that counts the watches that the server accepts.
func (s *side) counting(cfg *rest.Config) *rest.Config {
	cfg = rest.CopyConfig(cfg)
	cfg.QPS = -1
	cfg.Wrap(func(next http.RoundTripper) http.RoundTripper {
		return roundTripper(func(req *http.Request) (*http.Response, error) {
			resp, err := next.RoundTrip(req)
			if err == nil && resp.StatusCode == http.StatusOK && req.URL.Query().Has("watch") {
				s.watches.Add(1)
			}
			return resp, err
		})
	})
	return cfg
}

func (r *rig) tenure(cfg *rest.Config, opts await.Options) *side {
	s := &side{}
	waiter, err := await.NewForConfig(s.counting(cfg), testapi.Scheme())
	r.check(err)
	r.Cleanup(waiter.Close)
	waiter = waiter.With(opts)
	s.close = waiter.Close
	s.until = func(ctx context.Context, widget *testapi.Widget, cond await.Condition[*testapi.Widget]) error {
		return await.Until(ctx, waiter, widget, cond)
	}
	return s
}

func (r *rig) peer(cfg *rest.Config) *side {
	s := &side{}
	cfg = s.counting(cfg)
	cfg.APIPath, cfg.GroupVersion = "/apis", &testapi.GroupVersion
	cfg.NegotiatedSerializer = serializer.NewCodecFactory(testapi.Scheme()).WithoutConversion()
	restClient, err := rest.RESTClientFor(cfg)
	r.check(err)
	s.until = func(ctx context.Context, widget *testapi.Widget, cond await.Condition[*testapi.Widget]) error {
		source := cache.NewListWatchFromClient(restClient, testapi.Widgets.Resource, namespace, fields.OneTermEqualSelector("metadata.name", widget.Name))
		_, err := watchtools.UntilWithSync(ctx, source, &testapi.Widget{}, nil, func(event watch.Event) (bool, error) {
			return cond(event.Object.(*testapi.Widget))
		})
		return err
	}
	return s
}

// batch is a number of waits for the value "done".
type batch struct {
	returned []chan result
	open     atomic.Int64

	mu   sync.Mutex
	seen map[string]int // states tested, by value
}

type result struct {
	err error
	at  time.Time
}

// start returns when n new waits are all watching.
func (r *rig) start(ctx context.Context, s *side, n int) *batch {
	b := &batch{seen: map[string]int{}}
	b.open.Store(int64(n))
	before := s.watches.Load()
	for i := range n {
		returned := make(chan result, 1)
		b.returned = append(b.returned, returned)
		go func() {
			defer b.open.Add(-1)
			err := s.until(ctx, r.widget(i), b.isDone)
			returned <- result{err, time.Now()}
		}()
	}
	r.await("all are watching", func() bool { return b.saw("") >= n && s.watches.Load()-before >= int64(n) })
	return b
}

func (b *batch) isDone(widget *testapi.Widget) (bool, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.seen[widget.Spec.Value]++
	return widget.Spec.Value == "done", nil
}

func (b *batch) saw(value string) int {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.seen[value]
}

func (r *rig) result(b *batch, i int) result {
	select {
	case got := <-b.returned[i]:
		return got
	case <-time.After(patience):
		r.Fatalf("wait %d hangs", i)
		return result{}
	}
}
