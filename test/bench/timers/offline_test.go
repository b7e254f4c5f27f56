package timers

import (
	"context"
	"fmt"
	"math"
	"runtime"
	"sync"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	apiruntime "k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
	toolscache "k8s.io/client-go/tools/cache"
	"k8s.io/client-go/tools/events"
	"sigs.k8s.io/controller-runtime/pkg/controller/priorityqueue"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/tenure-operator/tenure/internal/testing/offline"
	"github.com/tenure-operator/tenure/internal/testing/testapi"
	"github.com/tenure-operator/tenure/internal/testing/testkit"
	"github.com/tenure-operator/tenure/pkg/timers"
	"github.com/tenure-operator/tenure/test/bench/report"
)

// BenchmarkMillionTasks ticks each of a million objects every ten seconds.
// The informer is in memory. The peer is controller-runtime's priority queue with its best number of workers, which
// neither looks up nor copies an object. Each side is measured over whole cycles of the garbage collector.
func BenchmarkMillionTasks(b *testing.B) {
	const (
		objects = 1_000_000
		period  = 10 * time.Second
		window  = 15 * time.Second
	)
	informer, stopInformer := newInformer(b, objects)
	defer stopInformer()
	seen := &ticks{}
	idle := float64(runtime.NumGoroutine())

	peerDue := make([]time.Time, objects)
	before := report.Memory()

	stop := startTimer(b, informer, seen.tick, options{Schedule: timers.Every(period), Spread: period})
	ours := seen.measure(window)
	ourBytes := (seen.memory() - before) / objects
	stop()

	// The peer gets its best result over the worker counts, measure by measure.
	peer, peerBytes := result{}, math.Inf(1)
	for i, workers := range []int{1, 4, 16} {
		before = report.Memory()
		stop = startQueue(informer, workers, peerDue, period, seen.record)
		got := seen.measure(window)
		peerBytes = min(peerBytes, (seen.memory()-before)/objects)
		stop()
		b.Logf("the peer with %d workers: %+v", workers, got)
		if i == 0 {
			peer = got
		}
		peer = peer.orBetter(got)
	}

	table := report.New("Timers: 1,000,000 tasks at 100,000 ticks a second, no API server", "priority queue")
	table.Ratio("CPU per tick", "µs", ours.cpuMicros, peer.cpuMicros, 1.0/4)
	table.Info("CPU per tick, until the first collection", "µs", ours.coldMicros, peer.coldMicros)
	table.Ratio("p99 lateness", "ms", ours.p99Millis, peer.p99Millis, 1.0/10)
	table.Limit("memory per task", "B", ourBytes, peerBytes, 256)
	table.Limit("goroutines added, at most", "", ours.goroutines-idle, peer.goroutines-idle, 32)
	table.Info("ticks a second", "", ours.perSecond, peer.perSecond)
	table.Info("collections in the window", "", ours.collections, peer.collections)
	table.Print()
}

// BenchmarkScaling compares the timer with itself, at ten times the objects and the same interval.
func BenchmarkScaling(b *testing.B) {
	run := func(objects int) result {
		informer, stopInformer := newInformer(b, objects)
		defer stopInformer()
		seen := &ticks{}
		defer startTimer(b, informer, seen.tick, options{Schedule: timers.Every(time.Second)})()
		return seen.measure(3 * time.Second)
	}
	small, large := run(10_000), run(100_000)

	table := report.New("Timers: 100,000 objects against 10,000, a no-op each second", "at 10,000")
	table.Ratio("CPU per tick", "µs", large.cpuMicros, small.cpuMicros, 1.5)
	table.Info("goroutines, at most", "", large.goroutines, small.goroutines)
	table.Print()
}

// BenchmarkDrift gives each of 1,000 ticks work that takes a fifth of the interval.
func BenchmarkDrift(b *testing.B) {
	const count, period = 1000, 5 * time.Millisecond
	// drift is the median lateness of the last ticks less that of the first, against the ideal grid.
	drift := func(start func(*testing.B, toolscache.SharedIndexInformer, func()) func()) float64 {
		informer, stopInformer := newInformer(b, 1)
		defer stopInformer()
		starts := make(chan time.Time, count)
		defer start(b, informer, func() {
			select {
			case starts <- time.Now():
			default:
			}
			time.Sleep(period / 5)
		})()
		waitUntil(b, "all ticks have run", func() bool { return len(starts) == count })
		first, late := <-starts, []time.Duration{0}
		for i := 1; i < count; i++ {
			late = append(late, (<-starts).Sub(first)-time.Duration(i)*period)
		}
		return report.Millis(report.Quantile(late[count-21:], 0.5) - report.Quantile(late[:21], 0.5))
	}

	ours := drift(func(b *testing.B, informer toolscache.SharedIndexInformer, work func()) func() {
		return startTimer(b, informer, func(context.Context, *testapi.Widget) error { work(); return nil }, options{Schedule: timers.Every(period)})
	})
	peer := drift(func(_ *testing.B, informer toolscache.SharedIndexInformer, work func()) func() {
		return startQueue(informer, 1, make([]time.Time, 1), period, func(time.Duration) { work() })
	})

	table := report.New("Timers: 1,000 ticks of 1 ms work every 5 ms", "priority queue")
	table.Limit("drift", "ms", max(ours, -ours), peer, 1) // the runtime's timers are good to a millisecond
	table.Print()
}

