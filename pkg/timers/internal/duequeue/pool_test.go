package duequeue_test

import (
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	. "github.com/onsi/gomega"
	clocktesting "k8s.io/utils/clock/testing"

	"github.com/tenure-operator/tenure/pkg/timers/internal/duequeue"
)

type job struct {
	duequeue.Item
	takes time.Duration
}

// fixture is a pool that records when its jobs start.
type fixture struct {
	*duequeue.Pool[*job]
	clock   *duequeue.Clock
	began   time.Duration
	blocked atomic.Bool

	mu     sync.Mutex
	starts []time.Duration
}

func newFixture(clock *duequeue.Clock, workers int) *fixture {
	f := &fixture{clock: clock, began: clock.Now().Elapsed}
	f.Pool = duequeue.NewPool(duequeue.Options[*job]{
		Clock: clock, Workers: workers,
		MayStart: func() bool { return !f.blocked.Load() },
		Run: func(j *job, now duequeue.Instant) duequeue.Instant {
			f.mu.Lock()
			f.starts = append(f.starts, now.Elapsed-f.began)
			f.mu.Unlock()
			time.Sleep(j.takes)
			return clock.Now()
		},
	})
	return f
}

func (f *fixture) put(j *job, at time.Duration) *job {
	f.Put(j, f.began+at, f.clock.Now())
	return j
}

func (f *fixture) startsAfter(wait time.Duration) []time.Duration {
	time.Sleep(wait)
	synctest.Wait()
	f.mu.Lock()
	defer f.mu.Unlock()
	return slices.Clone(f.starts)
}

func TestJobsRunAtTheirLatestDeadlineUnlessRemoved(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g, f := NewWithT(t), newFixture(duequeue.NewClock(nil), 1)
		f.put(&job{}, 3*time.Second)
		moved, removed := f.put(&job{}, time.Hour), f.put(&job{}, time.Second)
		f.put(moved, 2*time.Second)
		f.Remove(removed, f.clock.Now())
		g.Expect(f.Deadline(moved)).To(Equal(f.began + 2*time.Second))
		g.Expect(f.Deadline(removed)).To(BeZero())
		g.Expect(f.startsAfter(2 * time.Hour)).To(HaveExactElements(2*time.Second, 3*time.Second))
	})
}

func TestWorkersBoundTheJobsUnderWay(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(duequeue.NewClock(nil), 2)
		for range 5 {
			f.put(&job{takes: time.Second}, time.Second)
		}
		NewWithT(t).Expect(f.startsAfter(time.Minute)).To(HaveExactElements(time.Second, time.Second, 2*time.Second, 2*time.Second, 3*time.Second))
	})
}

func TestASlowJobAmongQuickOnesDelaysTheRestByAMillisecond(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(duequeue.NewClock(nil), 2)
		for i := range 100 {
			f.put(&job{}, time.Duration(i+1)*time.Millisecond)
		}
		f.put(&job{takes: time.Minute}, time.Second)
		f.put(&job{}, time.Second)
		NewWithT(t).Expect(f.startsAfter(time.Hour)[100:]).To(HaveExactElements(time.Second, time.Second+time.Millisecond))
	})
}

func TestNoJobStartsWhileThePoolIsBlockedOrOnceItIsClosed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g, f := NewWithT(t), newFixture(duequeue.NewClock(nil), 1)
		f.blocked.Store(true)
		f.put(&job{}, time.Second)
		f.put(&job{}, time.Hour)
		g.Expect(f.startsAfter(time.Minute)).To(BeEmpty())
		f.blocked.Store(false)
		g.Expect(f.startsAfter(time.Second)).To(HaveLen(1))
		f.Close()
		f.put(&job{}, time.Second)
		g.Expect(f.startsAfter(2 * time.Hour)).To(HaveLen(1))
	})
}

func TestAnInjectedClockDrivesThePool(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		fake := clocktesting.NewFakeClock(time.Now())
		g, f := NewWithT(t), newFixture(duequeue.NewClock(fake), 1)
		f.put(&job{}, time.Minute)
		g.Expect(f.startsAfter(time.Hour)).To(BeEmpty())
		fake.Step(time.Minute)
		g.Expect(f.startsAfter(0)).To(HaveExactElements(time.Minute))
	})
}
