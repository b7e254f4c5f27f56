package peering_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"sync"
	"syscall"
	"testing"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	"k8s.io/apimachinery/pkg/types"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/tenure-operator/tenure/internal/testing/testapi"
	"github.com/tenure-operator/tenure/internal/testing/testkit"
	"github.com/tenure-operator/tenure/pkg/peering"
	"github.com/tenure-operator/tenure/pkg/tenuretest"
	"github.com/tenure-operator/tenure/test/bench/report"
)

const (
	builtIn = "built-in"
	// settle is long enough for a replica to sync its cache and join the election.
	settle        = 500 * time.Millisecond
	leaseDuration = 15 * time.Second
)

// handOvers are the times from a trigger to the successor's first reconcile, in milliseconds.
type handOvers struct {
	millis   []float64
	overlaps float64
	// catchingUp has the times from taking the lock until the term began.
	catchingUp []float64
}

func (h *handOvers) measure(from, to *replica, trigger func()) {
	began := time.Now()
	trigger()
	first := to.first("begin", began)
	h.millis = append(h.millis, report.Millis(first.Sub(began)))
	time.Sleep(50 * time.Millisecond) // for the last lines of the predecessor
	h.overlaps += float64(len(from.times("end", first)))
	if locked := to.times(string(peering.StateCatchingUp), began); len(locked) > 0 {
		h.catchingUp = append(h.catchingUp, report.Millis(to.first(string(peering.StateActive), began).Sub(locked[0])))
	}
}

func (h *handOvers) median() float64 { return report.Quantile(h.millis, 0.5) }

// stops sends SIGTERM to one holder after another, after a random pause of up to spread.
func (a *arena) stops(rounds int, spread time.Duration) (h handOvers) {
	holder := a.spawn(0)
	holder.first("begin", time.Time{})
	for range rounds {
		standby := a.spawn(0)
		time.Sleep(settle + rand.N(spread))
		h.measure(holder, standby, func() { check(holder.Signal(syscall.SIGTERM)) })
		<-holder.exited
		holder = standby
	}
	holder.kill()
	return h
}

// stockStops is stops for the built-in election. Its standby polls every 2 to 4.4 s, so the signal must
// come at any point of that cycle. It mostly sleeps, so three elections can share the rounds.
func (a *arena) stockStops(rounds int) (h handOvers) {
	var parts [3]handOvers
	var wg sync.WaitGroup
	for i := range parts {
		own := *a
		own.kind, own.lock = stock, fmt.Sprint(stock, i)
		wg.Go(func() { parts[i] = own.stops(rounds/len(parts), 4*time.Second) })
	}
	wg.Wait()
	for _, part := range parts {
		h.millis, h.overlaps = append(h.millis, part.millis...), h.overlaps+part.overlaps
	}
	return h
}

// preemptions lets one higher priority after another turn ready.
func (a *arena) preemptions(rounds int) (h handOvers) {
	holder := a.spawn(0)
	holder.first("begin", time.Time{})
	for round := range rounds {
		better := a.spawnUnready(round + 1)
		time.Sleep(settle)
		h.measure(holder, better, better.finishWarmup)
		holder = better
	}
	holder.kill()
	return h
}

// BenchmarkHandOver runs real processes with default timings, warm caches and LeaderElectionReleaseOnCancel. The
// built-in election has no pre-emption, so that row is compared with its hand-over.
func BenchmarkHandOver(b *testing.B) {
	const rounds = 15
	cluster := newCluster(b)
	ours := newArena(b, cluster, tenure).stops(rounds, time.Millisecond)
	preempted := newArena(b, cluster, tenure).preemptions(rounds)

	theirs := newArena(b, cluster, stock).stockStops(rounds)

	table := report.New("Peering: hand-over between processes, 15 rounds", builtIn)
	table.Ratio("SIGTERM to first reconcile, median", "ms", ours.median(), theirs.median(), 0.02)
	table.Info("SIGTERM to first reconcile, worst", "ms", report.Quantile(ours.millis, 1), report.Quantile(theirs.millis, 1))
	table.Ratio("higher priority ready to first reconcile, median", "ms", preempted.median(), theirs.median(), 0.02)
	table.Limit("reconciles that overlapped", "", ours.overlaps+preempted.overlaps, theirs.overlaps, 0)
	table.Print()
}

