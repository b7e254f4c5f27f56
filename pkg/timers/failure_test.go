package timers_test

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/tenure-operator/tenure/pkg/timers"
)

var errBroken = errors.New("broken")

// failing fails its first calls.
func failing(times int64) timers.Func[*widget] {
	var calls atomic.Int64
	return func(context.Context, *widget) error {
		if calls.Add(1) <= times {
			return errBroken
		}
		return nil
	}
}

func always(err error) timers.Func[*widget] {
	return func(context.Context, *widget) error { return err }
}

func TestRetriesBackOffUpToTheCapAndRecover(t *testing.T) {
	simulate(t, func(w *world) {
		w.create("a")
		timer := w.timer(options{Schedule: timers.Every(time.Minute), Retry: timers.Retry{MaxDelay: 5 * second}}, failing(5))
		w.sleep(2 * second)
		w.Expect(timer.Task(key("a"))).To(Equal(timers.TaskStatus{NextRun: w.began.Add(3 * second), Failures: 2, LastError: errBroken}))
		w.Expect(timer.Status()).To(Equal(timers.Status{State: timers.StateActive, Tasks: 1, Failing: 1, LastError: errBroken}))
		w.sleep(time.Minute)

		w.Expect(w.times("a")).To(Equal(seconds(0, 1, 3, 7, 12, 17, 60)))
		w.Expect(w.calls.all()[5].Run).To(Equal(timers.Run{ID: w.calls.all()[5].ID, Cause: timers.CauseRetry, Scheduled: w.began, Next: w.began.Add(time.Minute), Attempt: 6}))
		w.Expect(w.calls.all()[6].Attempt).To(Equal(1))
		w.Expect(w.events.all()).To(Equal([]string{"a TaskFailing", "a TaskRecovered"}))
		w.Expect(w.runs("error")).To(Equal(5.0))
	})
}

func TestWhatFollowsAnError(t *testing.T) {
	for name, c := range map[string]struct {
		retry timers.Retry
		err   error
		want  []time.Duration
	}{
		"a slot comes first and does not reset the backoff": {timers.Retry{}, errBroken, seconds(0, 1, 3, 7, 10, 20, 30)},
		"a limit holds for each slot":                       {timers.Retry{Limit: 2, MaxDelay: second}, errBroken, seconds(0, 1, 2, 10, 11, 12, 20, 21, 22, 30)},
		"a negative limit is no retry":                      {timers.Retry{Limit: -1}, errBroken, seconds(0, 10, 20, 30)},
		"a delay that was asked for holds back slots":       {timers.Retry{}, fmt.Errorf("wrapped: %w", timers.RetryAfter(errBroken, 14*second)), seconds(0, 14, 28)},
		"a delay of zero does not spin":                     {timers.Retry{}, timers.RetryAfter(nil, 0), seconds(0, 1, 3, 7, 10, 20, 30)},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(w *world) {
				w.create("a")
				w.timer(options{Schedule: timers.Every(10 * second), Retry: c.retry, DisableEvents: true}, always(c.err))
				w.sleep(30 * second)
				w.Expect(w.times("a")).To(Equal(c.want))
				w.Expect(w.events.all()).To(BeEmpty())
			})
		})
	}
}

func TestATerminalErrorParksUntilAnEdit(t *testing.T) {
	simulate(t, func(w *world) {
		w.create("a")
		w.create("no generation", func(obj *widget) { obj.Generation = 0 })
		timer := w.timer(options{Schedule: timers.Every(second)}, always(reconcile.TerminalError(errBroken)))
		w.sleep(time.Hour)
		w.Expect(timer.Task(key("a"))).To(And(HaveField("Parked", true), HaveField("NextRun", BeZero())))

		w.edit("a", message("status"))
		w.edit("no generation", message("status"))
		w.Expect(w.times("a")).To(HaveLen(1))
		w.Expect(w.times("no generation")).To(HaveLen(2))
		for i, edit := range []func(*widget){value("x"), label("x"), func(obj *widget) { obj.Annotations = map[string]string{"x": "y"} }} {
			w.sleep(time.Hour)
			w.edit("a", edit)
			w.Expect(w.times("a")).To(HaveLen(i + 2))
		}
		w.Expect(timer.RunNow(key("a"))).To(Succeed())
		w.sleep(time.Hour)
		w.Expect(w.times("a")).To(HaveLen(5))
		w.Expect(w.events.all()).To(ContainElement("a TaskParked"))
		w.Expect(w.runs("terminal")).To(Equal(7.0))
	})
}

func TestAFixThatArrivesDuringTheFailingRunIsNotLost(t *testing.T) {
	simulate(t, func(w *world) {
		w.create("a", value("bad"))
		w.timer(options{Schedule: timers.Every(time.Minute)}, func(_ context.Context, obj *widget) error {
			time.Sleep(2 * second)
			if obj.Spec.Value == "bad" {
				return reconcile.TerminalError(errBroken)
			}
			return nil
		})
		w.edit("a", value("good"))
		w.sleep(time.Minute)
		w.Expect(w.times("a")).To(Equal(seconds(0, 3, 60)))
	})
}

