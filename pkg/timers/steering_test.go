package timers_test

import (
	"context"
	"fmt"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	"golang.org/x/time/rate"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tenure-operator/tenure/pkg/timers"
)

// The world's clock starts at midnight, UTC.
var firstTenSeconds = []timers.Window{{Start: "* * * * *", Length: 10 * second}}

func TestSlotsRetriesAndCatchUpRunsWaitForTheNextOpening(t *testing.T) {
	simulate(t, func(w *world) {
		timer := w.timer(options{Schedule: timers.Every(4 * second), Windows: firstTenSeconds}, nil)
		w.create("a")
		w.sleep(9 * second)
		w.Expect(timer.Task(key("a"))).To(HaveField("NextRun", BeTemporally("==", w.began.Add(time.Minute))))
		w.sleep(21 * second)
		w.Expect(timer.RunNow(key("a"))).To(Succeed())
		w.sleep(40 * second)
		w.Expect(w.times("a")).To(Equal(seconds(0, 4, 8, 30, 60, 64, 68)))
		w.Expect(w.calls.all()[5].WindowCloses).To(BeTemporally("==", w.began.Add(70*second)))
	})
	simulate(t, func(w *world) {
		w.timer(options{Schedule: timers.Every(day), Windows: firstTenSeconds, Retry: timers.Retry{Delay: 6 * second}}, failing(2))
		w.create("a")
		w.sleep(time.Hour)
		w.Expect(w.times("a")).To(Equal(seconds(0, 6, 60)))
	})
	for maxLateness, want := range map[time.Duration][]time.Duration{0: seconds(60), 30 * second: nil} {
		simulate(t, func(w *world) {
			w.timer(options{Schedule: must(timers.Cron("@daily", nil)), LastRun: lastRun, Windows: firstTenSeconds, MaxLateness: maxLateness}, nil)
			w.sleep(20 * second)
			w.create("a", func(obj *widget) { obj.Status.LastRun = &metav1.MicroTime{Time: w.began.Add(-3 * day)} })
			w.sleep(time.Hour)
			w.Expect(w.times("a")).To(Equal(want))
		})
	}
}

func TestEachObjectMayHaveItsOwnWindows(t *testing.T) {
	simulate(t, func(w *world) {
		timer := w.timer(options{Schedule: timers.Every(day), WindowsFor: func(obj *widget) ([]timers.Window, error) {
			return []timers.Window{{Start: obj.Spec.Schedule, Length: time.Hour, Deny: true}}, nil
		}}, nil)
		w.create("denied", schedule("0 0 * * *"))
		w.create("edited", schedule("0 0 * * *"))
		w.create("bad", schedule("0 25 * * *"))
		w.sleep(time.Minute)
		w.edit("edited", schedule("0 12 * * *"))
		w.sleep(2 * time.Hour)
		w.Expect([][]time.Duration{w.times("denied"), w.times("edited"), w.times("bad")}).To(Equal([][]time.Duration{seconds(3600), seconds(60), nil}))
		w.Expect(timer.Task(key("bad"))).To(HaveField("LastError", MatchError(ContainSubstring(`windows[0].Start is "0 25 * * *": the hour field`))))
	})
}

func (w *world) order() (names string) {
	for _, c := range w.calls.all() {
		names += c.obj.Name
	}
	return names
}

func TestObjectsTakeTurnsAtALimiterAndRetriesDoToo(t *testing.T) {
	simulate(t, func(w *world) {
		w.timer(options{Schedule: timers.Every(day), Limiter: rate.NewLimiter(1, 1), Retry: timers.Retry{Delay: time.Millisecond, MaxDelay: time.Millisecond}},
			func(context.Context, *widget) error { return errBroken })
		w.create("a")
		w.create("b")
		w.create("c")
		w.sleep(second / 2)
		w.edit("b", value("keeps its place"))
		w.sleep(8 * second)
		w.Expect(w.order()).To(Equal("abcabcabc"))
		w.Expect(w.times("c")).To(Equal(seconds(2, 5, 8)))
	})
}