// BenchmarkCrashAndIdle mostly waits, so its four elections run side by side.
func BenchmarkCrashAndIdle(b *testing.B) {
	cluster := newCluster(b)
	var takeover, requests [2]float64
	var wg sync.WaitGroup
	for i, kind := range []string{tenure, stock} {
		wg.Go(func() { takeover[i] = newArena(b, cluster, kind).worstTakeover(cluster, 3) })
		wg.Go(func() { requests[i] = newArena(b, cluster, kind).idleRequests(cluster) })
	}
	wg.Wait()

	table := report.New("Peering: a crash, and three idle replicas", builtIn)
	table.Limit("last renewal to first reconcile after SIGKILL, worst of 3", "ms", takeover[0], takeover[1], report.Millis(leaseDuration)+250)
	table.Ratio("requests for Leases in a minute", "", requests[0], requests[1], 0.5)
	table.Print()
}

func (a *arena) worstTakeover(cluster *tenuretest.Cluster, rounds int) (millis float64) {
	holder := a.spawn(rounds)
	holder.first("begin", time.Time{})
	for round := range rounds {
		standby := a.spawn(rounds - round - 1)
		// Expiry counts from when a standby saw the lock change, so let it see a renewal.
		time.Sleep(5 * time.Second)
		holder.kill()
		time.Sleep(settle) // for a renewal that was on its way
		var lock coordinationv1.Lease
		check(cluster.Client().Get(a.b.Context(), types.NamespacedName{Namespace: a.namespace, Name: lockName}, &lock))
		millis = max(millis, report.Millis(standby.first("begin", time.Time{}).Sub(lock.Spec.RenewTime.Time)))
		holder = standby
	}
	return millis
}

func (a *arena) idleRequests(cluster *tenuretest.Cluster) float64 {
	proxy := must(cluster.NewProxy(a.cfg))
	a.cfg = proxy.Config()
	for range 3 {
		a.spawn(0)
	}
	time.Sleep(5 * time.Second)
	leases := tenuretest.Match{Path: "/leases"}
	before := proxy.Count(leases)
	time.Sleep(time.Minute)
	return float64(proxy.Count(leases) - before)
}

// BenchmarkGate measures what the gate adds to a reconcile, as the median of several batches.
func BenchmarkGate(b *testing.B) {
	cluster := newCluster(b)
	opts := testkit.ManagerOptions(testapi.Scheme())
	opts.LeaderElection, opts.LeaderElectionID, opts.LeaderElectionNamespace = true, lockName, "default"
	mgr := must(peering.NewManager(cluster.Config(), opts, peering.Options{}))
	stop := testkit.Run(mgr)
	defer func() { check(stop()) }()
	<-mgr.Elected()

	var bare reconcile.Reconciler = reconcile.Func(func(context.Context, ctrl.Request) (ctrl.Result, error) { return ctrl.Result{}, nil })
	nanos := func(r reconcile.Reconciler, timeout time.Duration) float64 {
		return nanosPerCall(b, r, ctrl.Request{}, timeout)
	}
	gated := mgr.Peer().Gate(bare)
	table := report.New("Peering: the gate", "no gate")
	table.Alone("added to a reconcile", "ns", nanos(gated, 0)-nanos(bare, 0), 1000)
	table.Alone("added to a reconcile with a timeout", "ns", nanos(gated, time.Hour)-nanos(bare, time.Hour), 1000)
	table.Print()
}

// nanosPerCall gives each call a logger and, if that is set, a timeout, as a controller does.
func nanosPerCall(b *testing.B, r reconcile.Reconciler, req ctrl.Request, timeout time.Duration) float64 {
	const calls = 50_000
	var samples []float64
	for range 21 {
		began := time.Now()
		for range calls {
			ctx, cancel := ctrl.LoggerInto(b.Context(), ctrl.Log), func() {}
			if timeout > 0 {
				ctx, cancel = context.WithTimeout(ctx, timeout)
			}
			if !new(must(r.Reconcile(ctx, req))).IsZero() {
				b.Fatal("the gate is closed")
			}
			cancel()
		}
		samples = append(samples, float64(time.Since(began))/calls)
	}
	return report.Quantile(samples, 0.5)
}
