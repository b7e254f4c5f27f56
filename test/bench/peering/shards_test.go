package peering_test

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/tenure-operator/tenure/internal/election"
	"github.com/tenure-operator/tenure/internal/shard"
	"github.com/tenure-operator/tenure/internal/testing/testapi"
	"github.com/tenure-operator/tenure/pkg/tenuretest"
	"github.com/tenure-operator/tenure/test/bench/report"
)

// fleet is an election of workers.
type fleet struct {
	*arena
	cluster *tenuretest.Cluster
	shards  int
	args    []string
	// running are the live replicas, oldest first, and all also has those that have ended.
	running, all []*replica
	// widgets has one name for each shard, in a fleet that traces.
	widgets []string
}

func newFleet(b *testing.B, cluster *tenuretest.Cluster, shards int, args ...string) *fleet {
	namespace := must(cluster.NewNamespace(b.Context(), "fleet", nil))
	return &fleet{arena: &arena{b: b, lock: lockName, namespace: namespace, cfg: cluster.Config()}, cluster: cluster, shards: shards, args: args}
}

// newTracingFleet has one object in each shard.
func newTracingFleet(b *testing.B, cluster *tenuretest.Cluster, shards int, requeue time.Duration) *fleet {
	f := newFleet(b, cluster, shards)
	f.args, f.widgets = []string{"--trace", "--namespaces", f.namespace, "--requeue", requeue.String()}, make([]string, max(shards, 1))
	for i := 0; slices.Contains(f.widgets, ""); i++ {
		key := types.NamespacedName{Namespace: f.namespace, Name: "widget-" + strconv.Itoa(i)}
		if number := (shard.Layout{Count: len(f.widgets), By: shard.ByObject}).Of(key); f.widgets[number] == "" {
			f.widgets[number] = key.Name
			check(cluster.Client().Create(b.Context(), &testapi.Widget{ObjectMeta: metav1.ObjectMeta{Namespace: key.Namespace, Name: key.Name}}))
		}
	}
	return f
}

func (f *fleet) add(count int) {
	for range count {
		r := f.spawnWorker(f.shards, f.args...)
		f.running, f.all = append(f.running, r), append(f.all, r)
	}
}

// end signals the oldest replica, and waits for it to exit.
func (f *fleet) end(signal syscall.Signal) {
	check(f.running[0].Signal(signal))
	<-f.running[0].exited
	f.running = f.running[1:]
}

func (f *fleet) close() {
	for len(f.running) > 0 {
		f.end(syscall.SIGKILL)
	}
}

func (f *fleet) awaitEven() {
	for range 2400 {
		time.Sleep(100 * time.Millisecond)
		var stored coordinationv1.Lease
		if f.cluster.Client().Get(f.b.Context(), types.NamespacedName{Namespace: f.namespace, Name: election.AssignmentName(f.lock)}, &stored) != nil {
			continue
		}
		plan := must(election.DecodeAssignment(&stored)).Plan
		var instances []string
		for _, member := range plan.Members {
			instances = append(instances, member.Instance)
		}
		if shares := plan.Shares(instances); len(shares) == len(f.running) && slices.Max(shares)-slices.Min(shares) <= 1 && len(plan.Owned("")) == 0 {
			time.Sleep(settle)
			return
		}
	}
	panic("the shares never became even")
}

// gaps returns the times in milliseconds between reconciles of one object after since: each in which it
// moved to another replica, and the longest of each object that did not move.
func (f *fleet) gaps(since time.Time) (moves, others []float64) {
	type start struct {
		at time.Time
		by *replica
	}
	for _, name := range f.widgets {
		var starts []start
		for _, r := range f.all {
			for _, at := range r.times(name, time.Time{}) {
				starts = append(starts, start{at, r})
			}
		}
		slices.SortFunc(starts, func(a, b start) int { return a.at.Compare(b.at) })
		before, longest := len(moves), 0.0
		for i := 1; i < len(starts); i++ {
			switch gap := report.Millis(starts[i].at.Sub(starts[i-1].at)); {
			case starts[i].at.Before(since):
			case starts[i].by != starts[i-1].by:
				moves = append(moves, gap)
			default:
				longest = max(longest, gap)
			}
		}
		if len(moves) == before {
			others = append(others, longest)
		}
	}
	return moves, others
}

