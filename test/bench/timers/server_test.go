package timers

import (
	"context"
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/log/zap"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/tenure-operator/tenure/internal/testing/testapi"
	"github.com/tenure-operator/tenure/internal/testing/testkit"
	"github.com/tenure-operator/tenure/pkg/tenuretest"
	"github.com/tenure-operator/tenure/pkg/timers"
	"github.com/tenure-operator/tenure/test/bench/report"
)

const (
	serverObjects = 10_000
	serverRounds  = 3
	tickTimeout   = 30 * time.Second
	serverWindow  = 5 * time.Second
)

// tickingServer is an API server with 10,000 objects, which each side ticks once a second under a whole manager.
// Each side has a timeout, and the logger that a scaffolded operator has in production.
type tickingServer struct {
	b       *testing.B
	cluster *tenuretest.Cluster
	writes  atomic.Int64
	objects int
	// inMemory takes the objects from there, since creating very many would take minutes.
	inMemory bool
}

func newTickingServer(b *testing.B) *tickingServer {
	s := &tickingServer{b: b, objects: serverObjects, cluster: tenuretest.New(b, tenuretest.Options{Scheme: scheme, CRDs: testapi.CRDs()})}
	createTickingWidgets(b, s.cluster, 0, serverObjects)
	return s
}

func (s *tickingServer) measure(setUp func(manager.Manager, *ticks) error) result {
	cfg := s.cluster.Config()
	cfg.Wrap(func(next http.RoundTripper) http.RoundTripper { return writeCounter{next, &s.writes} })
	opts := testkit.ManagerOptions(scheme)
	opts.Logger = zap.New(zap.WriteTo(io.Discard))
	if s.inMemory {
		opts.Cache.NewInformer = func(_ toolscache.ListerWatcher, kind runtime.Object, resync time.Duration, indexers toolscache.Indexers) toolscache.SharedIndexInformer {
			return toolscache.NewSharedIndexInformer(inMemory(s.objects), kind, resync, indexers)
		}
	}
	mgr, seen := must(manager.New(cfg, opts)), &ticks{}
	if err := setUp(mgr, seen); err != nil {
		s.b.Fatal(err)
	}
	defer start(s.b, mgr)()
	waitUntil(s.b, "every object has ticked twice", func() bool { return seen.count.Load() >= int64(2*s.objects) })
	return seen.measure(serverWindow)
}

// BenchmarkTenThousandOnAServer compares the CPU and the lateness of ticks, with and without Spread.
// The peer returns RequeueAfter, with the better of 1 and 16 workers, and its drift does not count as lateness.
func BenchmarkTenThousandOnAServer(b *testing.B) {
	s := newTickingServer(b)

	// A shared machine's speed wanders by more than the margin, so the sides take turns.
	var plains, spreads, ones, sixteens []result
	var ourWrites, peerWrites float64
	for range serverRounds {
		plains, spreads = append(plains, s.measure(every(time.Second, 0))), append(spreads, s.measure(every(time.Second, time.Second)))
		ourWrites += float64(s.writes.Swap(0))
		ones, sixteens = append(ones, s.measure(requeueAfter(time.Second, serverObjects, 1))), append(sixteens, s.measure(requeueAfter(time.Second, serverObjects, 16)))
		peerWrites += float64(s.writes.Swap(0))
	}
	plain, one, sixteen, spread := median(plains), median(ones), median(sixteens), median(spreads)
	// The peer gets the better of its two results, measure by measure.
	peerCPU, peerP99 := min(one.cpuMicros, sixteen.cpuMicros), min(one.p99Millis, sixteen.p99Millis)

	table := report.New("Timers: 10,000 objects on an API server, each second a tick that uses its context and logger", "RequeueAfter")
	table.Ratio("CPU per tick", "µs", plain.cpuMicros, peerCPU, 1.0/8)
	table.Ratio("p99 lateness", "ms", plain.p99Millis, peerP99, 1)
	table.Ratio("CPU per tick, with Spread", "µs", spread.cpuMicros, peerCPU, 1.0/3)
	table.Info("p99 lateness, with Spread", "ms", spread.p99Millis, peerP99)
	table.Info("ticks a second", "", plain.perSecond, max(one.perSecond, sixteen.perSecond))
	table.Limit("API writes", "", ourWrites, peerWrites, 0)
	table.Print()
}

func every(period, spread time.Duration) func(manager.Manager, *ticks) error {
	return func(mgr manager.Manager, seen *ticks) error {
		return mgr.Add(must(timers.New(mgr, &testapi.Widget{}, seen.tickWithContext, options{
			Name: "bench", Schedule: timers.Every(period), Spread: spread, Timeout: tickTimeout,
		})))
	}
}

// createTickingWidgets creates the objects with the indexes from first up to end.
func createTickingWidgets(b *testing.B, cluster *tenuretest.Cluster, first, end int) {
	var creating errgroup.Group
	creating.SetLimit(32)
	for i := first; i < end; i++ {
		creating.Go(func() error {
			return cluster.Client().Create(b.Context(), &testapi.Widget{
				ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: nameOf(i)},
				Spec:       testapi.Spec{Value: "value"},
			})
		})
	}
	if err := creating.Wait(); err != nil {
		b.Fatal(err)
	}
}

// median takes the median of each measure.
func median(results []result) result {
	var cpu, rate, p99 []float64
	for _, r := range results {
		cpu, rate, p99 = append(cpu, r.cpuMicros), append(rate, r.perSecond), append(p99, r.p99Millis)
	}
	return result{cpuMicros: report.Quantile(cpu, 0.5), perSecond: report.Quantile(rate, 0.5), p99Millis: report.Quantile(p99, 0.5)}
}

// requeueAfter sets up a reconciler that gets its object and asks to be called again after period.
// Its lateness counts from that request, so its drift is not held against it.
func requeueAfter(period time.Duration, objects, workers int) func(manager.Manager, *ticks) error {
	return func(mgr manager.Manager, seen *ticks) error {
		due := make([]time.Time, objects)
		return builder.ControllerManagedBy(mgr).For(&testapi.Widget{}).
			WithOptions(controller.Options{NewQueue: testkit.NewControllerQueue, MaxConcurrentReconciles: workers, ReconciliationTimeout: tickTimeout}).
			Complete(reconcile.Func(func(ctx context.Context, req reconcile.Request) (reconcile.Result, error) {
				if err := mgr.GetClient().Get(ctx, req.NamespacedName, &testapi.Widget{}); err != nil {
					return reconcile.Result{}, err
				}
				i, now := indexOf(req.Name), time.Now()
				seen.record(now.Sub(due[i]))
				due[i] = now.Add(period)
				return reconcile.Result{RequeueAfter: period}, useContext(ctx)
			}))
	}
}

type writeCounter struct {
	next   http.RoundTripper
	writes *atomic.Int64
}

func (c writeCounter) RoundTrip(req *http.Request) (*http.Response, error) {
	if req.Method != http.MethodGet && !strings.HasSuffix(req.URL.Path, "/selfsubjectreviews") {
		c.writes.Add(1)
	}
	return c.next.RoundTrip(req)
}
