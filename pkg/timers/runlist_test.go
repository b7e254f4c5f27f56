package timers

import (
	"slices"
	"testing"
	"testing/synctest"
	"time"

	. "github.com/onsi/gomega"

	"github.com/tenure-operator/tenure/pkg/timers/internal/duequeue"
)

func TestTheWatchdogReportsOnlyRunsThatLastTooLong(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := NewWithT(t)
		clock, rang := duequeue.NewClock(nil), make(chan struct{}, 10)
		list := runList[object]{limit: time.Minute, watchdog: duequeue.NewAlarm(clock, func() { rang <- struct{}{} })}
		start := func() *run[object] {
			r := &run[object]{started: clock.Now().Elapsed}
			list.add(r)
			return r
		}
		first, middle := start(), start()
		time.Sleep(30 * time.Second)
		last := start()
		list.remove(middle)
		list.rest(0, false) // it is not empty
		g.Expect(slices.Collect(list.all)).To(HaveExactElements(BeIdenticalTo(first), BeIdenticalTo(last)))

		for _, r := range []*run[object]{first, last} {
			<-rang
			g.Expect(clock.Now().Elapsed).To(Equal(r.started + time.Minute))
			g.Expect(list.overdue(clock.Now().Elapsed)).To(HaveExactElements(BeIdenticalTo(r)))
			list.remove(r)
		}

		start()
		list.stop()
		time.Sleep(time.Hour)
		g.Expect(rang).NotTo(Receive())
		g.Expect(list.overdue(clock.Now().Elapsed)).To(BeEmpty())
		g.Expect(list.size).To(Equal(1))
	})
}

func TestAnEmptyListKeepsItsWatchdogOnlyForARunThatIsDueSoon(t *testing.T) {
	g := NewWithT(t)
	list := runList[object]{limit: time.Hour, watchdog: duequeue.NewAlarm(duequeue.NewClock(nil), func() {})}
	r := &run[object]{started: time.Second}
	list.add(r)
	list.remove(r)
	list.rest(time.Minute, true)
	g.Expect(list.watchdog.Deadline()).To(Equal(time.Hour + time.Second))
	list.rest(2*time.Hour, true)
	g.Expect(list.watchdog.Deadline()).To(BeZero())
}
