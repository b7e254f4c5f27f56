package term

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	. "github.com/onsi/gomega"
)

func TestWorkEndsOneGraceAfterItsRunnable(t *testing.T) {
	for given, want := range map[error]error{
		context.Canceled:         ErrShuttingDown,
		errors.New("terminated"): ErrShuttingDown,
		ErrPaused:                ErrPaused,
	} {
		synctest.Test(t, func(t *testing.T) {
			g := NewWithT(t)
			ctx, end := context.WithCancelCause(t.Context())
			work, cancel := WithGrace(ctx, time.Second)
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
		ctx, end := context.WithCancelCause(WithInfo(t.Context(), Info{Abort: aborted, Held: func() bool { return aborted.Err() == nil }}))
		work, cancel := WithGrace(ctx, time.Hour)
		defer cancel(nil)

		end(ErrPaused)
		time.Sleep(time.Second)
		g.Expect(work.Err()).To(Succeed())
		abort(ErrLeaseLost)
		synctest.Wait()
		g.Expect(context.Cause(work)).To(MatchError(ErrLeaseLost))
		g.Expect(Held(work)()).To(BeFalse())

		late, cancelLate := WithGrace(ctx, time.Hour)
		defer cancelLate(nil)
		g.Expect(context.Cause(late)).To(MatchError(ErrLeaseLost))
	})
}
