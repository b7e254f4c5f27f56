package timers

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/rand"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/tenure-operator/tenure/internal/testing/testapi"
	"github.com/tenure-operator/tenure/internal/testing/testkit"
	"github.com/tenure-operator/tenure/pkg/peering"
	"github.com/tenure-operator/tenure/pkg/tenuretest"
	"github.com/tenure-operator/tenure/pkg/timers"
	"github.com/tenure-operator/tenure/test/bench/report"
)

const (
	writesFinalizer = "test.tenure.dev/writes"
	// busyInterval asks for more runs than any server takes writes.
	busyInterval = 10 * time.Millisecond
	writesWindow = 3 * time.Second
	writesRounds = 3
	noRateLimit  = -1
	maxGrowth    = 12
)

var peerWorkerCounts = []int{4, 16, 64}

// population is a namespace of Widgets, and a count of the requests that managers make for them.
type population struct {
	b         *testing.B
	cluster   *tenuretest.Cluster
	namespace string
	size      int

	runs, landed, writes, reads atomic.Int64
}

func newPopulation(b *testing.B, cluster *tenuretest.Cluster, size int) *population {
	p := &population{b: b, cluster: cluster, size: size, namespace: must(cluster.NewNamespace(b.Context(), "writes", nil))}
	var creating errgroup.Group
	creating.SetLimit(32)
	for i := range size {
		creating.Go(func() error { return p.create(nameOf(i)) })
	}
	p.check(creating.Wait())
	return p
}

func (p *population) check(err error) {
	p.b.Helper()
	if err != nil {
		p.b.Fatal(err)
	}
}

func (p *population) widget(name string) *testapi.Widget {
	return &testapi.Widget{ObjectMeta: metav1.ObjectMeta{Namespace: p.namespace, Name: name}}
}

func (p *population) create(name string) error {
	widget := p.widget(name)
	widget.Finalizers, widget.Spec.Value = []string{writesFinalizer}, "value"
	return p.cluster.Client().Create(p.b.Context(), widget)
}

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

// counted returns config with a rate limit, counting all of its requests for Widgets but watches.
func (p *population) counted(config *rest.Config, qps float32) *rest.Config {
	config.QPS, config.Burst = qps, 30
	config.Wrap(func(next http.RoundTripper) http.RoundTripper {
		return roundTripper(func(r *http.Request) (*http.Response, error) {
			response, err := next.RoundTrip(r)
			switch {
			case !strings.Contains(r.URL.Path, "/widgets") || r.URL.Query().Has("watch"):
			case r.Method == http.MethodGet:
				p.reads.Add(1)
			default:
				p.writes.Add(1)
				if err == nil && response.StatusCode == http.StatusOK {
					p.landed.Add(1)
				}
			}
			return response, err
		})
	})
	return config
}

func (p *population) managerOptions() manager.Options {
	opts := testkit.ManagerOptions(scheme)
	opts.Cache.DefaultNamespaces = map[string]cache.Config{p.namespace: {}}
	return opts
}

func (p *population) reset() {
	for _, count := range []*atomic.Int64{&p.runs, &p.landed, &p.writes, &p.reads} {
		count.Store(0)
	}
}

// statusJob is the same work for a timer and for a reconciler.
type statusJob struct {
	interval time.Duration
	// lastRun may be nil.
	lastRun func(*testapi.Widget) time.Time
	work    func(*testapi.Widget)
}

// side adds a timer or a reconciler to a manager.
type side func(manager.Manager, statusJob) error

func asTimer(finalizer string) side {
	return func(mgr manager.Manager, job statusJob) error {
		return mgr.Add(must(timers.New(mgr, &testapi.Widget{}, func(_ context.Context, widget *testapi.Widget) error {
			job.work(widget)
			return nil
		}, options{Name: "bench", Schedule: timers.Every(job.interval), LastRun: job.lastRun, PatchStatus: true, Finalizer: finalizer})))
	}
}

// asReconciler ignores its own status writes, and patches without a version, so it never conflicts.
func asReconciler(workers int) side {
	return func(mgr manager.Manager, job statusJob) error {
		return builder.ControllerManagedBy(mgr).For(&testapi.Widget{}, builder.WithPredicates(predicate.GenerationChangedPredicate{})).
			WithOptions(controller.Options{NewQueue: testkit.NewControllerQueue, MaxConcurrentReconciles: workers}).
			Complete(reconcile.Func(func(ctx context.Context, req reconcile.Request) (reconcile.Result, error) {
				widget := &testapi.Widget{}
				if err := mgr.GetClient().Get(ctx, req.NamespacedName, widget); err != nil {
					return reconcile.Result{}, client.IgnoreNotFound(err)
				}
				before := widget.DeepCopy()
				job.work(widget)
				if err := mgr.GetClient().Status().Patch(ctx, widget, client.MergeFrom(before)); err != nil {
					return reconcile.Result{}, err
				}
				return reconcile.Result{RequeueAfter: job.interval}, nil
			}))
	}
}

