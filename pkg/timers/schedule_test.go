package timers_test

import (
	"context"
	"fmt"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
	_ "time/tzdata"

	. "github.com/onsi/gomega"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/workqueue"
	"k8s.io/utils/clock"
	clocktesting "k8s.io/utils/clock/testing"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/tenure-operator/tenure/internal/testing/testkit"
	"github.com/tenure-operator/tenure/pkg/timers"
)

func taking(d time.Duration) timers.Func[*widget] {
	return func(context.Context, *widget) error { time.Sleep(d); return nil }
}

func fromSpec(obj *widget) (timers.Schedule, error) {
	if obj.Spec.Schedule == "" {
		return nil, nil
	}
	if d, err := time.ParseDuration(obj.Spec.Schedule); err == nil {
		return timers.Every(d), nil
	}
	return timers.Cron(obj.Spec.Schedule, nil)
}

func lastRun(obj *widget) time.Time {
	if obj.Status.LastRun == nil {
		return time.Time{}
	}
	return obj.Status.LastRun.Time
}

func lastRan(at time.Time) func(*widget) {
	return func(obj *widget) { obj.Status.LastRun = &metav1.MicroTime{Time: at} }
}

type scheduleFunc func(time.Time) time.Time

func (f scheduleFunc) Next(after time.Time) time.Time { return f(after) }

func TestAFixedRateDoesNotDrift(t *testing.T) {
	simulate(t, func(w *world) {
		w.create("a")
		w.timer(options{Schedule: timers.Every(second)}, taking(second/10))
		w.sleep(1000 * second)
		w.Expect(w.calls.count()).To(Equal(1001))
		for i, c := range w.calls.all() {
			slot := w.began.Add(time.Duration(i) * second)
			w.Expect(c.at).To(Equal(time.Duration(i) * second))
			w.Expect(c.Run).To(Equal(timers.Run{ID: c.ID, Cause: timers.CauseSlot, Scheduled: slot, Next: slot.Add(second), Attempt: 1}))
		}
		w.Expect(w.runs("success")).To(Equal(1000.0))
		w.Expect(w.metric("run_duration_seconds")).To(Equal(1000.0))
		w.Expect(w.metric("lateness_seconds")).To(Equal(1001.0))
	})
}

func TestObjectsThatQueuedForTheirFirstRunDoNotQueueAgain(t *testing.T) {
	simulate(t, func(w *world) {
		w.create("a")
		w.create("b")
		w.timer(options{Schedule: timers.Every(10 * second), Workers: 1}, taking(second))
		w.sleep(25 * second)
		w.Expect(w.calls.count()).To(Equal(6))
		for _, c := range w.calls.all() {
			w.Expect(c.Scheduled).To(Equal(w.began.Add(c.at)))
		}
	})
}

func TestAFixedDelayCountsFromTheEndOfARun(t *testing.T) {
	simulate(t, func(w *world) {
		w.create("a")
		w.timer(options{Schedule: timers.FixedDelay(2 * second)}, taking(3*second))
		w.sleep(11 * second)
		w.Expect(w.times("a")).To(Equal(seconds(0, 5, 10)))
	})
}

func TestSlotsMissedDuringARunCollapseIntoOne(t *testing.T) {
	for name, s := range map[string]timers.Schedule{
		"built in":      timers.Every(second),
		"the adopter's": scheduleFunc(func(after time.Time) time.Time { return after.Truncate(second).Add(second) }),
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(w *world) {
				w.create("a", lastRan(w.began))
				w.timer(options{Schedule: s, LastRun: lastRun}, func(context.Context, *widget) error {
					if w.calls.count() == 1 {
						time.Sleep(5500 * time.Millisecond)
					}
					return nil
				})
				w.sleep(8 * second)
				w.Expect(w.times("a")).To(Equal(seconds(1, 6.5, 7, 8)))
				w.Expect(w.calls.all()[1].Scheduled).To(BeTemporally("==", w.began.Add(6*second)))
			})
		})
	}
}

