package timers_test

import (
	"sync/atomic"
	"testing"
	"time"

	. "github.com/onsi/gomega"

	"github.com/tenure-operator/tenure/pkg/timers"
)

func TestOnlyObjectsThatTheOwnerAdmitsRun(t *testing.T) {
	simulate(t, func(w *world) {
		term := startTerm(w.newTimer(options{Schedule: timers.Every(day)}, w.block))
		term.refused.Store("theirs")
		w.sleep(0)
		w.create("theirs")
		w.create("ours")
		w.sleep(second)
		w.Expect(w.times("ours")).To(HaveLen(1))
		w.Expect(w.times("theirs")).To(BeEmpty())
		w.Expect(term.admitted.Load()).To(BeEquivalentTo(1))

		term.refused.Store("")
		w.sleep(second)
		w.Expect(w.times("theirs")).To(HaveLen(1))
		w.Expect(term.admitted.Load()).To(BeEquivalentTo(2))

		term.pause(timers.ErrPaused)
		w.Expect(<-term.returned).To(Succeed())
		w.Expect(term.admitted.Load()).To(BeZero())
	})
}

func TestARunDoesNotStartIfTheLeaseExpiresWhileItsScheduleIsAsked(t *testing.T) {
	simulate(t, func(w *world) {
		var current atomic.Pointer[term]
		var timer *timers.Timer[*widget]
		timer = w.newTimer(options{Schedule: scheduleFunc(func(after time.Time) time.Time {
			if timer.Status().Running > 0 { // this would deadlock if Next were called under the lock
				current.Load().frozen.Store(true)
			}
			return after.Add(second)
		})}, nil)
		term := startTerm(timer)
		current.Store(term)
		w.sleep(0)
		w.create("a")
		w.sleep(10 * second)
		w.Expect(term.frozen.Load()).To(BeTrue())
		w.Expect(w.calls.count()).To(BeZero())
		w.Expect(term.admitted.Load()).To(BeZero())
		term.abort(timers.ErrLeaseLost)
		w.Expect(<-term.returned).To(Succeed())
	})
}