func (p *population) recordRun(widget *testapi.Widget) {
	p.runs.Add(1)
	widget.Status.Count++
	widget.Status.LastRun = new(metav1.NowMicro())
}

func (p *population) start(config *rest.Config, add side, job statusJob) (stop func()) {
	p.reset()
	mgr := must(manager.New(config, p.managerOptions()))
	p.check(add(mgr, job))
	return start(p.b, mgr)
}

type writeCost struct {
	perSecond, requestsPerRun, cpuMicros, mebibytes float64
}

// saturate runs every object as often as the server takes its status.
func (p *population) saturate(add side) writeCost {
	idle := report.Memory()
	stop := p.start(p.counted(p.cluster.Config(), noRateLimit), add, statusJob{interval: busyInterval, work: p.recordRun})
	waitUntil(p.b, "statuses land", func() bool { return p.landed.Load() >= 200 })
	memory := report.Memory() - idle

	landed, cpu, began := p.landed.Load(), report.CPU(), time.Now()
	time.Sleep(writesWindow)
	landed, cpu, took := p.landed.Load()-landed, report.CPU()-cpu, time.Since(began)
	stop()
	return writeCost{
		perSecond: float64(landed) / took.Seconds(), cpuMicros: float64(cpu.Microseconds()) / float64(landed),
		requestsPerRun: float64(p.writes.Load()+p.reads.Load()) / float64(p.runs.Load()), mebibytes: memory / (1 << 20),
	}
}

func medianCost(costs []writeCost) writeCost {
	of := func(measure func(writeCost) float64) float64 {
		var samples []float64
		for _, cost := range costs {
			samples = append(samples, measure(cost))
		}
		return report.Quantile(samples, 0.5)
	}
	return writeCost{
		of(func(c writeCost) float64 { return c.perSecond }), of(func(c writeCost) float64 { return c.requestsPerRun }),
		of(func(c writeCost) float64 { return c.cpuMicros }), of(func(c writeCost) float64 { return c.mebibytes }),
	}
}

// compareThroughput lets the sides take turns. The peer keeps the worker count that did best in a first round.
func (p *population) compareThroughput() (ours, peer writeCost) {
	var workers int
	var best float64
	for _, count := range peerWorkerCounts {
		if rate := p.saturate(asReconciler(count)).perSecond; rate > best {
			workers, best = count, rate
		}
	}
	var ourCosts, peerCosts []writeCost
	for range writesRounds {
		ourCosts, peerCosts = append(ourCosts, p.saturate(asTimer(""))), append(peerCosts, p.saturate(asReconciler(workers)))
	}
	ours, peer = medianCost(ourCosts), medianCost(peerCosts)

	table := report.New(fmt.Sprintf("Timers: %d objects, each run changes its status", p.size), fmt.Sprintf("RequeueAfter, %d workers", workers))
	table.Alone("requests for each run", "", ours.requestsPerRun, 1)
	table.Ratio("time for each status that lands", "µs", 1e6/ours.perSecond, 1e6/peer.perSecond, 1)
	table.Info("statuses that land each second", "", ours.perSecond, peer.perSecond)
	table.Info("CPU for each status", "µs", ours.cpuMicros, peer.cpuMicros)
	table.Info("memory, with the cache", "MiB", ours.mebibytes, peer.mebibytes)
	table.Print()
	return ours, peer
}

