package timers

import (
	"cmp"
	"context"
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-logr/logr"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/tenure-operator/tenure/internal/testing/testapi"
	"github.com/tenure-operator/tenure/internal/testing/testkit"
	"github.com/tenure-operator/tenure/pkg/timers"
	"github.com/tenure-operator/tenure/test/bench/report"
)

type options = timers.Options[*testapi.Widget]

var scheme = testapi.Scheme()

func TestMain(m *testing.M) {
	log.SetLogger(logr.Discard())
	os.Exit(m.Run())
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func nameOf(i int) string { return "w" + strconv.Itoa(i) }

func indexOf(name string) int { return must(strconv.Atoi(name[1:])) }

func waitUntil(b *testing.B, what string, done func() bool) {
	b.Helper()
	for deadline := time.Now().Add(2 * time.Minute); !done(); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			b.Fatalf("timed out waiting until %s", what)
		}
	}
}

// start runs r until the returned function is called.
func start(b *testing.B, r manager.Runnable) (stop func()) {
	end := testkit.Run(r)
	return func() {
		if err := end(); err != nil {
			b.Error(err)
		}
	}
}

// ticks counts ticks and their lateness. It neither allocates nor locks, so it adds little to either side.
type ticks struct {
	count atomic.Int64
	// paused holds every tick while its channel is open.
	paused atomic.Pointer[chan struct{}]
	// buckets are one resolution wide, and the last takes all that is later.
	buckets [100_000]atomic.Int32
}

const (
	resolution = 20 * time.Microsecond
	// longestCycle bounds the wait for a collection.
	longestCycle = time.Minute
)

func (t *ticks) record(late time.Duration) {
	if resume := t.paused.Load(); resume != nil {
		<-*resume
	}
	t.count.Add(1)
	t.buckets[min(max(int(late/resolution), 0), len(t.buckets)-1)].Add(1)
}

// memory pauses the ticks to measure, because what is allocated during a collection counts as live.
func (t *ticks) memory() float64 {
	resume := make(chan struct{})
	t.paused.Store(&resume)
	defer close(resume)
	time.Sleep(100 * time.Millisecond)
	return report.Memory()
}

// useContext does what any real function does with its context: it logs, here at a level that is off,
// and hands the context to something that asks for its deadline and its cancellation.
func useContext(ctx context.Context) error {
	log.FromContext(ctx).V(1).Info("Ticking")
	if _, ok := ctx.Deadline(); !ok {
		panic("the benchmark must set a timeout")
	}
	select {
	case <-ctx.Done():
		return ctx.Err()
	default:
		return nil
	}
}

// tickWithContext is the timers' function where the peer is a whole controller.
func (t *ticks) tickWithContext(ctx context.Context, widget *testapi.Widget) error {
	return cmp.Or(t.tick(ctx, widget), useContext(ctx))
}

// tick is the timers' function where the peer is a bare queue, which has no context or logger.
func (t *ticks) tick(ctx context.Context, _ *testapi.Widget) error {
	t.record(time.Since(timers.RunFrom(ctx).Scheduled))
	return nil
}

func counter(name string) uint64 {
	sample := []metrics.Sample{{Name: name}}
	metrics.Read(sample)
	return sample[0].Value.Uint64()
}

func collections() uint64 { return counter("/gc/cycles/total:gc-cycles") }

type result struct {
	cpuMicros, perSecond, p99Millis, goroutines float64
	collections                                 float64
	// coldMicros is the CPU per tick while the heap grew to its working size.
	coldMicros float64
}

// orBetter returns the better of the two results for each measure.
func (r result) orBetter(other result) result {
	return result{
		cpuMicros: min(r.cpuMicros, other.cpuMicros), coldMicros: min(r.coldMicros, other.coldMicros),
		perSecond: max(r.perSecond, other.perSecond), p99Millis: min(r.p99Millis, other.p99Millis),
		goroutines: min(r.goroutines, other.goroutines), collections: min(r.collections, other.collections),
	}
}

// measure counts the CPU of the whole process, for at least a window in the steady state.
func (t *ticks) measure(window time.Duration) result {
	// Otherwise the scavenger would spend the window on what an earlier side left, and a later side
	// would find its pages mapped already.
	debug.FreeOSMemory()
	time.Sleep(300 * time.Millisecond) // for any backlog from that collection
	cold := t.watch(window / 3)
	steady := t.watch(window)
	steady.coldMicros = cold.cpuMicros
	return steady
}

// watch goes on after the window until a collection ends, within reason. Those of a large heap are rare and costly,
// so only whole cycles give a fair mean.
func (t *ticks) watch(window time.Duration) result {
	for i := range t.buckets {
		t.buckets[i].Store(0)
	}
	count, cpu, cycles, began := t.count.Load(), report.CPU(), collections(), time.Now()
	goroutines := 0
	for last := cycles; time.Since(began) < window+longestCycle; {
		time.Sleep(100 * time.Millisecond)
		goroutines = max(goroutines, runtime.NumGoroutine())
		if now := collections(); time.Since(began) < window {
			last = now
		} else if now > last {
			break
		}
	}
	count, cpu, window = t.count.Load()-count, report.CPU()-cpu, time.Since(began)

	bucket := 0
	for seen := int64(0); seen*100 < count*99 && bucket < len(t.buckets); bucket++ {
		seen += int64(t.buckets[bucket].Load())
	}
	return result{
		cpuMicros:   float64(cpu.Microseconds()) / float64(count),
		perSecond:   float64(count) / window.Seconds(),
		p99Millis:   report.Millis(time.Duration(bucket) * resolution),
		goroutines:  float64(goroutines),
		collections: float64(collections() - cycles),
	}
}