// capacity returns the reconciles a second at which every object gets its turn. The replica with the
// most objects sets that pace, so an uneven split counts against it.
func capacity(workers []*replica, objects int) float64 {
	const seconds = 8
	time.Sleep((seconds + 3) * time.Second)
	rounds, owned := math.Inf(1), 0.0
	for _, r := range workers {
		own, done, ticks := r.figures("objects"), r.figures("done"), r.figures("tick")
		last := len(own) - 1
		rate := (done[last] - done[last-seconds]) / (ticks[last] - ticks[last-seconds]) * float64(time.Second)
		rounds, owned = min(rounds, rate/own[last]), owned+own[last]
	}
	if owned != float64(objects) {
		panic(fmt.Sprintf("the replicas have %v of %d objects", owned, objects))
	}
	return rounds * owned
}

// populate spreads Widgets over 40 namespaces.
func populate(b *testing.B, cluster *tenuretest.Cluster, objects int) (namespaces []string) {
	namespaces = make([]string, 40)
	var filling errgroup.Group
	filling.SetLimit(8)
	for i := range namespaces {
		namespaces[i] = must(cluster.NewNamespace(b.Context(), "objects", nil))
		for j := range objects / len(namespaces) {
			filling.Go(func() error {
				return cluster.Client().Create(b.Context(), &testapi.Widget{ObjectMeta: metav1.ObjectMeta{Namespace: namespaces[i], Name: "widget-" + strconv.Itoa(j)}})
			})
		}
	}
	check(filling.Wait())
	return namespaces
}

// BenchmarkShardCapacity measures the rate at which every object gets its turn, so the fullest replica sets it.
// The unit is one stock leader.
func BenchmarkShardCapacity(b *testing.B) {
	const objects, shards = 10_000, 256
	cluster := newCluster(b)
	namespaces := populate(b, cluster, objects)

	work := []string{"--wait=20ms", "--requeue=1ms"}
	// split runs a stock leader for each equal part of the namespaces.
	split := func(replicas int) float64 {
		var workers []*replica
		for part := range slices.Chunk(namespaces, len(namespaces)/replicas) {
			f := newFleet(b, cluster, 0, append(work, "--namespaces", strings.Join(part, ","))...)
			f.add(1)
			defer f.close()
			workers = append(workers, f.running...)
		}
		return capacity(workers, objects)
	}
	one := split(1)

	table, f := report.New("Shards: 10,000 objects in 256 shards, with 4 workers whose reconciles wait 20 ms", "static split"), newFleet(b, cluster, shards, work...)
	for _, size := range []struct {
		replicas int
		target   float64
	}{{4, 3.7}, {8, 7.5}} {
		theirs := split(size.replicas)
		f.add(size.replicas)
		f.awaitEven()
		table.AtLeast(fmt.Sprintf("%d replicas, in stock leaders of %.0f reconciles a second", size.replicas, one), "", capacity(f.running, objects)/one, theirs/one, size.target)
		f.close()
		f = newFleet(b, cluster, shards, work...)
	}
	table.Print()
}