// handOver stops a holder while it works through the objects, with a standby ready. It counts the
// runs that were repeated, or that left no record and so would be.
func (p *population) handOver(qps float32) (repeated, reads, seconds float64) {
	p.reset()
	pass := rand.String(8) // records of an earlier pass do not count
	runsOf := make([]atomic.Int32, p.size)
	standbyReady := make(chan struct{})
	replica := func(runs *atomic.Int64) (*peering.Manager, func()) {
		opts := p.managerOptions()
		opts.LeaderElection, opts.LeaderElectionID, opts.LeaderElectionNamespace = true, pass, p.namespace
		mgr := must(peering.NewManager(p.counted(p.cluster.Config(), qps), opts, peering.Options{ReleaseOnCancel: true}))
		p.check(asTimer("")(mgr, statusJob{
			interval: time.Hour,
			lastRun: func(widget *testapi.Widget) time.Time {
				if widget.Status.Message != pass {
					return time.Time{}
				}
				return widget.Status.LastRun.Time
			},
			work: func(widget *testapi.Widget) {
				<-standbyReady
				runs.Add(1)
				runsOf[indexOf(widget.Name)].Add(1)
				widget.Status.Message, widget.Status.LastRun = pass, new(metav1.NowMicro())
			},
		}))
		return mgr, start(p.b, mgr)
	}

	// The holder waits in its first runs until the standby has its cache.
	var first, second atomic.Int64
	holder, stopHolder := replica(&first)
	waitUntil(p.b, "a replica leads", holder.Peer().Active)
	standby, stopStandby := replica(&second)
	waitUntil(p.b, "the standby has its cache", func() bool {
		_, err := standby.GetCache().GetInformer(p.b.Context(), &testapi.Widget{})
		return err == nil && standby.GetCache().WaitForCacheSync(p.b.Context())
	})
	close(standbyReady)
	waitUntil(p.b, "the holder is in mid-flight", func() bool { return first.Load() >= 100 })
	if second.Load() > 0 {
		p.b.Fatal("the standby has run beside the holder")
	}
	began := time.Now()
	stopHolder()
	waitUntil(p.b, "the successor runs", func() bool { return second.Load() > 0 })
	seconds = time.Since(began).Seconds()
	waitUntil(p.b, "the successor is in mid-flight", func() bool { return second.Load() >= 100 })
	stopStandby()

	list := &testapi.WidgetList{}
	p.check(p.cluster.Client().List(p.b.Context(), list, client.InNamespace(p.namespace)))
	for _, widget := range list.Items {
		repeated += float64(runsOf[indexOf(widget.Name)].Load())
		if widget.Status.Message == pass {
			repeated--
		}
	}
	return repeated, float64(p.reads.Load()), seconds
}

// deleteDuringBacklog returns the longest time from a deletion until the object is gone.
func (p *population) deleteDuringBacklog(config *rest.Config, qps float32, isBacklog func() bool) (worst time.Duration) {
	const victims = 5
	ctx, admin := p.b.Context(), p.cluster.Client()
	for i := range victims {
		p.check(p.create(nameOf(p.size + i)))
	}
	defer p.start(p.counted(config, qps), asTimer(writesFinalizer), statusJob{interval: busyInterval, work: p.recordRun})()
	waitUntil(p.b, "there is a backlog", isBacklog)

	for i := range victims {
		victim := p.widget(nameOf(p.size + i))
		events := must(admin.Watch(ctx, &testapi.WidgetList{}, client.InNamespace(p.namespace), client.MatchingFields{"metadata.name": victim.Name}))
		<-events.ResultChan()
		began := time.Now()
		p.check(admin.Delete(ctx, victim))
		for gone := false; !gone; {
			select {
			case event := <-events.ResultChan():
				gone = event.Type == watch.Deleted
			case <-time.After(2 * time.Minute):
				p.b.Fatal("a deleted object is still there")
			}
		}
		worst = max(worst, time.Since(began))
		events.Stop()
	}
	return worst
}

func (p *population) measureUrgency() {
	table := report.New(fmt.Sprintf("Timers: %d objects, with more runs due than writes can follow", p.size), "no peer")
	for _, limit := range []struct {
		name string
		qps  float32
	}{{"no rate limit", noRateLimit}, {"20 QPS", 20}} {
		repeated, reads, seconds := p.handOver(limit.qps)
		table.Alone("hand-over: runs repeated, "+limit.name, "", repeated, 0)
		table.Alone("hand-over: reads, "+limit.name, "", reads, 20)
		table.Alone("hand-over: until the successor runs, "+limit.name, "s", seconds, 5)
		worst := p.deleteDuringBacklog(p.cluster.Config(), limit.qps, func() bool { return p.landed.Load() >= 50 })
		table.Alone("from a deletion until the object is gone, "+limit.name, "ms", report.Millis(worst), 1000)
	}

	proxy := must(p.cluster.NewProxy(p.cluster.Config()))
	defer proxy.Close()
	fault := proxy.Throttle(tenuretest.Match{Path: "/status"}, time.Second)
	worst := p.deleteDuringBacklog(proxy.Config(), noRateLimit, func() bool { return fault.Hits() > 0 && p.runs.Load() >= int64(p.size) })
	table.Alone("from a deletion until the object is gone, /status throttled", "ms", report.Millis(worst), 1000)
	table.Print()
}