func TestWaitingForATokenHoldsNoWorkerAndEndsOnAStop(t *testing.T) {
	simulate(t, func(w *world) {
		slow := rate.NewLimiter(rate.Every(time.Hour), 1)
		stop := w.start(w.newTimer(options{Schedule: timers.Every(second), Workers: 1, LimiterFor: func(obj *widget) *rate.Limiter {
			return map[string]*rate.Limiter{"slow": slow}[obj.Spec.Value]
		}}, nil))
		for i := range 100 {
			w.create(fmt.Sprint(i), value("slow"))
		}
		w.create("free")
		w.sleep(2 * second)
		w.Expect(w.times("free")).To(Equal(seconds(0, 1, 2)))
		w.Expect(stop()).To(Succeed())
		w.Expect(time.Since(w.began)).To(Equal(2 * second))
		w.Expect(w.calls.count()).To(Equal(4))
		w.Expect(slow.Tokens()).To(BeNumerically(">=", 0), "the reserved token was given back")
	})
}

func TestAnObjectThatLeavesTheLineCostsNoToken(t *testing.T) {
	simulate(t, func(w *world) {
		w.keepRecords()
		w.timer(options{Schedule: timers.Every(day), Limiter: rate.NewLimiter(1, 1), Controls: true}, nil)
		for _, name := range []string{"a", "b", "c", "d", "e"} {
			w.create(name)
		}
		w.remove("b")
		w.edit("c", paused("true"))
		w.edit("e", requested("goes first"))
		w.sleep(2 * second)
		w.Expect(w.order()).To(Equal("aed"))
	})
	simulate(t, func(w *world) {
		w.timer(options{Schedule: timers.Every(day), Limiter: rate.NewLimiter(rate.Every(10*second), 1), MaxLateness: 5 * second, InitialDelay: second}, nil)
		w.create("a")
		w.create("late")
		w.sleep(6 * second)
		w.create("b")
		w.sleep(time.Minute)
		w.Expect([][]time.Duration{w.times("late"), w.times("b")}).To(Equal([][]time.Duration{nil, seconds(11)}))
	})
	simulate(t, func(w *world) {
		s, a, b := w.twoShards()
		limiter := rate.NewLimiter(rate.Every(10*second), 1)
		limiter.Allow()
		w.start(s.runnable(w.newTimer(options{Schedule: timers.Every(day), Limiter: limiter}, nil)))
		for number := range 2 {
			s.gain(number)
			w.sleep(second)
		}
		<-s.release(0)
		w.sleep(time.Minute)
		w.Expect([][]time.Duration{w.times(a), w.times(b)}).To(Equal([][]time.Duration{nil, seconds(10)}))
	})
}

func TestTimersAndDaemonsShareALimiterEvenly(t *testing.T) {
	simulate(t, func(w *world) {
		limiter := rate.NewLimiter(1, 1)
		for i := range 50 {
			w.create(fmt.Sprint(i))
		}
		timer := w.timer(options{Schedule: timers.Every(day), Limiter: limiter}, w.block)
		daemon := w.daemon(daemonOptions{Limiter: limiter}, w.block)
		w.sleep(20 * second)
		w.Expect([]int{timer.Status().Running, daemon.Status().Running}).To(Equal([]int{11, 10}))
	})
}

func TestTokensDoNotPileUpWhileTheWorkersAreBusy(t *testing.T) {
	simulate(t, func(w *world) {
		for _, name := range []string{"a", "b", "c", "d", "e"} {
			w.create(name)
		}
		limiter := rate.NewLimiter(1, 1)
		limiter.Allow()
		w.timer(options{Schedule: timers.Every(day), Limiter: limiter, Workers: 1}, func(_ context.Context, obj *widget) error {
			if obj.Name == "a" {
				time.Sleep(9 * second)
			}
			return nil
		})
		w.sleep(time.Minute)
		w.Expect([][]time.Duration{w.times("b"), w.times("c"), w.times("e")}).To(Equal([][]time.Duration{seconds(10), seconds(11), seconds(13)}))
	})
}