func TestEditsMoveNothingUnlessTheyChangeTheSchedule(t *testing.T) {
	simulate(t, func(w *world) {
		w.create("a", schedule("10s"))
		w.timer(options{ScheduleFor: fromSpec}, nil)
		for i := range 25 {
			w.sleep(second)
			w.edit("a", value(fmt.Sprint(i)))
		}
		w.edit("a", schedule("7s")) // counts from the slot at 20
		w.sleep(5 * second)
		w.edit("a", schedule("2s")) // overdue since 29
		w.sleep(second)
		w.edit("a", schedule(""))
		w.sleep(time.Hour)
		w.Expect(w.times("a")).To(Equal(seconds(0, 10, 20, 27, 30, 31)))
		w.Expect(w.calls.all()[5].obj.Spec.Value).To(Equal("24"))
	})
}

func TestABadScheduleStopsOnlyItsObjectUntilItIsFixed(t *testing.T) {
	bad := map[string]string{
		"0s": "positive", "-1s": "positive", "every day": "5 fields", "0 0 30 2 *": "never fires",
		"stand still": "does not advance", "panic in Next": "panic: next", "panic": "panic: for",
	}
	simulate(t, func(w *world) {
		var asked atomic.Int64
		timer := w.timer(options{ScheduleFor: func(obj *widget) (timers.Schedule, error) {
			asked.Add(1)
			switch obj.Spec.Schedule {
			case "stand still":
				return scheduleFunc(func(after time.Time) time.Time { asked.Add(1); return after }), nil
			case "panic in Next":
				return scheduleFunc(func(time.Time) time.Time { panic("next") }), nil
			case "panic":
				panic("for")
			}
			return fromSpec(obj)
		}}, nil)
		w.create("good", schedule("1m"))
		for text := range bad {
			w.create(text, schedule(text))
		}
		before := asked.Load()
		w.sleep(time.Hour)

		w.Expect(asked.Load()).To(Equal(before), "it spins")
		w.Expect(w.calls.count()).To(Equal(61))
		w.Expect(w.metric("failing_tasks")).To(BeEquivalentTo(len(bad)))
		for text, want := range bad {
			w.Expect(must(timer.Task(key(text))).LastError).To(MatchError(ContainSubstring(want)))
			w.edit(text, schedule("1m"))
			w.Expect(w.times(text)).To(HaveLen(1))
			w.Expect(must(timer.Task(key(text))).LastError).NotTo(HaveOccurred())
			w.Expect(w.events.all()).To(ContainElements(text+" TaskFailing", text+" TaskRecovered"))
		}
		w.Expect(w.metric("failing_tasks")).To(BeZero())
	})
}

func TestAScheduleMayEndAndMayCallTheTimer(t *testing.T) {
	simulate(t, func(w *world) {
		var timer *timers.Timer[*widget]
		timer = w.timer(options{Schedule: scheduleFunc(func(after time.Time) time.Time {
			if timer.Status().Tasks != 1 || after.Sub(w.began) >= 2*second {
				return time.Time{}
			}
			return after.Add(second)
		})}, nil)
		w.create("a")
		w.sleep(time.Hour)
		w.Expect(w.times("a")).To(Equal(seconds(1, 2)))
		w.Expect(timer.Task(key("a"))).To(BeZero())
	})
}

func TestAnOutageOfManySlotsIsCaughtUpOnce(t *testing.T) {
	simulate(t, func(w *world) {
		w.create("old", lastRan(w.began))
		w.sleep(150*time.Hour + time.Minute)
		w.create("new")
		w.timer(options{Schedule: must(timers.Cron("@hourly", nil)), LastRun: lastRun}, nil)
		w.sleep(58 * time.Minute)

		w.Expect(w.times("new")).To(BeEmpty())
		w.Expect(w.times("old")).To(HaveLen(1))
		w.Expect(w.calls.all()[0].Scheduled).To(BeTemporally("==", w.began.Add(150*time.Hour)))
		w.Expect(w.calls.all()[0].Next).To(BeTemporally("==", w.began.Add(151*time.Hour)))
		w.sleep(time.Minute)
		w.Expect(w.calls.count()).To(Equal(3))
	})
}