// BenchmarkStatusWrites measures timers whose every run changes a status, at 1,000 and 10,000 objects.
// More runs are due than the server can take writes. The peer uses RequeueAfter and Status().Patch, with the number
// of workers that did best in a first round. The server is the bottleneck on both sides.
func BenchmarkStatusWrites(b *testing.B) {
	cluster := tenuretest.New(b, tenuretest.Options{Scheme: scheme, CRDs: testapi.CRDs()})
	var ours, peers []writeCost
	for _, size := range []int{1000, 10_000} {
		p := newPopulation(b, cluster, size)
		our, peer := p.compareThroughput()
		ours, peers = append(ours, our), append(peers, peer)
		p.measureUrgency()
	}
	table := report.New("Timers: growth from 1,000 to 10,000 objects that write their status", "RequeueAfter")
	table.Limit("CPU to write each status once", "times", 10*ours[1].cpuMicros/ours[0].cpuMicros, 10*peers[1].cpuMicros/peers[0].cpuMicros, maxGrowth)
	table.Limit("memory", "times", ours[1].mebibytes/ours[0].mebibytes, peers[1].mebibytes/peers[0].mebibytes, maxGrowth)
	table.Print()
}

// BenchmarkLongStatusList changes one entry of a list of 1,000 and of 10,000.
func BenchmarkLongStatusList(b *testing.B) {
	const writes = 6
	cluster := tenuretest.New(b, tenuretest.Options{Scheme: scheme, CRDs: testapi.CRDs()})
	measure := func(length int, add side, contended bool) (cpuMillis, allocated float64) {
		p := newPopulation(b, cluster, 1)
		widget := p.widget(nameOf(0))
		before := widget.DeepCopy()
		for i := range length {
			widget.Status.Conditions = append(widget.Status.Conditions, metav1.Condition{Type: nameOf(i), Status: metav1.ConditionTrue})
		}
		p.check(cluster.Client().Status().Patch(b.Context(), widget, client.MergeFrom(before)))

		// Each run waits its turn, so that every side makes one run for each write.
		turns := make(chan struct{})
		defer p.start(p.counted(cluster.Config(), noRateLimit), add, statusJob{interval: busyInterval, work: func(widget *testapi.Widget) {
			if _, open := <-turns; !open {
				return
			}
			run := p.runs.Add(1)
			widget.Status.Conditions[0].Message = fmt.Sprint(run)
			if contended {
				other := &metav1.PartialObjectMetadata{ObjectMeta: metav1.ObjectMeta{Namespace: p.namespace, Name: widget.Name}}
				other.SetGroupVersionKind(testapi.GroupVersion.WithKind("Widget"))
				patch := fmt.Appendf(nil, `[{"op":"add","path":"/status/conditions/1/message","value":"%d"}]`, run)
				if err := cluster.Client().Status().Patch(b.Context(), other, client.RawPatch(types.JSONPatchType, patch)); err != nil {
					b.Error(err)
				}
			}
		}})()
		defer close(turns)
		write := func(times int) {
			for range times {
				landed := p.landed.Load()
				turns <- struct{}{}
				waitUntil(b, "the status lands", func() bool { return p.landed.Load() > landed })
			}
		}
		write(2)
		cpu, bytes := report.CPU(), counter("/gc/heap/allocs:bytes")
		write(writes)
		return report.Millis(report.CPU()-cpu) / writes, float64(counter("/gc/heap/allocs:bytes")-bytes) / writes / (1 << 20)
	}

	table := report.New("Timers: one entry changes in a status list of 1,000 and of 10,000", "RequeueAfter")
	peerCPU, peerBytes := measure(1000, asReconciler(1), false)
	peerLongCPU, peerLongBytes := measure(10_000, asReconciler(1), false)
	for _, contended := range []bool{false, true} {
		suffix := map[bool]string{true: ", merging with another writer"}[contended]
		cpu, bytes := measure(1000, asTimer(""), contended)
		longCPU, longBytes := measure(10_000, asTimer(""), contended)
		table.Info("CPU for each write at 10,000"+suffix, "ms", longCPU, peerLongCPU)
		table.Limit("growth of CPU"+suffix, "times", longCPU/cpu, peerLongCPU/peerCPU, maxGrowth)
		table.Limit("growth of allocated memory"+suffix, "times", longBytes/bytes, peerLongBytes/peerBytes, maxGrowth)
	}
	table.Print()
}
