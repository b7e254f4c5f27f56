package peering_test

import (
	"context"
	"fmt"
	"strconv"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tenure-operator/tenure/internal/backoff"
	"github.com/tenure-operator/tenure/internal/testing/testapi"
	"github.com/tenure-operator/tenure/test/bench/report"
)

// BenchmarkSuccession measures the wait for a fresh cache. Each holder deletes an object, and another kind
// is written all the while, since a consistent list is ten times quicker on an idle server.
// The peer does not check its warm cache.
func BenchmarkSuccession(b *testing.B) {
	for _, size := range []struct {
		objects, rounds int
		limit           float64
	}{{10, 15, 1.0 / 50}, {10_000, 15, 1.0 / 10}, {100_000, 7, 1}} {
		b.Run(strconv.Itoa(size.objects), func(b *testing.B) {
			cluster := newCluster(b)
			a := newArena(b, cluster, tenure)
			a.populate(cluster.Client(), size.objects)
			a.deletes = true
			defer a.keepWriting(cluster.Client())()

			ours := a.stops(size.rounds, time.Second)
			// The built-in election's time is a draw from its poll period, so its median needs more rounds.
			var theirs handOvers
			if size.objects > 10_000 {
				a.kind, a.lock = stock, stock
				theirs = a.stops(size.rounds, 4*time.Second)
			} else {
				theirs = a.stockStops(3 * size.rounds)
			}

			table := report.New(fmt.Sprintf("Peering: SIGTERM to the successor's first reconcile, %d objects, %d rounds", size.objects, size.rounds), builtIn)
			table.Ratio("median", "ms", ours.median(), theirs.median(), size.limit)
			table.Info("best", "ms", report.Quantile(ours.millis, 0), report.Quantile(theirs.millis, 0))
			table.Info("worst", "ms", report.Quantile(ours.millis, 1), report.Quantile(theirs.millis, 1))
			table.Alone("in the barrier, median", "ms", report.Quantile(ours.catchingUp, 0.5), 2000)
			table.Alone("in the barrier, worst", "ms", report.Quantile(ours.catchingUp, 1), 2000)
			table.Print()
		})
	}
}

// populate adds Widgets until there are that many.
func (a *arena) populate(c client.Client, objects int) {
	var group errgroup.Group
	group.SetLimit(16)
	for i := range objects - 1 {
		group.Go(func() error {
			return c.Create(a.b.Context(), &testapi.Widget{ObjectMeta: metav1.ObjectMeta{Namespace: a.namespace, Name: strconv.Itoa(i)}})
		})
	}
	check(group.Wait())
}

// keepWriting updates a ConfigMap 20 times a second.
func (a *arena) keepWriting(c client.Client) (stop func()) {
	noise := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: a.namespace, Name: "noise"}}
	check(c.Create(a.b.Context(), noise))
	ctx, cancel := context.WithTimeout(a.b.Context(), 15*time.Minute)
	done := make(chan struct{})
	go func() {
		defer close(done)
		for i := 0; backoff.Sleep(ctx, 50*time.Millisecond); i++ {
			noise.Data = map[string]string{"count": strconv.Itoa(i)}
			check(c.Update(a.b.Context(), noise))
		}
	}()
	return func() {
		cancel()
		<-done
	}
}
