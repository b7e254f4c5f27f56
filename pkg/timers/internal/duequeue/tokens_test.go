package duequeue

import (
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	. "github.com/onsi/gomega"
	"golang.org/x/time/rate"
)

// linesFixture has a limiter that gives one token a second, and has just given one.
type linesFixture struct {
	*WithT
	lines   *Lines[string]
	limiter *rate.Limiter
	woken   chan string
	began   time.Time
}

func inBubble(t *testing.T, test func(*linesFixture)) {
	synctest.Test(t, func(t *testing.T) {
		f := &linesFixture{WithT: NewWithT(t), limiter: rate.NewLimiter(1, 1), woken: make(chan string, 10), began: time.Now()}
		f.lines = NewLines(NewClock(nil), func(job string, _ Instant) { f.woken <- job })
		defer f.lines.Close()
		f.Expect(f.take("first")).To(BeTrue())
		test(f)
	})
}

func (f *linesFixture) take(job string) bool { return f.lines.Take(job, f.limiter, job == "urgent") }

func (f *linesFixture) queue(jobs ...string) {
	for _, job := range jobs {
		f.Expect(f.take(job)).To(BeFalse())
	}
}

// next waits for a job's turn, and says who took a token when.
func (f *linesFixture) next() string {
	job := <-f.woken
	f.Expect(f.take(job)).To(BeTrue())
	return fmt.Sprint(job, " at ", time.Since(f.began))
}

func TestJobsGetTokensInTurnAndUrgentOnesFirst(t *testing.T) {
	inBubble(t, func(f *linesFixture) {
		f.queue("a", "b", "urgent", "a")
		f.Expect([]string{f.next(), f.next(), f.next()}).To(Equal([]string{"urgent at 1s", "a at 2s", "b at 3s"}))
		f.Expect(f.lines.lines).To(BeEmpty())
	})
}

func TestALineReservesOneTokenHoweverLongItIs(t *testing.T) {
	inBubble(t, func(f *linesFixture) {
		f.queue("a", "b", "c")
		f.Expect(f.limiter.Reserve().Delay()).To(Equal(2 * time.Second))
	})
}

func TestATokenThatIsNotUsedGoesToTheNextJob(t *testing.T) {
	inBubble(t, func(f *linesFixture) {
		f.queue("a", "b", "c")
		f.Expect(<-f.woken).To(Equal("a"))
		f.lines.Leave("a")
		f.Expect(f.next()).To(Equal("b at 1s"))
		f.lines.PassOn(f.limiter)
		f.Expect(f.next()).To(Equal("c at 1s"))
	})
}

func TestCloseWakesNobodyAndReturnsTheReservation(t *testing.T) {
	inBubble(t, func(f *linesFixture) {
		f.queue("a")
		f.lines.Close()
		time.Sleep(time.Second)
		synctest.Wait()
		f.Expect(f.woken).To(BeEmpty())
		f.Expect(f.take("a")).To(BeFalse())
		f.Expect(f.limiter.Allow()).To(BeTrue())
	})
}

func TestALimiterOfZeroIsAskedAgain(t *testing.T) {
	inBubble(t, func(f *linesFixture) {
		f.limiter.SetLimit(0)
		f.queue("a")
		time.AfterFunc(time.Minute+shutPoll/2, func() { f.limiter.SetLimit(10) })
		f.Expect(f.next()).To(Equal("a at 1m1s"))
	})
}
