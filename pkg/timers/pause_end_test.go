package timers_test

import (
	"context"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/tenure-operator/tenure/internal/controls"
	"github.com/tenure-operator/tenure/pkg/timers"
)

func (w *world) pausedUntil(d time.Duration) func(*widget) {
	return pausedFor(controls.PauseEntry{Until: w.began.Add(d)})
}

func TestAPauseEndsByItself(t *testing.T) {
	simulate(t, func(w *world) {
		for _, name := range []string{"ends", "extended", "for good"} {
			w.create(name, w.pausedUntil(90*time.Minute))
		}
		timer := w.timer(options{Schedule: timers.Every(hour), Controls: true}, nil)
		w.edit("extended", w.pausedUntil(150*time.Minute))
		w.edit("for good", paused("true"))
		w.until(hour)
		w.Expect(timer.Status().Paused).To(Equal(3))
		w.until(3 * hour)
		w.Expect(w.times("ends")).To(Equal(hours(1.5, 2.5)))
		w.Expect(w.times("extended")).To(Equal(hours(2.5)))
		w.Expect(w.times("for good")).To(BeEmpty())
		w.Expect(w.metric("paused_tasks")).To(BeEquivalentTo(1))
	})
}

func TestAPauseEndsWhileTheOperatorIsDown(t *testing.T) {
	eachEnd(t, func(w *remembering, end func()) {
		opts := options{Schedule: atOne.Schedule, Controls: true}
		w.create("a", stamped, w.pausedUntil(3*hour))
		w.run(opts, nil)
		w.until(2 * hour)
		end()
		w.until(4 * hour)
		w.run(opts, nil)
		w.Expect(w.times("a")).To(Equal(hours(4)))
		w.Expect(w.slots("a")).To(Equal(hours(1)))
	})
}

func TestADaemonStartsAgainWhenItsPauseEnds(t *testing.T) {
	simulate(t, func(w *world) {
		w.create("a")
		w.daemon(daemonOptions{Controls: true}, w.block)
		w.edit("a", w.pausedUntil(hour))
		w.until(2 * hour)
		w.Expect(w.times("a")).To(Equal(hours(0, 1)))
	})
}

func TestAReconcileThatAPauseDropsComesBackAtItsEnd(t *testing.T) {
	simulate(t, func(w *world) {
		w.create("a", w.pausedUntil(hour))
		src := w.wrapped(w.mgr, options{Schedule: atOne.Schedule, Controls: true, When: func(*widget) bool { return false }}, succeed)
		w.Expect(src.inner.Reconcile(context.Background(), reconcile.Request{NamespacedName: key("a")})).To(Equal(reconcile.Result{RequeueAfter: hour}))
		w.Expect(src.runs.all()).To(BeEmpty())
		w.until(hour)
		w.Expect(src.reconcile()).To(Succeed())
		w.Expect(src.runs.all()).To(HaveLen(1))
	})
}
