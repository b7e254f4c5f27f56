package term

import (
	"context"
	"runtime"
	"testing"
	"testing/synctest"
	"time"

	. "github.com/onsi/gomega"
	"k8s.io/apimachinery/pkg/types"
)

// busyTerm has one piece of work, and one that lasts as long as the term.
func busyTerm() (t *Term, work context.Context, leave func()) {
	s := NewSequence()
	t = s.NewTerm(Config{Grace: time.Second})
	s.Begin(t)
	t.Enter()
	work, leave, _ = s.Enter(types.NamespacedName{})
	return t, work, leave
}

func TestTheGraceOfATermThatRetiresBeginsOnly(t *testing.T) {
	for name, end := range map[string]func(t *Term, leave func()){
		"when its work has returned": func(_ *Term, leave func()) { leave() },
		"at a stop":                  func(t *Term, _ func()) { t.Close(ErrShuttingDown) },
		"after ten minutes":          func(*Term, func()) { time.Sleep(longestRetirement - 5*time.Minute) },
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				g := NewWithT(t)
				retiring, work, leave := busyTerm()
				timersWork, cancel := WithGrace(retiring.RunnableContext(t.Context()), time.Second)
				defer cancel(nil)
				retiring.Retire()
				time.Sleep(5 * time.Minute)
				g.Expect(retiring.IsOpen()).To(BeFalse())
				g.Expect(retiring.InGraceFor()).To(BeZero())

				end(retiring, leave)
				time.Sleep(time.Second - 1)
				g.Expect([]error{work.Err(), timersWork.Err()}).To(HaveEach(Succeed()))
				time.Sleep(2 * time.Nanosecond)
				g.Expect([]error{context.Cause(work), context.Cause(timersWork)}).To(HaveEach(MatchError(ErrPaused)))
			})
		})
	}
}

func TestATermKnowsForHowLongItHasBeenBusy(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := NewWithT(t)
		busy, _, leaveLong := busyTerm()
		defer busy.Abort(ErrShuttingDown)
		leaveLast, _ := busy.enterPiece()
		overlap := func() {
			for range 60 {
				leave, _ := busy.enterPiece()
				time.Sleep(time.Second)
				leaveLast()
				leaveLast = leave
			}
		}
		overlap()
		g.Expect(busy.BusyFor()).To(Equal(time.Minute))
		leaveLong()
		overlap()
		g.Expect(busy.BusyFor()).To(BeNumerically("~", 2*time.Second, time.Second))
		leaveLast()
		g.Expect(busy.BusyFor()).To(BeZero())
	})
}

func TestAnOpenTermNeedsNoGoroutine(t *testing.T) {
	before := runtime.NumGoroutine()
	s := NewSequence()
	for range 1000 {
		defer s.NewTerm(Config{}).Abort(ErrShuttingDown)
	}
	NewWithT(t).Expect(runtime.NumGoroutine() - before).To(BeNumerically("<", 100))
}
