package timerstest_test

import (
	"context"
	"errors"
	"testing"
	"time"

	. "github.com/onsi/gomega"

	v1 "github.com/tenure-operator/tenure/internal/testing/testapi"
	"github.com/tenure-operator/tenure/pkg/timers"
	"github.com/tenure-operator/tenure/pkg/timers/timerstest"
)

var errBroken = errors.New("broken")

func TestCallActsAsATimer(t *testing.T) {
	g, widget, at := NewWithT(t), &v1.Widget{}, time.Now()
	run := timers.Run{ID: "1", Cause: timers.CauseRequest, Request: "now", Attempt: 3}
	var kept context.Context
	result, err := timerstest.Call(t.Context(), func(ctx context.Context, own *v1.Widget) error {
		kept = ctx
		own.Status.Message = "edited"
		timers.Latest(ctx, own).Status.Message = "only a copy"
		g.Expect(timers.Latest(ctx, own)).To(Equal(&v1.Widget{}))
		g.Expect(timers.RunFrom(ctx)).To(Equal(run))
		return errors.Join(timers.SetNextRun(ctx, at.Add(time.Hour)), timers.SetNextRun(ctx, at), errBroken)
	}, widget, run)

	g.Expect(err).To(And(MatchError(errBroken), Not(MatchError(timers.ErrNoTask))))
	g.Expect(result).To(And(HaveField("Object.Status.Message", "edited"), HaveField("NextRun", at)))
	g.Expect(widget).To(Equal(&v1.Widget{}))
	g.Expect(kept.Err()).To(HaveOccurred())
	g.Expect(timers.SetNextRun(kept, at)).To(MatchError(timers.ErrNoTask))
}

func TestCallTurnsMistakesIntoErrors(t *testing.T) {
	g := NewWithT(t)
	panics := func(context.Context, *v1.Widget) error { panic("oops") }
	_, err := timerstest.Call(t.Context(), panics, &v1.Widget{}, timers.Run{})
	g.Expect(err).To(MatchError(ContainSubstring("oops")))
	g.Expect(timerstest.Call(t.Context(), renew, nil, timers.Run{})).Error().To(MatchError(ContainSubstring("obj is nil")))
	g.Expect(timerstest.Call(t.Context(), nil, &v1.Widget{}, timers.Run{})).Error().To(MatchError(ContainSubstring("fn is nil")))
	g.Expect(timerstest.NewManager(nil)).Error().To(MatchError(ContainSubstring("client is nil")))
}
