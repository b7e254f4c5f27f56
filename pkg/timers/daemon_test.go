package timers_test

import (
	"context"
	"testing"
	"time"

	. "github.com/onsi/gomega"

	"github.com/tenure-operator/tenure/pkg/timers"
)

func TestADaemonRestartsAfterAnErrorAndNotAfterACleanReturn(t *testing.T) {
	simulate(t, func(w *world) {
		w.create("a")
		w.daemon(daemonOptions{InitialDelay: second}, failing(3))
		w.sleep(time.Hour)
		w.edit("a", value("edited"))
		w.sleep(time.Hour)
		w.Expect(w.times("a")).To(Equal(seconds(1, 2, 4, 8)))
		w.Expect(w.calls.all()[3].Attempt).To(Equal(4))
		w.Expect(w.events.all()).To(Equal([]string{"a TaskFailing", "a TaskRecovered"}))
	})
}

func TestADaemonThatLastsHasRecovered(t *testing.T) {
	simulate(t, func(w *world) {
		w.create("a")
		w.daemon(daemonOptions{Retry: timers.Retry{MaxDelay: 10 * second}}, func(context.Context, *widget) error {
			if w.calls.count() == 3 {
				time.Sleep(20 * second)
			}
			return errBroken
		})
		w.sleep(25 * second)
		w.Expect(w.times("a")).To(Equal(seconds(0, 1, 3, 24)))
		w.Expect(w.events.all()).To(Equal([]string{"a TaskFailing", "a TaskRecovered", "a TaskFailing"}))
	})
}

func TestADaemonOutOfRetriesIsParkedUntilAnEdit(t *testing.T) {
	simulate(t, func(w *world) {
		w.create("a")
		daemon := w.daemon(daemonOptions{Retry: timers.Retry{Limit: 1}}, failing(2))
		w.sleep(time.Minute)
		w.Expect(daemon.Task(key("a"))).To(Equal(timers.TaskStatus{Parked: true, Failures: 2, LastError: errBroken}))
		w.edit("a", label("edited"))
		w.Expect(w.times("a")).To(Equal(seconds(0, 1, 60)))
		w.Expect(w.events.all()).To(Equal([]string{"a TaskFailing", "a TaskParked", "a TaskRecovered"}))
	})
}

func TestADaemonSeesTheNewestState(t *testing.T) {
	simulate(t, func(w *world) {
		w.create("a", value("old"))
		var seen journal[string]
		w.daemon(daemonOptions{}, func(ctx context.Context, obj *widget) error {
			for range 3 {
				seen.add(timers.Latest(ctx, obj).Spec.Value)
				time.Sleep(second)
			}
			return nil
		})
		w.edit("a", value("new"))
		w.sleep(second)
		w.remove("a")
		w.sleep(time.Minute)
		w.Expect(seen.all()).To(Equal([]string{"old", "new", "new"}))
	})
}

func TestADaemonMayRestartWhenItsSpecChanges(t *testing.T) {
	simulate(t, func(w *world) {
		w.create("a")
		w.daemon(daemonOptions{RestartOnChange: true}, func(ctx context.Context, obj *widget) error {
			defer time.Sleep(second)
			return w.block(ctx, obj)
		})
		w.edit("a", label("labels do not count"))
		w.edit("a", func(obj *widget) { obj.Status.Count++; obj.Generation++ }) // as without a subresource
		w.sleep(10 * second)
		w.edit("a", value("first"))
		w.edit("a", value("second"))
		w.sleep(10 * second)
		w.Expect(w.causes.all()).To(ConsistOf(timers.ErrChanged))
		w.Expect(w.times("a")).To(Equal(seconds(0, 11)))
		w.Expect(w.calls.all()[1].obj.Spec.Value).To(Equal("second"))
		w.Expect(w.events.all()).To(BeEmpty())
	})
}

func TestADaemonThatWillNotStopIsAbandonedButStillHoldsTheTerm(t *testing.T) {
	simulate(t, func(w *world) {
		w.create("a", value("deaf"))
		daemon := w.newDaemon(daemonOptions{StopTimeout: 3 * second}, func(ctx context.Context, obj *widget) error {
			if obj.Spec.Value == "deaf" {
				time.Sleep(time.Minute)
			}
			return w.block(ctx, obj)
		})
		term := startTerm(daemon)
		w.sleep(0)
		w.create("a")
		w.sleep(10 * second)
		w.Expect(w.times("a")).To(Equal(seconds(0, 3)))
		w.Expect(daemon.Status()).To(And(HaveField("Stuck", ConsistOf(key("a"))), HaveField("LastError", MatchError(ContainSubstring("abandoned")))))
		w.Expect(w.events.all()).To(ConsistOf("a TaskStuck"))

		term.pause(timers.ErrPaused)
		w.sleep(0)
		w.Expect(w.causes.all()).To(ConsistOf(timers.ErrPaused), "a daemon is cancelled without waiting out the grace")
		w.sleep(49 * second)
		w.Expect(term.returned).NotTo(Receive())
		w.sleep(second)
		w.Expect(term.returned).To(Receive(BeNil()))
		w.Expect(w.metric("stuck_runs") + w.runs("error")).To(BeZero())
	})
}
