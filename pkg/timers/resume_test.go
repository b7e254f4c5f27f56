package timers_test

import (
	"context"
	"fmt"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	"golang.org/x/time/rate"
	toolscache "k8s.io/client-go/tools/cache"
	clocktesting "k8s.io/utils/clock/testing"

	"github.com/tenure-operator/tenure/internal/controls"
	"github.com/tenure-operator/tenure/internal/seam"
	"github.com/tenure-operator/tenure/internal/testing/testkit"
	"github.com/tenure-operator/tenure/pkg/timers"
	"github.com/tenure-operator/tenure/pkg/timers/internal/feed"
)

func TestAFakeClockThatIsBehindTheServerStillBringsSlots(t *testing.T) {
	simulate(t, func(w *world) {
		w.create("a", stamped)
		clock := clocktesting.NewFakeClock(w.began.AddDate(-1, 0, 0))
		timer := w.timer(options{Schedule: atOne.Schedule, Clock: clock}, nil)
		w.Expect(timer.Task(key("a"))).To(HaveField("NextRun", BeTemporally("==", clock.Now().Add(hour))))
	})
}

func TestATimerThatServedNothingInventsNoSlot(t *testing.T) {
	selecting := options{Schedule: atOne.Schedule, When: func(obj *widget) bool { return obj.Labels["timer"] != "off" }}
	for name, c := range map[string]struct {
		before, after options
		inGap         func(*widget)
	}{
		"the object begins to match":   {selecting, selecting, label("on")},
		"the program drops its filter": {selecting, atOne, nil},
		"an interval becomes a cron":   {options{Schedule: timers.Every(day)}, atOne, nil},
	} {
		t.Run(name, func(t *testing.T) {
			remember(t, func(w *remembering) {
				w.run(c.before, nil)
				w.until(hour / 2)
				w.create("a", stamped, label("off"))
				w.until(12 * hour)
				w.stop()
				before := w.calls.count()
				w.sleep(time.Minute)
				if c.inGap != nil {
					w.editAsUser("a", c.inGap)
				}
				w.run(c.after, nil)
				w.until(day)
				w.Expect(w.slots("a")[before:]).To(BeEmpty())
			})
		})
	}
}

func TestAnotherSpreadRepeatsNoSlotAfterASecondRestart(t *testing.T) {
	const objects = 100
	for kind, s := range map[string]timers.Schedule{"an interval": timers.Every(day), "cron": must(timers.Cron("@daily", nil))} {
		t.Run(kind, func(t *testing.T) {
			remember(t, func(w *remembering) {
				w.until(day - second)
				for i := range objects {
					w.create(fmt.Sprint(i), stamped)
				}
				w.run(options{Schedule: s, Spread: hour}, nil)
				w.until(day + hour)
				w.Expect(w.calls.count()).To(Equal(objects))
				for range 2 {
					w.stop()
					w.run(options{Schedule: s, Spread: 6 * hour}, nil)
					w.sleep(time.Minute)
				}
				w.until(2*day - hour)
				w.Expect(w.calls.count()).To(Equal(objects))
			})
		})
	}
}

func TestARestartDoesNotShortenASpreadFixedDelay(t *testing.T) {
	remember(t, func(w *remembering) {
		// The first slot is after the start. For some names of the timer it is on the hour.
		w.began = w.began.Add(hour)
		w.until(-time.Millisecond)
		w.create("a", stamped)
		opts := options{Schedule: timers.FixedDelay(hour), Spread: second}
		w.run(opts, taking(50*time.Minute))
		w.until(55 * time.Minute)
		w.stop()
		w.run(opts, nil)
		w.until(2 * hour)
		w.Expect(w.times("a")).To(HaveExactElements(BeNumerically("<", second), BeNumerically("~", 110*time.Minute, second)))
	})
}