func TestALimitOfZeroCanBeRaised(t *testing.T) {
	simulate(t, func(w *world) {
		limiter := rate.NewLimiter(0, 1)
		w.timer(options{Schedule: timers.Every(day), Limiter: limiter}, nil)
		w.create("a")
		w.create("b")
		w.sleep(time.Minute + second/2)
		limiter.SetLimit(100)
		w.sleep(second)
		w.Expect(w.times("b")).To(Equal(seconds(61)))
	})
}

func TestTheFunctionSetsItsNextRun(t *testing.T) {
	for name, s := range map[string]timers.Schedule{
		"an interval": timers.Every(10 * second), "a fixed delay": timers.FixedDelay(10 * second),
		"its own": scheduleFunc(func(after time.Time) time.Time { return after.Add(10 * second) }),
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(w *world) {
				// The last is in the past, and then the same again.
				next := seconds(13, 60, 30, 30)
				w.timer(options{Schedule: s, InitialDelay: map[bool]time.Duration{true: 10 * second}[name != "its own"], MaxLateness: second}, func(ctx context.Context, _ *widget) error {
					if i := w.calls.count() - 1; i < len(next) {
						return timers.SetNextRun(ctx, w.began.Add(next[i]))
					}
					return nil
				})
				w.create("a")
				w.sleep(85 * second)
				w.Expect(w.times("a")).To(Equal(seconds(10, 13, 60, 60, 70, 80)))
				w.Expect(timers.SetNextRun(t.Context(), w.began)).To(MatchError(timers.ErrNoTask))
			})
		})
	}
}

func TestAReconcilerSteersASource(t *testing.T) {
	simulate(t, func(w *world) {
		src := must(timers.NewTickSource(w.mgr, &widget{}, options{Name: w.name, Schedule: timers.Every(time.Minute)}))
		w.Expect(src.RunNow(key("a"))).To(MatchError(timers.ErrNotActive))
		w.start(w.feeding(src))
		w.create("a")
		never := time.Date(9999, 12, 31, 0, 0, 0, 0, time.UTC)
		w.Expect(src.SetNextRun(key("a"), never)).To(Succeed())
		w.sleep(90 * second)
		w.Expect(src.RunNow(key("a"))).To(Succeed())
		w.sleep(10 * second)
		w.Expect(src.Task(key("a"))).To(HaveField("NextRun", never))
		w.Expect(src.SetNextRun(key("a"), time.Time{})).To(Succeed())
		w.sleep(30 * second)
		w.Expect(w.times("a")).To(Equal(seconds(0, 90, 100, 120)))
		w.Expect(src.SetNextRun(key("b"), never)).To(MatchError(timers.ErrNoTask))
	})
}

func TestANextRunFromTheObjectOutlastsARestart(t *testing.T) {
	simulate(t, func(w *world) {
		at := func(d time.Duration) func(*widget) { return message(w.began.Add(d).Format(time.RFC3339)) }
		timer := w.newTimer(options{LastRun: lastRun, NextRun: func(obj *widget) time.Time {
			next, _ := time.Parse(time.RFC3339, obj.Status.Message)
			return next
		}}, nil)
		stop := w.start(timer)
		w.create("new")
		w.create("later", at(time.Minute))
		w.create("missed", at(20*second))
		w.create("served", at(-time.Hour), func(obj *widget) { obj.Status.LastRun = &metav1.MicroTime{Time: w.began.Add(-time.Hour)} })
		w.edit("new", at(5*second))
		w.sleep(10 * second)
		w.edit("new", value("no further run"))
		w.edit("new", at(day))
		w.Expect(stop()).To(Succeed())
		w.sleep(20 * second)
		w.start(timer)
		w.sleep(time.Hour)
		w.Expect([][]time.Duration{w.times("new"), w.times("later"), w.times("missed"), w.times("served")}).
			To(Equal([][]time.Duration{seconds(0, 5), seconds(60), seconds(30), nil}))
	})
}
