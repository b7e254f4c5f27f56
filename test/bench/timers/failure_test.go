package timers

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-logr/logr/funcr"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/tenure-operator/tenure/internal/testing/testapi"
	"github.com/tenure-operator/tenure/internal/testing/testkit"
	"github.com/tenure-operator/tenure/pkg/peering"
	"github.com/tenure-operator/tenure/pkg/tenuretest"
	"github.com/tenure-operator/tenure/pkg/timers"
	"github.com/tenure-operator/tenure/test/bench/report"
)

const (
	outagePeriod = 2 * time.Second
	// outageLength is beyond the Lease's renew deadline, so that missed renewals would end the term.
	outageLength = 11 * time.Second
	eventLatency = time.Second
)

// BenchmarkMassFailure fails every run at once and then lets all recover, under peering, while each
// request for an Event takes a second. The reconciler returns the same error, and records no Event.
func BenchmarkMassFailure(b *testing.B) {
	cluster := tenuretest.New(b, tenuretest.Options{Scheme: scheme, CRDs: testapi.CRDs()})
	created := 0
	for _, objects := range []int{1000, 10_000} {
		createTickingWidgets(b, cluster, created, objects)
		created = objects
		ours, peer := measureOutage(b, cluster, objects, addFailingTimer), measureOutage(b, cluster, objects, addFailingReconciler)

		table := report.New(fmt.Sprintf("Timers: all of %d objects fail for %v, and recover", objects, outageLength), "reconciler")
		table.Limit("goroutines, peak over idle", "", ours.peakGoroutines/ours.idleGoroutines, peer.peakGoroutines/peer.idleGoroutines, 2)
		table.Info("goroutines, idle", "", ours.idleGoroutines, peer.idleGoroutines)
		table.Info("goroutines, peak before the failure", "", ours.healthyGoroutines, peer.healthyGoroutines)
		table.Info("goroutines, peak", "", ours.peakGoroutines, peer.peakGoroutines)
		table.Limit("connections, peak over idle", "", ours.connectionGrowth, peer.connectionGrowth, 2)
		table.Limit("terms lost", "", ours.termsLost, peer.termsLost, 0)
		table.Info("failed runs", "", ours.failures, peer.failures)
		table.Info("Event requests", "", ours.events, peer.events)
		table.Info("log lines", "", ours.logLines, peer.logLines)
		table.Info("CPU", "ms", ours.cpuMillis, peer.cpuMillis)
		table.Print()
	}
}

func addFailingTimer(mgr manager.Manager, callBackend func() error) error {
	return mgr.Add(must(timers.New(mgr, &testapi.Widget{}, func(context.Context, *testapi.Widget) error { return callBackend() },
		options{Name: "bench", Schedule: timers.Every(outagePeriod)})))
}

func addFailingReconciler(mgr manager.Manager, callBackend func() error) error {
	return builder.ControllerManagedBy(mgr).For(&testapi.Widget{}).
		WithOptions(controller.Options{NewQueue: testkit.NewControllerQueue, MaxConcurrentReconciles: 16}).
		Complete(reconcile.Func(func(ctx context.Context, req reconcile.Request) (reconcile.Result, error) {
			if err := errors.Join(mgr.GetClient().Get(ctx, req.NamespacedName, &testapi.Widget{}), callBackend()); err != nil {
				return reconcile.Result{}, err
			}
			return reconcile.Result{RequeueAfter: outagePeriod}, nil
		}))
}

type outageResult struct {
	idleGoroutines, healthyGoroutines, peakGoroutines, connectionGrowth float64
	termsLost, failures, events, logLines, cpuMillis                    float64
}

func measureOutage(b *testing.B, cluster *tenuretest.Cluster, objects int, add func(manager.Manager, func() error) error) outageResult {
	var successes, failures, dials, events, logLines atomic.Int64
	var down atomic.Bool
	cfg := cluster.Config()
	cfg.Dial = func(ctx context.Context, network, address string) (net.Conn, error) {
		dials.Add(1)
		return new(net.Dialer).DialContext(ctx, network, address)
	}
	cfg.Wrap(func(next http.RoundTripper) http.RoundTripper { return slowEvents{next, &events} })
	opts := testkit.ManagerOptions(scheme)
	opts.Logger = funcr.New(func(_, _ string) { logLines.Add(1) }, funcr.Options{})
	// Goroutines of the benchmark are not the operator's, and those of the last round take a moment to end.
	others, _ := goroutineRange(time.Second)
	mgr := must(peering.NewManager(cfg, opts, peering.Options{Name: "bench", Namespace: "default", OnTermEnd: peering.TermEndPause}))
	if err := add(mgr, func() error {
		if down.Load() {
			failures.Add(1)
			return errors.New("the backend is down")
		}
		successes.Add(1)
		return nil
	}); err != nil {
		b.Fatal(err)
	}
	defer start(b, mgr)()
	waitUntil(b, "every object has run", func() bool { return successes.Load() >= int64(objects) })

	idle, healthy := goroutineRange(outagePeriod)
	term, idleDials, cpu := mgr.Peer().Status().Term, dials.Load(), report.CPU()
	events.Store(0)
	logLines.Store(0)
	down.Store(true)
	_, failing := goroutineRange(outageLength)
	down.Store(false)
	_, recovering := goroutineRange(2 * outagePeriod)
	if failures.Load() < int64(objects) {
		b.Fatalf("only %d runs failed", failures.Load())
	}

	result := outageResult{
		idleGoroutines: float64(idle - others), peakGoroutines: float64(max(failing, recovering) - others),
		healthyGoroutines: float64(healthy - others),
		connectionGrowth:  float64(dials.Load()) / float64(idleDials), cpuMillis: report.Millis(report.CPU() - cpu),
		failures: float64(failures.Load()), events: float64(events.Load()), logLines: float64(logLines.Load()),
	}
	if !mgr.Peer().Active() || mgr.Peer().Status().Term != term {
		result.termsLost = 1
	}
	return result
}

// goroutineRange samples the number of goroutines for a while.
func goroutineRange(window time.Duration) (least, most int) {
	least = runtime.NumGoroutine()
	for end := time.Now().Add(window); time.Now().Before(end); time.Sleep(5 * time.Millisecond) {
		now := runtime.NumGoroutine()
		least, most = min(least, now), max(most, now)
	}
	return least, most
}

// slowEvents counts and delays the requests for Events.
type slowEvents struct {
	next     http.RoundTripper
	requests *atomic.Int64
}

func (s slowEvents) RoundTrip(req *http.Request) (*http.Response, error) {
	if strings.Contains(req.URL.Path, "/events") {
		s.requests.Add(1)
		time.Sleep(eventLatency)
	}
	return s.next.RoundTrip(req)
}
