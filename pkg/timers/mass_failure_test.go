package timers_test

import (
	"context"
	"fmt"
	"regexp"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/tenure-operator/tenure/internal/testing/memapi"
	"github.com/tenure-operator/tenure/pkg/timers"
)

const crowd = 500

func (w *world) createCrowd(edits ...func(*widget)) {
	for i := range crowd {
		w.create(fmt.Sprint(i), edits...)
	}
}

var suppressedCount = regexp.MustCompile(`"count"=(\d+)`)

// accountedFor counts the log lines with this message, and those that summaries stand for.
func (w *world) accountedFor(message string) (lines int) {
	for _, line := range w.logged(message) {
		if match := suppressedCount.FindStringSubmatch(line); match != nil {
			lines += must(strconv.Atoi(match[1]))
		} else {
			lines++
		}
	}
	return lines
}

func TestWhatBefallsEveryObjectAtOnceIsSummarized(t *testing.T) {
	once := options{Schedule: timers.Every(day), Retry: timers.Retry{Limit: -1}}
	for name, c := range map[string]struct {
		start   func(*world)
		message string
		events  int
	}{
		"errors":          {func(w *world) { w.timer(once, always(errBroken)) }, "Run failed", 10},
		"panics":          {func(w *world) { w.timer(once, func(context.Context, *widget) error { panic("oops") }) }, "Run failed", 10},
		"terminal errors": {func(w *world) { w.timer(once, always(reconcile.TerminalError(errBroken))) }, "Run failed", 10},
		"daemons":         {func(w *world) { w.daemon(daemonOptions{Retry: once.Retry}, always(errBroken)) }, "Run failed", 10},
		"recoveries":      {func(w *world) { w.timer(options{Schedule: once.Schedule}, failing(crowd)) }, "Task has recovered", 11},
		"stuck runs": {func(w *world) {
			w.timer(options{Schedule: once.Schedule, Workers: crowd, StuckAfter: second}, w.block)
		}, "Run is stuck", 10},
		"bad schedules": {func(w *world) { w.timer(options{ScheduleFor: fromSpec}, nil) }, "Cannot schedule", 10},
		"skipped slots": {func(w *world) {
			w.timer(options{Schedule: once.Schedule, LastRun: lastRun, MaxLateness: second}, nil)
		}, "Skipping a slot", 0},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(w *world) {
				w.createCrowd(schedule("a mistake"), lastRan(w.began.Add(-day-hour)))
				w.mgr.Server = memapi.New()
				c.start(w)
				w.sleep(time.Minute)
				w.Expect(w.events.count()).To(Equal(c.events))
				w.Expect(w.logs.count()).To(BeNumerically("<=", 1+2*21), "the start, and 20 lines and a count for each of two messages")
				w.Expect(w.accountedFor(c.message)).To(Equal(crowd))
			})
		})
	}
}

func TestTheTimersOfAManagerShareOneRateOfEvents(t *testing.T) {
	simulate(t, func(w *world) {
		for i := range 50 {
			w.create(fmt.Sprint(i))
		}
		for range 5 {
			w.name = uniqueName()
			w.timer(options{Schedule: timers.Every(10 * second)}, func(ctx context.Context, _ *widget) error {
				if timers.RunFrom(ctx).Attempt == 1 {
					return errBroken
				}
				return nil
			})
		}
		w.sleep(5 * time.Minute)
		w.Expect(w.calls.count()).To(Equal(5 * 50 * 61))
		w.Expect(w.events.count()).To(BeNumerically("<=", 16+5*6), "the burst, and six a minute")
	})
}

func TestOneFailingObjectGetsItsEventAmidAMassFailure(t *testing.T) {
	simulate(t, func(w *world) {
		w.createCrowd()
		w.timer(options{Schedule: timers.Every(day)}, always(errBroken))
		w.sleep(6 * second)
		w.create("a")
		w.sleep(5 * second)
		w.Expect(w.events.all()).To(ContainElement("a TaskFailing"), "of the same timer")

		var failed atomic.Bool
		w.name = uniqueName()
		w.timer(options{Schedule: timers.Every(day)}, func(_ context.Context, obj *widget) error {
			if obj.Name == "499" && failed.CompareAndSwap(false, true) {
				return reconcile.TerminalError(errBroken)
			}
			return nil
		})
		w.Expect(w.events.all()).To(ContainElement("499 TaskParked"), "of another timer")
	})
}