func TestWhatAWindowLeavesOverGoesFirstAfterARestart(t *testing.T) {
	remember(t, func(w *remembering) {
		for i := range 24 {
			w.create(fmt.Sprint(i), stamped)
		}
		opts := options{
			Schedule: must(timers.Cron("@hourly", nil)), Workers: 1,
			Windows: []timers.Window{{Start: "30 * * * *", Length: 8*time.Minute - second}},
		}
		w.sleep(15 * time.Minute)
		for range 10 {
			w.run(opts, taking(time.Minute))
			w.sleep(hour)
			w.stop()
		}
		var runs []int
		for i := range 24 {
			runs = append(runs, len(w.times(fmt.Sprint(i))))
		}
		w.Expect(runs).To(HaveEach(3))
	})
}

func TestAnObjectThatReturnsToTheCacheRepeatsNoSlot(t *testing.T) {
	remember(t, func(w *remembering) {
		w.create("a", stamped)
		w.run(atOne, nil)
		w.stop()
		w.until(2 * hour)
		w.run(atOne, nil)
		obj := w.store.objects["a"].DeepCopy()
		w.remove("a")
		w.sleep(time.Minute)
		w.put(obj)
		w.Expect(w.slots("a")).To(Equal(hours(1)))
	})
}

// A namespace that is slow to sync brings its objects after the informer has synced.
func TestAnObjectThatReachesTheCacheLateKeepsItsSlot(t *testing.T) {
	for name, wait := range map[string]func(*remembering){
		"a quarter of an hour late": func(w *remembering) { w.sleep(15 * time.Minute) },
		"after another has left": func(w *remembering) {
			w.create("b", stamped)
			w.notify(func(h toolscache.ResourceEventHandler) { h.(feed.Handler).OnNamespaceLeft("ns", seam.Deselected) })
		},
	} {
		t.Run(name, func(t *testing.T) {
			remember(t, func(w *remembering) {
				w.create("a", stamped)
				w.run(atOne, nil)
				w.until(hour / 2)
				w.stop()
				late := w.store.objects["a"].DeepCopy()
				w.remove("a")
				w.until(2 * hour)
				w.run(atOne, nil)
				wait(w)
				w.put(late)
				w.until(day)
				w.Expect(w.slots("a")).To(Equal(hours(1)))
			})
		})
	}
}

func TestARunThatTheLossOfItsInformerCancelsIsMadeAgain(t *testing.T) {
	remember(t, func(w *remembering) {
		w.create("a", stamped)
		w.run(atOne, func(ctx context.Context, obj *widget) error {
			if w.calls.count() == 1 {
				return w.block(ctx, obj)
			}
			return nil
		})
		w.until(hour + time.Minute)
		w.notify(func(h toolscache.ResourceEventHandler) { h.(feed.Handler).OnInformerStopped(errBroken) })
		w.notify(func(h toolscache.ResourceEventHandler) { h.OnAdd(w.store.objects["a"], true) })
		w.until(day)
		w.Expect(w.causes.all()).To(ConsistOf(timers.ErrLeftCache))
		w.Expect(w.slots("a")).To(Equal(hours(1, 1)))
	})
}

func TestASetNextRunOutlastsARestartBesideTheObjectsOwn(t *testing.T) {
	remember(t, func(w *remembering) {
		w.create("a", stamped)
		opts := options{NextRun: func(*widget) time.Time { return w.began.Add(hour) }}
		w.run(opts, func(ctx context.Context, _ *widget) error { return timers.SetNextRun(ctx, w.began.Add(5*hour)) })
		w.until(2 * hour)
		w.stop()
		w.run(opts, nil)
		w.until(day)
		w.Expect(w.times("a")).To(Equal(hours(1, 5)))
	})
}

func TestMaxLatenessDoesNotSkipANextRunThatAStopCancelled(t *testing.T) {
	remember(t, func(w *remembering) {
		w.create("a", stamped)
		opts := options{NextRun: func(*widget) time.Time { return w.began.Add(hour) }, MaxLateness: time.Minute}
		w.run(opts, w.block)
		w.until(hour + 5*time.Minute)
		w.stop()
		w.run(opts, nil)
		w.until(day)
		w.Expect(w.times("a")).To(HaveLen(2))
	})
}