func TestLastRunKeepsAnIntervalsPhaseAndMaxLatenessSkips(t *testing.T) {
	simulate(t, func(w *world) {
		w.create("recent", lastRan(w.began.Add(-20*second)))
		w.create("late", lastRan(w.began.Add(-125*second)))
		w.create("too late", lastRan(w.began.Add(-150*second)))
		w.create("ancient", lastRan(time.Date(1, 1, 2, 0, 0, 0, 0, time.UTC)))
		w.timer(options{Schedule: timers.Every(time.Minute), LastRun: lastRun, MaxLateness: 10 * second}, nil)
		w.sleep(59 * second)
		w.Expect(w.times("recent")).To(Equal(seconds(40)))
		w.Expect(w.times("late")).To(Equal(seconds(0, 55)))
		w.Expect(w.times("too late")).To(Equal(seconds(30)))
		w.Expect(w.times("ancient")).To(Equal(seconds(0)))
		w.Expect(w.runs("skipped")).To(Equal(1.0))
	})
}

func TestADailyScheduleRunsOnceADayAcrossBothClockChanges(t *testing.T) {
	testkit.LongSimulation(t)
	berlin := must(time.LoadLocation("Europe/Berlin"))
	simulate(t, func(w *world) {
		w.create("a")
		w.timer(options{Schedule: must(timers.Cron("30 2 * * *", berlin))}, nil)
		w.sleep(366 * day)
		w.Expect(w.times("a")).To(HaveLen(366))
		for i, at := range w.times("a") {
			local, want := w.began.Add(at).In(berlin), "02:30"
			if local.Format(time.DateOnly) == "2000-03-26" {
				want = "03:30"
			}
			w.Expect(local.YearDay()).To(Equal(i + 1))
			w.Expect(local.Format("15:04")).To(Equal(want))
		}
	})
}

func TestSpreadingIsEvenAndSurvivesARestart(t *testing.T) {
	for name, s := range map[string]timers.Schedule{"an interval": timers.Every(10 * second), "cron": must(timers.Cron("* * * * *", nil))} {
		t.Run(name, func(t *testing.T) {
			period := s.Next(time.Unix(0, 0)).Sub(time.Unix(0, 0))
			simulate(t, func(w *world) {
				for i := range 1000 {
					w.create(fmt.Sprint(i))
				}
				run := func() (phases map[string]time.Duration, perTenth [10]int) {
					from := w.calls.count()
					stop := w.start(w.newTimer(options{Schedule: s, Spread: period}, nil))
					w.sleep(period)
					w.Expect(stop()).To(Succeed())
					phases = map[string]time.Duration{}
					for _, c := range w.calls.all()[from:] {
						phases[c.obj.Name] = c.at % period
						perTenth[c.at%period*10/period]++
					}
					return phases, perTenth
				}

				phases, perTenth := run()
				w.Expect(phases).To(HaveLen(1000))
				w.Expect(perTenth).To(HaveEach(BeNumerically("~", 100, 60)))
				w.sleep(3217 * time.Millisecond)
				again, _ := run()
				w.Expect(again).To(Equal(phases))
			})
		})
	}
}

func TestAnInitialDelayCountsFromFirstSight(t *testing.T) {
	simulate(t, func(w *world) {
		w.timer(options{Schedule: timers.Every(10 * second), InitialDelay: 3 * second, LastRun: lastRun}, nil)
		w.sleep(second)
		w.create("new")
		w.create("overdue", lastRan(w.began.Add(-day)))
		w.sleep(14 * second)
		w.Expect(w.times("new")).To(Equal(seconds(4, 14)))
		w.Expect(w.times("overdue")).To(Equal(seconds(4, 14)))
	})
	simulate(t, func(w *world) {
		w.create("a", value("2s"))
		w.create("b", value("5s"))
		w.timer(options{Schedule: timers.Every(day), InitialDelayFor: func(obj *widget) time.Duration { return must(time.ParseDuration(obj.Spec.Value)) }}, nil)
		w.sleep(time.Minute)
		w.Expect(append(w.times("a"), w.times("b")...)).To(Equal(seconds(2, 5)))
	})
}

func TestIdlingWaitsForAQuietSpell(t *testing.T) {
	for name, c := range map[string]struct {
		schedule timers.Schedule
		want     []time.Duration
	}{
		"alone":            {nil, seconds(8, 25)},
		"with an interval": {timers.Every(4 * second), seconds(8, 12, 16, 20, 25, 29, 33)},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(w *world) {
				w.create("a")
				w.timer(options{Schedule: c.schedule, Idle: 5 * second}, nil)
				w.sleep(3 * second)
				w.edit("a", value("edited"))
				w.sleep(3 * second)
				w.edit("a", message("status does not count"))
				w.edit("a", func(obj *widget) { obj.Status.Count++; obj.Generation++ }) // as without a subresource
				w.sleep(14 * second)
				w.edit("a", label("edited"))
				w.sleep(15 * second)
				w.Expect(w.times("a")).To(Equal(c.want))
			})
		})
	}
}

