package term

import (
	"context"
	"runtime"
	"testing"
	"testing/synctest"
	"time"

	. "github.com/onsi/gomega"
	"go.uber.org/goleak"
	"k8s.io/apimachinery/pkg/types"
)

var key = types.NamespacedName{Namespace: "team", Name: "widget"}

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func begin(t *testing.T, s *Sequence) *Term {
	next := s.NewTerm(Config{Number: s.Current().Number() + 1, Grace: time.Second})
	t.Cleanup(func() { next.Abort(ErrShuttingDown) })
	s.Begin(next)
	return next
}

func enters(owner Owner) bool {
	_, leave, ok := owner.Enter(key)
	if ok {
		leave()
	}
	return ok
}

func joins(ctx context.Context, owner Owner) bool {
	leave, ok := owner.Join(ctx, key)
	if ok {
		leave()
	}
	return ok
}

func TestWorkMayWriteUntilItsOwnTermHasDrained(t *testing.T) {
	g := NewWithT(t)
	s := NewSequence()
	g.Expect(enters(s)).To(BeFalse())
	gained := s.Gained()
	first := begin(t, s)
	g.Expect(gained).To(BeClosed())
	work, leave, ok := s.Enter(key)
	g.Expect(ok).To(BeTrue())
	g.Expect(OwnerFrom(work)).To(BeIdenticalTo(s))

	first.Close(ErrPaused)
	g.Expect(enters(s)).To(BeFalse())
	g.Expect(joins(t.Context(), s)).To(BeFalse())
	g.Expect(joins(work, s)).To(BeTrue())
	g.Expect(first.Drained()).NotTo(BeClosed())

	leave()
	g.Expect(first.Drained()).To(BeClosed())
	g.Expect(joins(work, s)).To(BeFalse())

	begin(t, s)
	g.Expect(joins(work, s)).To(BeFalse())
	g.Expect(joins(t.Context(), s)).To(BeTrue())
}

func TestEverythingIsAdmittedOutsideATerm(t *testing.T) {
	g := NewWithT(t)
	g.Expect(enters(OwnerFrom(t.Context()))).To(BeTrue())
	g.Expect(joins(t.Context(), OwnerFrom(t.Context()))).To(BeTrue())
}

func TestATermThatTwoCloseAtOnceHasItsCauseForBoth(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		term := begin(t, NewSequence())
		endOpen, seen := term.endOpen, make(chan error, 1)
		term.endOpen = func(cause error) {
			go func() {
				term.Close(ErrPaused)
				seen <- context.Cause(term.open)
			}()
			for range 1000 { // synctest.Wait does not return for a goroutine that waits on a mutex
				runtime.Gosched()
			}
			endOpen(cause)
		}
		term.Abort(ErrLeaseLost)
		NewWithT(t).Expect(<-seen).To(MatchError(ErrLeaseLost))
	})
}

func TestTheDeadlineIsCheckedBeforeAnyTimerHasFired(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := NewWithT(t)
		s := NewSequence()
		term := begin(t, s)
		term.deadline.Store(new(time.Now()))
		g.Expect(enters(s)).To(BeFalse())

		term.deadline.Store(new(time.Now().Add(time.Hour)))
		g.Expect(term.Held()).To(BeFalse(), "a late renewal revives nothing")
	})
}
