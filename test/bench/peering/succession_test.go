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
	"github.com/tenure-operator/tenure/pkg/peering"
	"github.com/tenure-operator/tenure/test/bench/report"
)

// BenchmarkSuccession measures the wait for a fresh cache. Another kind is written all the while,
// since a consistent list is ten times quicker on an idle server.
func BenchmarkSuccession(b *testing.B) {
	const rounds = 15
	cluster := newCluster(b)
	table := report.New("Peering: SIGTERM to the successor's first reconcile, median of 15", builtIn)
	for _, objects := range []int{10, 10_000} {
		a := newArena(b, cluster, tenure)
		a.populate(cluster.Client(), objects)
		stopWriting := a.keepWriting(cluster.Client())

		caughtUp := a.stops(rounds, time.Millisecond)
		a.lock, a.onTermEnd = "exiting", peering.TermEndExit
		exiting := a.stops(rounds, time.Millisecond)
		a.lock, a.deletes = "listing", true
		listing := a.stops(rounds, time.Millisecond)
		theirs := a.stockStops(rounds)
		stopWriting()

		table.Ratio(fmt.Sprintf("%d objects, watches caught up", objects), "ms", caughtUp.median(), theirs.median(), 0.01)
		table.Ratio("  with TermEndExit", "ms", exiting.median(), theirs.median(), 0.01)
		table.Alone("  successors that listed", "", caughtUp.listed+exiting.listed, 0)
		table.Ratio(fmt.Sprintf("%d objects, having to list", objects), "ms", listing.median(), theirs.median(), 0.5)
		table.Alone("  successors that did not list", "", rounds-listing.listed, 0)
	}
	table.Print()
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
