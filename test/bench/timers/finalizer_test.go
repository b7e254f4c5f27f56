package timers

import (
	"context"
	"sync/atomic"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/tenure-operator/tenure/internal/testing/testapi"
	"github.com/tenure-operator/tenure/internal/testing/testkit"
	"github.com/tenure-operator/tenure/pkg/tenuretest"
	"github.com/tenure-operator/tenure/pkg/timers"
	"github.com/tenure-operator/tenure/test/bench/report"
)

// BenchmarkFinalizer deletes 500 objects in one request, each in the middle of a run.
func BenchmarkFinalizer(b *testing.B) {
	const objects = 500
	cluster := tenuretest.New(b, tenuretest.Options{Scheme: scheme, CRDs: testapi.CRDs()})
	admin, inDefault := cluster.Client(), client.InNamespace("default")
	for i := range objects {
		if err := admin.Create(b.Context(), &testapi.Widget{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: nameOf(i)}}); err != nil {
			b.Fatal(err)
		}
	}

	var returned [objects]atomic.Pointer[time.Time]
	mgr := must(manager.New(cluster.Config(), testkit.ManagerOptions(scheme)))
	timer := must(timers.New(mgr, &testapi.Widget{}, func(ctx context.Context, widget *testapi.Widget) error {
		<-ctx.Done()
		returned[indexOf(widget.Name)].Store(new(time.Now()))
		return nil
	}, options{Name: "bench", Schedule: timers.Every(time.Hour), Finalizer: "test.tenure.dev/bench", Workers: objects}))
	if err := mgr.Add(timer); err != nil {
		b.Fatal(err)
	}
	defer start(b, mgr)()
	waitUntil(b, "every object is in a run", func() bool { return timer.Status().Running == objects })

	ctx, cancel := context.WithTimeout(b.Context(), 2*time.Minute)
	defer cancel()
	events := must(admin.Watch(ctx, &testapi.WidgetList{}, inDefault))
	defer events.Stop()
	deleted := make(chan error, 1)
	go func() { deleted <- admin.DeleteAllOf(ctx, &testapi.Widget{}, inDefault) }()

	var delays []time.Duration
	for len(delays) < objects {
		event, open := <-events.ResultChan()
		if !open {
			b.Fatalf("the watch ended after %d deletions", len(delays))
		}
		if event.Type == watch.Deleted {
			delays = append(delays, time.Since(*returned[indexOf(event.Object.(*testapi.Widget).Name)].Load()))
		}
	}
	if err := <-deleted; err != nil {
		b.Fatal(err)
	}

	table := report.New("Timers: 500 objects with a finalizer, deleted mid-run", "no peer")
	table.Alone("from a run's return until its object is gone, worst", "ms", report.Millis(report.Quantile(delays, 1)), 1000)
	table.Print()
}
