package wallclock

import (
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	. "github.com/onsi/gomega"
	"k8s.io/utils/clock"

	"github.com/tenure-operator/tenure/internal/testing/testkit"
	"github.com/tenure-operator/tenure/pkg/timers/internal/duequeue"
)

// setClock shows whatever time it was given.
type setClock struct {
	clock.RealClock
	now time.Time
}

func (c *setClock) Now() time.Time { return c.now }

func TestAJumpIsReportedOnce(t *testing.T) {
	g := NewWithT(t)
	start := time.Now()
	source := &setClock{now: testkit.WithMonotonic(start, 0)}
	m := NewMonitor(duequeue.NewClock(source), func() {})
	source.now = testkit.WithMonotonic(start.Add(time.Hour), time.Hour)
	g.Expect(m.Jumped()).To(BeFalse())
	source.now = testkit.WithMonotonic(start.Add(2*time.Hour), time.Hour)
	g.Expect(m.Jumped()).To(BeTrue())
	g.Expect(m.Jumped()).To(BeFalse())
}

func TestRequestsShareOnePoll(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := NewWithT(t)
		var polls atomic.Int32
		source := duequeue.NewClock(nil)
		m := NewMonitor(source, func() { polls.Add(1) })
		for want := range int32(2) {
			m.RequestPoll(source.Now())
			time.Sleep(pollInterval / 2)
			m.RequestPoll(source.Now())
			time.Sleep(pollInterval/2 + time.Second)
			g.Expect(polls.Load()).To(Equal(want + 1))
		}
		m.RequestPoll(source.Now())
		m.Stop()
		time.Sleep(time.Hour)
		g.Expect(polls.Load()).To(BeEquivalentTo(2))
	})
}
