package timers_test

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/go-logr/logr"
	. "github.com/onsi/gomega"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/tenure-operator/tenure/pkg/timers"
)

func (w *world) runCauses() (causes []timers.Cause) {
	for _, c := range w.calls.all() {
		causes = append(causes, c.Cause)
	}
	return causes
}

func TestARunSaysItsCauseAndItsLinesCarryItsID(t *testing.T) {
	simulate(t, func(w *world) {
		w.create("a")
		lastRun := w.began.Add(-90 * time.Minute)
		timer := w.timer(options{
			Schedule: timers.Every(time.Hour), LastRun: func(*widget) time.Time { return lastRun },
		}, func(ctx context.Context, _ *widget) error {
			log.FromContext(ctx).Info("Hello")
			if w.calls.count() == 1 {
				return errBroken
			}
			return nil
		})
		w.sleep(31 * time.Minute)
		w.Expect(timer.RunNow(key("a"))).To(Succeed())
		w.sleep(second)

		w.Expect(w.runCauses()).To(HaveExactElements(timers.CauseCatchUp, timers.CauseRetry, timers.CauseSlot, timers.CauseRequest))
		for i, c := range w.calls.all() {
			w.Expect(c.ID).To(MatchRegexp("^[0-9a-f]{16}$"))
			w.Expect(w.logged(c.ID)).To(And(ContainElement(w.logged("Hello")[i]), Not(ContainElement(w.logged("Hello")[(i+1)%4]))))
		}
		w.Expect(w.logged("Run failed")).To(HaveExactElements(ContainSubstring(`"runID"=%q "cause"="catch-up"`, w.calls.all()[0].ID)))
	})
}

func TestARunOnTimeIsNoCatchUp(t *testing.T) {
	for i, opts := range []options{
		{Schedule: timers.Every(time.Hour)},
		{Schedule: timers.Every(time.Hour), Spread: time.Hour},
		{Schedule: timers.FixedDelay(time.Hour), InitialDelay: time.Minute},
		{Schedule: must(timers.Cron("@hourly", time.UTC))},
		{Idle: time.Minute},
	} {
		t.Run(fmt.Sprint(i), func(t *testing.T) {
			simulate(t, func(w *world) {
				w.timer(opts, nil)
				w.sleep(second)
				w.create("a")
				w.sleep(3 * time.Hour)
				w.Expect(w.runCauses()).To(HaveEach(timers.CauseSlot))
			})
		})
	}
}

func TestASlotOutsideTheWindowsIsCaughtUp(t *testing.T) {
	simulate(t, func(w *world) {
		w.create("a")
		w.timer(options{
			Schedule: must(timers.Cron("@hourly", time.UTC)), Windows: []timers.Window{{Start: "30 2 * * *", Length: 90 * time.Minute, Zone: time.UTC}},
		}, nil)
		w.sleep(5 * time.Hour)
		w.Expect(w.runCauses()).To(HaveExactElements(timers.CauseCatchUp, timers.CauseSlot))
	})
}

func TestADaemonsRestartIsARetry(t *testing.T) {
	simulate(t, func(w *world) {
		w.create("a")
		w.daemon(daemonOptions{Retry: timers.Retry{Limit: 1}}, func(context.Context, *widget) error { return errBroken })
		w.sleep(time.Minute)
		w.Expect(w.runCauses()).To(HaveExactElements(timers.CauseSlot, timers.CauseRetry))
	})
}

func TestARunFindsTheAdoptersOwnLoggerUnderTheirKey(t *testing.T) {
	type auditKey struct{}
	simulate(t, func(w *world) {
		w.create("a")
		timer := w.newTimer(options{Schedule: timers.Every(day)}, func(ctx context.Context, _ *widget) error {
			ctx.Value(auditKey{}).(logr.Logger).Info("Audited")
			return nil
		})
		w.start(manager.RunnableFunc(func(ctx context.Context) error {
			return timer.Start(context.WithValue(ctx, auditKey{}, w.mgr.Logger.WithValues("whose", "mine")))
		}))
		w.Expect(w.logged("Audited")).To(HaveExactElements(HaveSuffix(`"whose"="mine"`)))
	})
}
