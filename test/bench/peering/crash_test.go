package peering_test

import (
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/tenure-operator/tenure/test/bench/report"
)

// restarts kills the replica that works on the first Widget, and starts another at once, as a kubelet would. It
// returns the longest that any Widget then waited in each round, in milliseconds.
func (f *fleet) restarts(replicas, rounds int) (gaps []float64) {
	defer f.close()
	f.add(replicas)
	for range rounds {
		if f.shards > 0 {
			f.awaitEven()
		}
		time.Sleep(5*time.Second + rand.N(2*time.Second))
		recently := time.Now().Add(-time.Second)
		victim := slices.IndexFunc(f.running, func(r *replica) bool { return len(r.times(f.widgets[0], recently)) > 0 })
		killed := time.Now()
		f.running[victim].kill()
		dead := time.Now()
		f.running = slices.Delete(f.running, victim, victim+1)
		f.add(1)
		for _, name := range f.widgets {
			for !slices.ContainsFunc(f.running, func(r *replica) bool { return len(r.times(name, dead)) > 0 }) && time.Since(dead) < time.Minute {
				time.Sleep(10 * time.Millisecond)
			}
		}
		moves, _ := f.gaps(killed)
		gaps = append(gaps, slices.Max(moves))
	}
	return gaps
}

// BenchmarkRestartInPlace mostly waits, so its elections run side by side.
func BenchmarkRestartInPlace(b *testing.B) {
	const rounds, every = 5, 10 * time.Millisecond
	cluster := newCluster(b)
	var wg sync.WaitGroup
	var theirs [2][]float64
	for i := range theirs {
		wg.Go(func() { theirs[i] = newTracingFleet(b, cluster, 0, every).restarts(i+1, rounds) })
	}
	rows := []struct {
		name             string
		replicas, shards int
	}{{"one replica", 1, 0}, {"with a standby", 2, 0}, {"one replica with 16 shards", 1, 16}, {"3 replicas with 16 shards", 3, 16}}
	ours := make([][]float64, len(rows))
	for i, row := range rows {
		wg.Go(func() {
			f := newTracingFleet(b, cluster, row.shards, every)
			f.args = append(f.args, "--kind", tenure)
			ours[i] = f.restarts(row.replicas, rounds)
		})
	}
	wg.Wait()

	table := report.New("Peering: the gap in work after SIGKILL and an immediate restart, 5 rounds", builtIn)
	for i, row := range rows {
		stocks := theirs[min(row.replicas, 2)-1]
		table.Ratio(row.name+", median", "ms", report.Quantile(ours[i], 0.5), report.Quantile(stocks, 0.5), 1.0/7)
		table.Info(row.name+", worst", "ms", slices.Max(ours[i]), slices.Max(stocks))
	}
	table.Print()
}