func TestAPanicIsAnError(t *testing.T) {
	simulate(t, func(w *world) {
		w.create("a")
		timer := w.timer(options{Schedule: timers.Every(day), Workers: 1}, func(context.Context, *widget) error { panic("oops") })
		w.sleep(second)
		w.Expect(w.runs("panic")).To(Equal(2.0))
		w.Expect(timer.Status().LastError).To(MatchError(HavePrefix("panic: ")))
		w.Expect(w.logs.all()).To(ContainElement(ContainSubstring(`"stack"=`)))
	})
}

func TestATimeoutCancelsTheRun(t *testing.T) {
	simulate(t, func(w *world) {
		w.create("a")
		timer := w.timer(options{Schedule: timers.Every(day), Timeout: 3 * second}, func(ctx context.Context, obj *widget) error {
			deadline, _ := ctx.Deadline()
			w.Expect(time.Until(deadline)).To(Equal(3 * second))
			return w.block(ctx, obj)
		})
		w.sleep(4 * second)
		w.Expect(w.times("a")).To(Equal(seconds(0, 4)))
		w.Expect(w.causes.all()).To(ConsistOf(timers.ErrTimeout))
		w.Expect(timer.Status().LastError).To(And(MatchError(timers.ErrTimeout), MatchError(context.DeadlineExceeded)))
		w.Expect(w.runs("timeout")).To(Equal(1.0))
	})
}

func TestARunHasItsOwnCopyALoggerAndAContextThatEndsWithIt(t *testing.T) {
	simulate(t, func(w *world) {
		w.create("a", label("original"))
		var contexts journal[context.Context]
		w.timer(options{Schedule: timers.Every(second)}, func(ctx context.Context, obj *widget) error {
			obj.Labels["timer"] = "scribbled"
			if contexts.count() == 0 {
				log.FromContext(ctx).Info("Hello")
			}
			contexts.add(ctx)
			return nil
		})
		w.sleep(second)
		w.Expect(w.calls.all()[1].obj.Labels).To(HaveKeyWithValue("timer", "original"))
		w.Expect(w.calls.all()[1].obj.Kind).To(Equal("Widget"))
		w.Expect(w.logs.all()).To(ContainElement(And(ContainSubstring("Hello"), ContainSubstring(w.name), ContainSubstring(`"name"="a"`))))
		for _, ctx := range contexts.all() {
			w.Expect(ctx.Done()).To(BeClosed())
			w.Expect(context.Cause(ctx)).To(MatchError(context.Canceled))
		}
	})
}

func TestBlockedDaemonsAndAHungRunStarveNothing(t *testing.T) {
	simulate(t, func(w *world) {
		for i := range 500 {
			w.create(fmt.Sprint(i))
		}
		daemon := must(timers.NewDaemon(w.mgr, &widget{}, w.block, daemonOptions{Name: uniqueName()}))
		w.start(daemon)
		hang := make(chan struct{})
		timer := w.timer(options{Schedule: timers.Every(10 * second), Workers: 4}, func(_ context.Context, obj *widget) error {
			if obj.Name == "7" && w.times("7")[0] != time.Since(w.began) { // once it looks quick
				<-hang
			}
			return nil
		})
		w.sleep(75 * second)

		w.Expect(daemon.Status().Running).To(Equal(500))
		w.Expect(w.calls.count()).To(Equal(499*8 + 2))
		w.Expect(timer.Status().Stuck).To(Equal([]types.NamespacedName{key("7")}))
		w.Expect(must(timer.Task(key("7"))).LastError).To(MatchError(timers.ErrStuck))
		w.Expect(w.metric("stuck_runs")).To(Equal(1.0))
		w.Expect(w.events.all()).To(ConsistOf("7 TaskStuck"))
		w.Expect(w.logs.all()).To(ContainElement(And(ContainSubstring("Run is stuck"), ContainSubstring(`"name"="7"`))))
		w.Expect(timer.LivenessCheck()(nil)).To(Succeed())

		close(hang)
		w.sleep(second)
		w.Expect(w.metric("stuck_runs")).To(BeZero())
	})
}

func TestWorkersBoundTheRunsAndLivenessFailsWhenAllAreStuck(t *testing.T) {
	simulate(t, func(w *world) {
		for i := range 10 {
			w.create(fmt.Sprint(i))
		}
		timer := w.timer(options{Schedule: timers.Every(second), Workers: 4, StuckAfter: 5 * second}, w.block)
		w.Expect(w.calls.count()).To(Equal(4))
		w.sleep(4 * second)
		w.Expect(timer.LivenessCheck()(nil)).To(Succeed())
		w.sleep(second)
		w.Expect(timer.LivenessCheck()(nil)).To(MatchError(timers.ErrStuck))
		w.Expect(w.calls.count()).To(Equal(4))
	})
}
