package timers

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"k8s.io/client-go/tools/events"

	"github.com/tenure-operator/tenure/internal/testing/memapi"
	"github.com/tenure-operator/tenure/internal/testing/offline"
	"github.com/tenure-operator/tenure/internal/testing/testapi"
	"github.com/tenure-operator/tenure/pkg/tenuretest"
	"github.com/tenure-operator/tenure/pkg/timers"
	"github.com/tenure-operator/tenure/test/bench/report"
)

// BenchmarkTick is the README's figure. The sides take turns, since a shared machine's speed wanders.
func BenchmarkTick(b *testing.B) {
	b.Run("10000", func(b *testing.B) { compareTicks(newTickingServer(b), time.Second) })
	b.Run("100000", func(b *testing.B) {
		cluster := tenuretest.New(b, tenuretest.Options{Scheme: scheme, CRDs: testapi.CRDs()})
		compareTicks(&tickingServer{b: b, cluster: cluster, objects: 100_000, inMemory: true}, 4*time.Second)
	})
}

func compareTicks(s *tickingServer, period time.Duration) {
	const runs = 5
	peerWith := func(workers int) float64 { return s.measure(requeueAfter(period, s.objects, workers)).cpuMicros }
	workers, peers := 1, []float64{peerWith(1)}
	if withMany := peerWith(16); withMany < peers[0] {
		workers, peers[0] = 16, withMany
	}
	var ours, ratios []float64
	for run := range runs {
		if run > 0 {
			peers = append(peers, peerWith(workers))
		}
		ours = append(ours, s.measure(every(period, 0)).cpuMicros)
		ratios = append(ratios, ours[run]/peers[run])
	}
	table := report.New(fmt.Sprintf("Timers: a tick at %d objects, with a context, a logger and a timeout; the ratios of %d runs are from %.3f to %.3f",
		s.objects, runs, slices.Min(ratios), slices.Max(ratios)), "RequeueAfter")
	table.Ratio("CPU per tick, median", "µs", report.Quantile(ours, 0.5), report.Quantile(peers, 0.5), 1.0/8)
	table.Print()
}

// leaseMeter counts the requests for a Lease.
type leaseMeter struct {
	*memapi.Server
	lastSize atomic.Int64
}

func (m *leaseMeter) RoundTrip(r *http.Request) (*http.Response, error) {
	if r.Method == http.MethodPut {
		m.lastSize.Store(r.ContentLength)
	}
	return m.Server.RoundTrip(r)
}

// BenchmarkCheckpoint compares a timer that needs a checkpoint with itself, at ten times the objects.
// Each object has a spread slot every ten seconds. The objects and the Lease are in memory.
func BenchmarkCheckpoint(b *testing.B) {
	type costs struct{ busy, idle, bytes, toStop, toStart, stopMillis float64 }
	measure := func(objects int) (c costs) {
		informer, stopInformer := newInformer(b, objects)
		defer stopInformer()
		server := &leaseMeter{Server: memapi.New()}
		during := func(do func(), verbs ...string) float64 {
			before := server.Count(verbs...)
			do()
			return float64(server.Count(verbs...) - before)
		}
		var stop func()
		run := func(opts options) {
			opts.Name, opts.Home = "bench", memapi.Account
			mgr := &offline.Manager{Manager: offline.Recording(&events.FakeRecorder{}), Scheme: scheme, Cache: &offline.Cache{Informer: informer}, Server: server}
			timer := must(timers.New(mgr, &testapi.Widget{}, func(context.Context, *testapi.Widget) error { return nil }, opts))
			stop = start(b, timer)
			waitUntil(b, "the timer is active", func() bool { return timer.Status().State == timers.StateActive })
		}
		all := []string{"get", "create", "update"}

		c.busy = during(func() {
			run(options{Schedule: timers.Every(10 * time.Second), Spread: 10 * time.Second})
			time.Sleep(time.Minute)
		}, "create", "update")
		c.bytes = float64(server.lastSize.Load())
		began := time.Now()
		c.toStop = during(stop, all...)
		c.stopMillis = report.Millis(time.Since(began))
		c.toStart = during(func() { run(options{Schedule: must(timers.Cron("0 0 29 2 *", nil))}) }, all...)
		defer stop()
		time.Sleep(5 * time.Second) // for the write that the new schedule causes
		c.idle = during(func() { time.Sleep(15 * time.Second) }, all...)
		return c
	}
	small, large := measure(10_000), measure(100_000)
	table := report.New("Timers: the checkpoint of 100,000 objects against that of 10,000, with slots every ten seconds", "at 10,000")
	table.Limit("writes in the first minute", "", large.busy, small.busy, 6)
	table.Limit("requests in 15 s with no slot", "", large.idle, small.idle, 0)
	table.Info("size of the last write", "B", large.bytes, small.bytes)
	table.Limit("requests in a hand-over", "", large.toStop+large.toStart, small.toStop+small.toStart, 1)
	table.Info("a stop", "ms", large.stopMillis, small.stopMillis)
	table.Print()
}