func TestARetryWaitsForTheInitialDelayOfANewTerm(t *testing.T) {
	remember(t, func(w *remembering) {
		w.create("a", stamped)
		opts := options{Schedule: atOne.Schedule, InitialDelay: 30 * time.Minute, Retry: timers.Retry{Delay: time.Minute}}
		w.run(opts, always(errBroken))
		w.until(hour + second)
		w.stop()
		w.until(2 * hour)
		w.run(opts, nil)
		w.until(day)
		w.Expect(w.times("a")).To(Equal(hours(1, 2.5)))
	})
}

func TestACheckpointThatIsLaterThanLastRunCountsForAnAtEverySchedule(t *testing.T) {
	remember(t, func(w *remembering) {
		w.create("a", stamped, lastRan(w.began))
		opts := options{Schedule: must(timers.Cron("@every 24h", nil)), LastRun: lastRun, Retry: timers.Retry{Limit: -1}}
		w.run(opts, always(errBroken))
		w.until(day + hour)
		w.stop()
		w.run(opts, nil)
		w.sleep(hour)
		w.Expect(w.slots("a")).To(Equal(hours(24)))
	})
}

func TestManyRetriesMakeNoHealthyObjectRepeatItsSlot(t *testing.T) {
	testkit.LongSimulation(t)
	remember(t, func(w *remembering) {
		for i := range 1500 {
			w.create(fmt.Sprint(i), stamped, value("broken"))
		}
		for i := range 100 {
			w.create(fmt.Sprint("healthy", i), stamped)
		}
		opts := options{Schedule: atOne.Schedule, Spread: 10 * time.Minute, Retry: timers.Retry{Delay: day / 2}, DisableEvents: true}
		var healthy journal[string]
		for range 2 {
			w.run(opts, func(_ context.Context, obj *widget) error {
				if obj.Spec.Value == "broken" {
					return errBroken
				}
				healthy.add(obj.Name)
				return nil
			})
			w.sleep(2 * hour)
			w.stop()
		}
		w.Expect(healthy.count()).To(Equal(100))
	})
}

func TestARequestWhoseResultWasNotStoredGetsOneAfterARestart(t *testing.T) {
	eachEnd(t, func(w *remembering, end func()) {
		keeper := w.keepRecords()
		keeper.limiter = rate.NewLimiter(0, 1) // the server takes one record
		opts := options{Schedule: atOne.Schedule, Controls: true}
		w.create("a", stamped, requested("1"))
		w.run(opts, taking(time.Minute))
		w.sleep(second)
		w.edit("a", keeper.shown())
		w.sleep(2 * time.Minute)
		end()
		w.Expect(keeper.results()).To(HaveExactElements("1 Accepted"))
		keeper.limiter = nil
		w.run(opts, nil)
		w.sleep(time.Minute)
		w.Expect(keeper.results()).To(ContainElement("1 " + string(controls.Succeeded)))
	})
}

func TestTheLastEightRequestsStayAnsweredAfterARestart(t *testing.T) {
	remember(t, func(w *remembering) {
		keeper := w.keepRecords()
		opts := options{Schedule: atOne.Schedule, Controls: true}
		w.create("a", stamped, paused("true"))
		ask := func(request int) {
			w.edit("a", requested(fmt.Sprint(request)))
			w.sleep(second)
		}
		w.run(opts, nil)
		for last := range 30 {
			ask(last)
			w.edit("a", keeper.shown())
			for earlier := max(last-7, 0); earlier <= last; earlier++ {
				ask(earlier)
			}
			w.Expect(w.requests()).To(HaveLen(last + 1))
			w.stop()
			w.run(opts, nil)
		}
	})
}