// BenchmarkShardMoves has one object in each shard, which is reconciled every 10 ms. A gap is the time between two
// reconciles of an object. The peer is a stock leader with a standby and LeaderElectionReleaseOnCancel.
//
// A joiner lists once before it asks for shards, and again when it has them. The API server answers a consistent list
// of a quiet kind only every 100 ms, which is most of the gap at a join.
func BenchmarkShardMoves(b *testing.B) {
	const every = 10 * time.Millisecond
	cluster := newCluster(b)
	table := report.New("Shards: 4 replicas and 16 shards, each with an object that is reconciled every 10 ms", "one stock leader")

	theirs := newTracingFleet(b, cluster, 0, every)
	theirs.add(2)
	time.Sleep(5 * time.Second)
	theirs.end(syscall.SIGTERM)
	time.Sleep(5 * time.Second) // a new replica would take the free lock before the standby's next poll
	theirs.add(1)
	time.Sleep(5 * time.Second)
	theirs.end(syscall.SIGKILL)
	time.Sleep(leaseDuration + 10*time.Second)
	stockGaps, _ := theirs.gaps(time.Time{})
	theirs.close()

	f := newTracingFleet(b, cluster, 16, every)
	f.add(4)
	f.awaitEven()
	var moves, others, quiet []float64
	for range 8 {
		f.add(1)
		time.Sleep(time.Second)
		began := time.Now()
		time.Sleep(time.Second)
		_, undisturbed := f.gaps(began)
		began = time.Now()
		f.end(syscall.SIGTERM)
		time.Sleep(time.Until(began.Add(time.Second)))
		moved, stayed := f.gaps(began)
		moves, others, quiet = append(moves, moved...), append(others, stayed...), append(quiet, undisturbed...)
	}
	table.Limit("SIGTERM: gap in a shard that moves, median", "ms", report.Quantile(moves, 0.5), stockGaps[0], 50)
	table.Info("SIGTERM: gap in a shard that moves, worst", "ms", report.Quantile(moves, 1), stockGaps[0])
	table.Info("SIGTERM: longest gap in each other shard, median", "ms", report.Quantile(others, 0.5), stockGaps[0])
	table.Info("the same in a second with no move", "ms", report.Quantile(quiet, 0.5), 0)

	began := time.Now()
	f.add(1)
	f.awaitEven()
	moves, _ = f.gaps(began)
	table.Alone("a replica joins: gap in a shard that moves, median", "ms", report.Quantile(moves, 0.5), 50)

	began = time.Now()
	f.end(syscall.SIGKILL)
	f.awaitEven()
	moves, others = f.gaps(began)
	table.Limit(fmt.Sprintf("SIGKILL: gap in its %d shards, worst", len(moves)), "ms", report.Quantile(moves, 1), stockGaps[1], report.Millis(leaseDuration+time.Second))
	table.Info(fmt.Sprintf("SIGKILL: gap in the other %d, worst", len(others)), "ms", report.Quantile(others, 1), stockGaps[1])
	table.Print()
}

// BenchmarkShardRolloutAndIdle mostly waits, so its elections run side by side.
// It counts the moves of each shard in a rolling update, and an idle replica's requests for Leases. Tenure's are
// writes, where a stock standby only reads. For larger fleets, run `go test ./internal/election -run IdleTraffic -v`.
func BenchmarkShardRolloutAndIdle(b *testing.B) {
	const replicas, shards = 4, 64
	cluster := newCluster(b)
	var wg sync.WaitGroup
	// A Deployment ends an old pod when the new one has passed a readiness probe, by default within 10 s.
	overlaps, moved := []time.Duration{5 * time.Second, 30 * time.Second}, make([]float64, 2)
	for i, overlap := range overlaps {
		wg.Go(func() {
			f := newTracingFleet(b, cluster, shards, 0)
			f.add(replicas)
			f.awaitEven()
			began := time.Now()
			for range replicas {
				f.add(1)
				time.Sleep(overlap)
				f.end(syscall.SIGTERM)
			}
			f.awaitEven()
			moves, _ := f.gaps(began)
			moved[i] = float64(len(moves)) / shards
		})
	}
	counts, requests := []int{0, 16, shard.MaxCount}, make([]float64, 3)
	for i, count := range counts {
		wg.Go(func() {
			f := newFleet(b, cluster, count)
			proxy := must(cluster.NewProxy(f.cfg))
			f.cfg, f.args = proxy.Config(), []string{"--trace", "--namespaces", f.namespace}
			f.add(replicas)
			if count > 0 {
				f.awaitEven()
			}
			time.Sleep(5 * time.Second)
			leases := tenuretest.Match{Path: "/leases"}
			before := proxy.Count(leases)
			time.Sleep(90 * time.Second)
			requests[i] = float64(proxy.Count(leases)-before) / replicas / 1.5
		})
	}
	wg.Wait()

	table := report.New("Shards: a rolling update of 4 replicas, and 4 idle ones", builtIn)
	table.Alone("moves of each of 64 shards, if old and new pods overlap by 5 s", "", moved[0], 1.2)
	table.Info("if they overlap by 30 s", "", moved[1], 0)
	table.Ratio("requests for Leases by a replica in a minute, with 16 shards", "", requests[1], requests[0], 1)
	table.Ratio("with 1,024 shards", "", requests[2], requests[0], 1)
	table.Print()
}
