package peering_test

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/tenure-operator/tenure/internal/shard"
	"github.com/tenure-operator/tenure/pkg/tenuretest"
	"github.com/tenure-operator/tenure/test/bench/report"
)

// visit is the start of a reconcile.
type visit struct {
	at time.Time
	by *replica
}

// visits returns those of each object, in order, in a fleet whose traces are qualified.
func (f *fleet) visits() map[types.NamespacedName][]visit {
	all := map[types.NamespacedName][]visit{}
	for _, r := range f.all {
		r.mu.Lock()
		for what, times := range r.said {
			if namespace, name, isKey := strings.Cut(what, "/"); isKey {
				key := types.NamespacedName{Namespace: namespace, Name: name}
				for _, at := range times {
					all[key] = append(all[key], visit{at, r})
				}
			}
		}
		r.mu.Unlock()
	}
	for _, visits := range all {
		slices.SortFunc(visits, func(a, b visit) int { return a.at.Compare(b.at) })
	}
	return all
}

// scaleOut is what the objects saw when a fleet grew.
type scaleOut struct {
	// before is the reconciles a second of the first replica, and lowest those of the fleet's worst two seconds.
	before, lowest float64
	// turn is the longest wait of an object before, and longestWait that afterwards, in seconds.
	turn, longestWait float64
	// mostMoves is of any one shard, and mostLists of any one joiner.
	mostMoves, mostLists, settledAfter float64
}

func measureScaleOut(b *testing.B, cluster *tenuretest.Cluster, listTakes time.Duration) (result scaleOut) {
	const shards = 64
	f := newFleet(b, cluster, shards, "--trace", "--qualified", "--wait=4ms", "--requeue=1ms")
	defer f.close()
	f.add(1)
	time.Sleep(30 * time.Second)

	began := time.Now()
	proxy := must(cluster.NewProxy(cluster.Config()))
	defer proxy.Close()
	proxy.Delay(tenuretest.Match{Verbs: []string{"list"}, Path: "/widgets"}, listTakes)
	f.cfg = proxy.Config()
	f.add(3)
	joined := time.Now()
	f.awaitEven()
	time.Sleep(listTakes + 10*time.Second)
	ended := time.Now()
	for _, joiner := range f.running[1:] {
		result.mostLists = max(result.mostLists, float64(len(joiner.times("list", time.Time{}))))
	}

	const window = 2 * time.Second
	counts, before, moves := make([]float64, ended.Sub(began)/window), 0.0, make([]float64, shards)
	for key, visits := range f.visits() {
		moved := 0.0
		for i, v := range visits {
			if n := int(v.at.Sub(began) / window); v.at.After(began) && n < len(counts) {
				counts[n]++
			} else if v.at.Before(began) && began.Sub(v.at) < 5*window {
				before++
			}
			if i == 0 {
				continue
			}
			if wait := v.at.Sub(visits[i-1].at).Seconds(); v.at.Before(began) {
				result.turn = max(result.turn, wait)
			} else {
				result.longestWait = max(result.longestWait, wait)
			}
			if v.by != visits[i-1].by {
				moved++
				result.settledAfter = max(result.settledAfter, v.at.Sub(joined).Seconds())
			}
		}
		result.longestWait = max(result.longestWait, ended.Sub(visits[len(visits)-1].at).Seconds())
		number := shard.Layout{Count: shards, By: shard.ByObject}.Of(key)
		moves[number] = max(moves[number], moved)
	}
	result.before, result.lowest, result.mostMoves = before/5/window.Seconds(), slices.Min(counts)/window.Seconds(), slices.Max(moves)
	return result
}

// BenchmarkScaleOut adds three replicas to a busy one, with prompt and with late lists, and compares with the time before.
func BenchmarkScaleOut(b *testing.B) {
	cluster := newCluster(b)
	populate(b, cluster, 10_000)
	table := report.New("Shards: from 1 to 4 replicas, with 10,000 objects and 4 saturated workers each", "one replica")
	for _, listTakes := range []time.Duration{0, 20 * time.Second} {
		r, when := measureScaleOut(b, cluster, listTakes), fmt.Sprintf("lists %s late: ", listTakes)
		table.AtLeast(when+"reconciles a second, in the worst 2 s", "", r.lowest, r.before, math.Floor(r.before))
		if listTakes == 0 {
			table.Limit(when+"longest wait of an object", "s", r.longestWait, r.turn, r.turn+3)
		} else {
			table.Info(when+"longest wait of an object", "s", r.longestWait, r.turn)
		}
		table.Alone(when+"moves of a shard, at most", "", r.mostMoves, 1)
		table.Alone(when+"lists by a joiner, at most", "", r.mostLists, 4)
		table.Info(when+"until the last object has moved", "s", r.settledAfter, 0)
	}
	table.Print()
}
