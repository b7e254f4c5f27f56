package timers

import (
	"context"
	"testing"
	"time"

	"k8s.io/client-go/tools/events"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/tenure-operator/tenure/internal/shard"
	"github.com/tenure-operator/tenure/internal/term"
	"github.com/tenure-operator/tenure/internal/testing/offline"
	"github.com/tenure-operator/tenure/internal/testing/testapi"
	"github.com/tenure-operator/tenure/pkg/timers"
	"github.com/tenure-operator/tenure/test/bench/report"
)

// BenchmarkManyShards compares the most shards with a few, for one replica that gains them one by one.
func BenchmarkManyShards(b *testing.B) {
	const objects = 100_000
	informer, stopInformer := newInformer(b, objects)
	defer stopInformer()
	run := func(count int) (gainMillis, bytes float64, ticking result) {
		before, cpu, seen := report.Memory(), report.CPU(), &ticks{}
		shards := term.NewShards(shard.Layout{Count: count, By: shard.ByObject}, term.NewSequence())
		mgr := &offline.Manager{Manager: offline.Recording(&events.FakeRecorder{}), Scheme: scheme, Cache: &offline.Cache{Informer: informer}}
		timer := must(timers.New(mgr, &testapi.Widget{}, seen.tick, options{Name: "bench", Schedule: timers.Every(2 * time.Second), Spread: 2 * time.Second}))
		defer start(b, manager.RunnableFunc(func(ctx context.Context) error { return timer.Start(term.WithOwner(ctx, shards)) }))()
		for number := range count {
			t := shards.Sequence(number).NewTerm(term.Config{})
			defer t.Close(timers.ErrPaused)
			shards.Sequence(number).Begin(t)
			shards.Announce()
			time.Sleep(time.Second / time.Duration(count))
		}
		waitUntil(b, "every object has a task", func() bool { return timer.Status().Tasks == objects })
		gainMillis = report.Millis(report.CPU() - cpu)
		ticking = seen.measure(4 * time.Second)
		return gainMillis, (seen.memory() - before) / objects, ticking
	}
	fewGain, fewBytes, few := run(8)
	manyGain, manyBytes, many := run(shard.MaxCount)

	table := report.New("Timers: 100,000 objects in 1,024 shards against 8, no API server", "in 8")
	table.Ratio("CPU to gain them all", "ms", manyGain, fewGain, 2)
	table.Ratio("CPU per tick", "µs", many.cpuMicros, few.cpuMicros, 2)
	table.Info("memory per task", "B", manyBytes, fewBytes)
	table.Info("goroutines, at most", "", many.goroutines, few.goroutines)
	table.Print()
}
