package main

import (
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
)

var _ = Describe("A trial", func() {
	var (
		kept         = trial{}
		lost         = trial{changes: []string{"lost"}}
		lostWhenBusy = trial{changes: []string{"lost"}, slowestRead: time.Second}
		flooded      = trial{finding: finding{violations: []string{"flooded"}}, changes: []string{"lost"}, slowestRead: time.Second}
	)
	DescribeTable("is judged", func(violations int, trials ...trial) {
		Expect(judgeTrials(func() (next trial) {
			next, trials = trials[0], trials[1:]
			return next
		}).violations).To(HaveLen(violations))
		Expect(trials).To(BeEmpty())
	},
		Entry("passes a term that was kept", 0, kept),
		Entry("finds a term that was lost on a quiet machine, with no second try", 1, lost),
		Entry("tries again on a busy machine", 0, lostWhenBusy, kept),
		Entry("finds a term that is lost every time", 1, lostWhenBusy, lostWhenBusy, lostWhenBusy, lostWhenBusy),
		Entry("does not try again after another violation, which may be what made the machine busy", 2, flooded),
	)
})

var _ = DescribeTable("The check of a mass failure", func(change func(*load), violations ...any) {
	idle := load{goroutines: 100, connections: 2, events: 1000, loggedErrors: 1000}
	peak := load{goroutines: 200, connections: 4, events: 1000 + eventsAtOnce + 10*eventsPerSecond, loggedErrors: 1000 + errorsAtOnce + 10*errorsPerSecond}
	change(&peak)
	var f finding
	judgeLoad(&f, idle, peak, 10*time.Second)
	Expect(f.violations).To(ConsistOf(violations...))
},
	Entry("passes a load at its bounds", func(*load) {}),
	Entry("finds one goroutine more", func(l *load) { l.goroutines++ }, ContainSubstring("goroutines")),
	Entry("finds one connection more", func(l *load) { l.connections++ }, ContainSubstring("connections")),
	Entry("finds one Event more", func(l *load) { l.events++ }, ContainSubstring("Events")),
	Entry("finds one logged error more", func(l *load) { l.loggedErrors++ }, ContainSubstring("errors in the log")),
	Entry("finds a failure that no Event reports", func(l *load) { l.events = 1000 }, ContainSubstring("must show")),
)
