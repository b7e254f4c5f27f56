package runlist

import (
	"testing"
	"testing/synctest"
	"time"

	. "github.com/onsi/gomega"

	"github.com/tenure-operator/tenure/pkg/timers/internal/duequeue"
)

func TestTheWatchdogReportsOnlyRunsThatLastTooLong(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := NewWithT(t)
		clock, overdue := duequeue.NewClock(nil), make(chan string, 10)
		list := New(clock, time.Minute, func(run string) { overdue <- run })
		var first, middle, last Entry[string]
		list.Add(&first, "first", clock.Now().Elapsed)
		list.Add(&middle, "middle", clock.Now().Elapsed)
		time.Sleep(30 * time.Second)
		list.Add(&last, "last", clock.Now().Elapsed)
		g.Expect(list.Remove(&middle)).To(BeFalse())
		list.Rest(0, false) // it is not empty
		g.Expect(list.All()).To(HaveExactElements("first", "last"))

		time.Sleep(31 * time.Second)
		g.Expect(overdue).To(Receive(Equal("first")))
		g.Expect(overdue).NotTo(Receive())
		list.Remove(&first)
		time.Sleep(30 * time.Second)
		g.Expect(overdue).To(Receive(Equal("last")))
		g.Expect(list.Remove(&last)).To(BeTrue())

		list.Add(&first, "again", clock.Now().Elapsed)
		list.Stop()
		time.Sleep(time.Hour)
		g.Expect(overdue).NotTo(Receive())
		g.Expect(list.Len()).To(Equal(1))
	})
}

func TestAnEmptyListKeepsItsWatchdogOnlyForARunThatIsDueSoon(t *testing.T) {
	g := NewWithT(t)
	list := New(duequeue.NewClock(nil), time.Hour, func(int) {})
	var entry Entry[int]
	list.Add(&entry, 1, time.Second)
	list.Remove(&entry)
	list.Rest(time.Minute, true)
	g.Expect(list.watchdog.Deadline()).To(Equal(time.Hour + time.Second))
	list.Rest(2*time.Hour, true)
	g.Expect(list.watchdog.Deadline()).To(BeZero())
}