func TestRunNowMovesNoSlotAndNeverOverlaps(t *testing.T) {
	simulate(t, func(w *world) {
		w.create("a")
		timer := w.newTimer(options{Schedule: timers.Every(10 * second)}, taking(2*second))
		w.Expect(timer.RunNow(key("a"))).To(MatchError(timers.ErrNotActive))
		w.start(timer)
		w.Expect(timer.RunNow(key("b"))).To(MatchError(timers.ErrNoTask))
		w.sleep(3 * second)
		w.Expect(timer.Task(key("a"))).To(Equal(timers.TaskStatus{NextRun: w.began.Add(10 * second)}))
		for range 3 {
			w.Expect(timer.RunNow(key("a"))).To(Succeed())
			w.sleep(second / 2)
		}
		w.sleep(10 * second)
		w.Expect(w.times("a")).To(Equal(seconds(0, 3, 5, 10)))
	})
}

func TestAnInjectedClockDrivesSlotsAndRetries(t *testing.T) {
	simulate(t, func(w *world) {
		fake := clocktesting.NewFakeClock(time.Date(2031, 5, 1, 12, 0, 0, 0, time.UTC))
		w.create("a")
		w.timer(options{Schedule: must(timers.Cron("@daily", nil)), Clock: fake, Retry: timers.Retry{Delay: time.Hour}}, failing(1))
		for i, step := range []time.Duration{11 * time.Hour, time.Hour, time.Hour, 23 * time.Hour, 5 * day} {
			fake.Step(step)
			synctest.Wait()
			w.Expect(w.calls.count()).To(Equal(i))
		}
		w.Expect(w.calls.all()[3].Scheduled).To(Equal(time.Date(2031, 5, 8, 0, 0, 0, 0, time.UTC)))
		w.Expect(w.times("a")).To(HaveEach(BeZero()))
	})
}

// watchedClock counts readings. A timer reads its clock whenever it wakes.
type watchedClock struct {
	clock.RealClock
	readings atomic.Int64
}

func (c *watchedClock) Now() time.Time {
	c.readings.Add(1)
	return time.Now()
}

func TestNothingButThePollWakesWhileNothingIsDue(t *testing.T) {
	simulate(t, func(w *world) {
		watched := &watchedClock{}
		w.cache.pollDelay = 2 * day
		w.timer(options{ScheduleFor: fromSpec, Clock: watched}, nil)
		w.create("daily", schedule("24h"))
		w.create("deleted", schedule("1h"))
		w.remove("deleted")
		before := watched.readings.Load()
		w.sleep(day - second)
		w.Expect(watched.readings.Load()).To(Equal(before))
		w.sleep(second)
		w.Expect(w.times("daily")).To(HaveLen(2))
	})
}

func TestASourceEnqueuesAtEachSlotUntilItsControllerStops(t *testing.T) {
	simulate(t, func(w *world) {
		w.create("a")
		queue := workqueue.NewTypedRateLimitingQueue(workqueue.DefaultTypedControllerRateLimiter[reconcile.Request]())
		defer queue.ShutDown()
		var enqueued journal[time.Duration]
		go func() {
			for req, done := queue.Get(); !done; req, done = queue.Get() {
				enqueued.add(time.Since(w.began))
				queue.Done(req)
			}
		}()

		ctx, cancel := context.WithCancel(w.t.Context())
		src := must(timers.NewSource(w.mgr, &widget{}, options{Name: w.name, Schedule: timers.Every(2 * second)}))
		w.Expect(src.Start(ctx, queue)).To(Succeed())
		w.Expect(src.Start(ctx, queue)).To(MatchError(ContainSubstring("running already")))
		w.sleep(5 * second)
		cancel()
		w.sleep(5 * second)
		w.Expect(enqueued.all()).To(Equal(seconds(0, 2, 4)))
		w.Expect(w.store.handlers.all()).To(BeEmpty())
	})
}