// BenchmarkIdle counts wake-ups while nothing is due. A timer wakes only by starting a goroutine.
func BenchmarkIdle(b *testing.B) {
	informer, stopInformer := newInformer(b, 10_000)
	defer stopInformer()
	watch := func() (started, cpuMillis float64) {
		runtime.GC()
		time.Sleep(200 * time.Millisecond)
		const created = "/sched/goroutines-created:goroutines"
		before, cpu := counter(created), report.CPU()
		time.Sleep(2 * time.Second)
		return float64(counter(created) - before), report.Millis(report.CPU() - cpu)
	}

	bareWakes, bareCPU := watch()
	seen := &ticks{}
	defer startTimer(b, informer, seen.tick, options{Schedule: timers.Every(time.Hour)})()
	waitUntil(b, "every object has ticked", func() bool { return seen.count.Load() == 10_000 })
	wakes, cpu := watch()

	table := report.New("Timers: 10,000 hourly tasks, for two seconds between slots", "no timer")
	table.Limit("wake-ups", "", wakes, bareWakes, 0)
	table.Info("CPU", "ms", cpu, bareCPU)
	table.Print()
}

// newInformer returns client-go's informer, synced with objects that come from memory.
func newInformer(b *testing.B, objects int) (_ toolscache.SharedIndexInformer, stop func()) {
	informer := toolscache.NewSharedIndexInformer(inMemory(objects), &testapi.Widget{}, 0, nil)

	ctx, cancel := context.WithCancel(b.Context())
	var running sync.WaitGroup
	running.Go(func() { informer.RunWithContext(ctx) })
	waitUntil(b, "the informer has synced", informer.HasSynced)
	return informer, func() { cancel(); running.Wait() }
}

func inMemory(objects int) toolscache.ListerWatcher {
	return listOnly{&toolscache.ListWatch{
		ListWithContextFunc: func(context.Context, metav1.ListOptions) (apiruntime.Object, error) {
			list := &testapi.WidgetList{Items: make([]testapi.Widget, objects)}
			for i := range list.Items {
				list.Items[i].ObjectMeta = metav1.ObjectMeta{
					Namespace: "default", Name: nameOf(i), UID: types.UID(fmt.Sprintf("%036d", i)), ResourceVersion: "1", Generation: 1,
				}
			}
			return list, nil
		},
		WatchFuncWithContext: func(context.Context, metav1.ListOptions) (watch.Interface, error) { return watch.NewFake(), nil },
	}}
}

type listOnly struct{ *toolscache.ListWatch }

func (listOnly) IsWatchListSemanticsUnSupported() bool { return true }

func startTimer(b *testing.B, informer toolscache.SharedIndexInformer, fn timers.Func[*testapi.Widget], opts options) (stop func()) {
	opts.Name = "bench"
	timer := must(timers.New(&offline.Manager{Manager: offline.Recording(&events.FakeRecorder{}), Scheme: scheme, Cache: &offline.Cache{Informer: informer}}, &testapi.Widget{}, fn, opts))
	stop = start(b, timer)
	waitUntil(b, "the timer is active", func() bool { return timer.Status().State == timers.StateActive })
	return stop
}

// startQueue drives controller-runtime's queue as a controller does, with the objects
// spread evenly over the period. Unlike the timer, it neither looks up nor copies an object.
func startQueue(informer toolscache.SharedIndexInformer, workers int, due []time.Time, period time.Duration, tick func(late time.Duration)) (stop func()) {
	queue := testkit.NewStoppableQueue("bench")
	var running sync.WaitGroup
	work := func() {
		for {
			req, shutDown := queue.Get()
			if shutDown {
				return
			}
			i := indexOf(req.Name)
			tick(time.Since(due[i]))
			due[i] = time.Now().Add(period)
			queue.AddWithOpts(priorityqueue.AddOpts{After: period}, req)
			queue.Done(req)
		}
	}
	for range workers {
		running.Go(work)
	}

	epoch := time.Now()
	for _, obj := range informer.GetStore().List() {
		widget := obj.(*testapi.Widget)
		i := indexOf(widget.Name)
		wait := period - (time.Since(epoch)+period*time.Duration(i)/time.Duration(len(due)))%period
		due[i] = time.Now().Add(wait)
		queue.AddWithOpts(priorityqueue.AddOpts{After: wait}, reconcile.Request{NamespacedName: types.NamespacedName{Namespace: widget.Namespace, Name: widget.Name}})
	}
	return func() { queue.ShutDown(); running.Wait() }
}
