package timers_test

import (
	"sync/atomic"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	"k8s.io/utils/clock"

	"github.com/tenure-operator/tenure/internal/testing/testkit"
	"github.com/tenure-operator/tenure/pkg/timers"
)

// steppedClock is a machine's clock whose wall time can jump, while its timers count on unaffected.
type steppedClock struct {
	clock.RealClock
	began time.Time
	// monotonic gives its times a monotonic reading, as those of the real clock have.
	monotonic bool
	offset    atomic.Int64
}

func (c *steppedClock) step(d time.Duration) { c.offset.Add(int64(d)) }

func (c *steppedClock) Now() time.Time {
	wall := time.Now().Add(time.Duration(c.offset.Load()))
	if c.monotonic {
		return testkit.WithMonotonic(wall, time.Since(c.began))
	}
	return wall
}

func onSteppedClocks(t *testing.T, test func(*world, *steppedClock)) {
	for name, monotonic := range map[string]bool{"wall time only": false, "with monotonic time": true} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(w *world) { test(w, &steppedClock{began: w.began, monotonic: monotonic}) })
		})
	}
}

func TestASlotThatTheMachineSleptThroughRunsOnceWithinAMinute(t *testing.T) {
	nightly := must(timers.Cron("0 9 * * *", nil))
	for name, opts := range map[string]options{
		"cron":                {Schedule: nightly},
		"cron from a record":  {Schedule: nightly, LastRun: lastRun},
		"the adopter's own":   {Schedule: scheduleFunc(nightly.Next)},
		"a recorded interval": {Schedule: timers.Every(day), LastRun: lastRun},
		"a spread interval":   {Schedule: timers.Every(day), Spread: hour},
	} {
		t.Run(name, func(t *testing.T) {
			onSteppedClocks(t, func(w *world, clock *steppedClock) {
				clock.step(2 * hour)
				opts := opts
				opts.Clock = clock
				w.create("a", lastRan(w.began.Add(-15*hour)))
				w.timer(opts, nil)
				for night := 1; night <= 2; night++ {
					w.sleep(10 * time.Minute)
					clock.step(day)
					if night == 2 {
						w.edit("a", value("an event as it wakes"))
					}
					w.sleep(time.Minute)
					w.Expect(w.calls.count()).To(Equal(night))
					w.Expect(w.calls.all()[night-1].Scheduled.Round(0)).To(BeTemporally("~", clock.Now().Add(-day/2), day/2))
				}
			})
		})
	}
}

func TestASlotThatIsStillAheadAfterASleepRunsOnTime(t *testing.T) {
	onSteppedClocks(t, func(w *world, clock *steppedClock) {
		w.create("a")
		w.timer(options{Schedule: must(timers.Cron("0 9 * * *", nil)), Clock: clock}, nil)
		clock.step(8 * hour)
		w.sleep(10 * hour)
		w.Expect(w.times("a")).To(Equal(hours(1)))
	})
}

func TestAClockThatIsSetBackRepeatsNoSlot(t *testing.T) {
	onSteppedClocks(t, func(w *world, clock *steppedClock) {
		w.create("a")
		timer := w.timer(options{Schedule: must(timers.Cron("0 1,5 * * *", nil)), Clock: clock}, nil)
		w.sleep(2 * hour)
		clock.step(-3 * hour)
		w.Expect(timer.RunNow(key("a"))).To(Succeed())
		w.sleep(7 * hour)
		w.Expect(w.times("a")).To(Equal(hours(1, 2, 8)))
	})
}

func TestAnIntervalKeepsItsPaceWhenOnlyTheWallClockIsSetBack(t *testing.T) {
	simulate(t, func(w *world) {
		clock := &steppedClock{began: w.began, monotonic: true}
		w.create("a")
		w.timer(options{Schedule: timers.Every(hour), Clock: clock}, nil)
		clock.step(-day)
		w.sleep(2 * hour)
		w.Expect(w.times("a")).To(Equal(hours(0, 1, 2)))
		w.Expect(w.calls.all()[2].Scheduled.Round(0)).To(BeTemporally("==", clock.Now()))
	})
}
