package stop_test

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	. "github.com/onsi/gomega"

	"github.com/tenure-operator/tenure/internal/stop"
)

func TestWorkEndsOneGraceAfterItsRunnable(t *testing.T) {
	for given, want := range map[error]error{
		context.Canceled:         stop.ErrShuttingDown,
		errors.New("terminated"): stop.ErrShuttingDown,
		stop.ErrPaused:           stop.ErrPaused,
	} {
		synctest.Test(t, func(t *testing.T) {
			g := NewWithT(t)
			ctx, end := context.WithCancelCause(t.Context())
			work, cancel := stop.WithGrace(ctx, time.Second)
			defer cancel(nil)

			time.Sleep(time.Hour)
			end(given)
			ended := time.Now()
			<-work.Done()
			g.Expect(time.Since(ended)).To(Equal(time.Second))
			g.Expect(context.Cause(work)).To(MatchError(want))
		})
	}
}

func TestAnAbortCutsAGraceShort(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := NewWithT(t)
		aborted, abort := context.WithCancelCause(t.Context())
		ctx, end := context.WithCancelCause(stop.WithTerm(t.Context(), stop.Term{Abort: aborted, Held: func() bool { return aborted.Err() == nil }}))
		work, cancel := stop.WithGrace(ctx, time.Hour)
		defer cancel(nil)

		end(stop.ErrPaused)
		time.Sleep(time.Second)
		g.Expect(work.Err()).To(Succeed())
		abort(stop.ErrLeaseLost)
		synctest.Wait()
		g.Expect(context.Cause(work)).To(MatchError(stop.ErrLeaseLost))
		g.Expect(stop.Held(work)()).To(BeFalse())

		late, cancelLate := stop.WithGrace(ctx, time.Hour)
		defer cancelLate(nil)
		g.Expect(context.Cause(late)).To(MatchError(stop.ErrLeaseLost))
	})
}
