package main

import (
	"errors"
	"slices"
	"testing"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"k8s.io/apimachinery/pkg/types"

	"github.com/tenure-operator/tenure/internal/testing/rig"
	"github.com/tenure-operator/tenure/internal/testing/testkit"
	"github.com/tenure-operator/tenure/pkg/peering"
)

func TestMain(m *testing.M) { testkit.VerifyNoLeaks(m) }

func TestChaos(t *testing.T) {
	RegisterFailHandler(Fail)
	RunSpecs(t, "The chaos run")
}

func second(n float64) time.Time {
	return time.Date(2026, time.January, 1, 0, 0, 0, 0, time.UTC).Add(time.Duration(n * float64(time.Second)))
}

func ran(term int64, at float64) rig.Work {
	return rig.Work{Kind: rig.Run, UID: "object", Term: term, Time: second(at), Slot: second(at)}
}

func held(holder string, at float64) lockWrite {
	return lockWrite{holder: holder, landed: true, span: span{second(at), second(at + 0.01)}}
}

var _ = Describe("The plan", func() {
	type summary struct {
		name      string
		at, lasts time.Duration
		dice      [3]uint32
	}
	summarize := func(seed uint64, duration time.Duration) (steps []summary) {
		for _, s := range plan(seed, duration) {
			steps = append(steps, summary{s.name, s.at, s.lasts, s.dice})
		}
		return steps
	}

	It("follows from the seed, and a longer run begins as a shorter one does", func() {
		short := summarize(7, time.Minute)
		Expect(summarize(7, time.Hour)[:len(short)]).To(Equal(short))
		Expect(summarize(8, time.Minute)).NotTo(Equal(short))
	})

	It("has every fault in the run that CI makes", func() {
		names := map[string]bool{}
		for _, s := range summarize(1, 45*time.Second) {
			names[s.name] = true
		}
		for _, a := range slices.Concat(faults(), changes(), bulkActions()) {
			Expect(names).To(HaveKey(a.name))
		}
	})
})

var _ = Describe("The check of terms", func() {
	handOver := []lockWrite{held("a", 0), held("", 5), held("b", 6)}
	b := processRecord{name: "b", work: []rig.Work{ran(2, 7), ran(2, 12)}}
	violations := func(a processRecord) []string { return checkTerms([]processRecord{a, b}, handOver).violations }

	It("passes a hand-over", func() {
		Expect(violations(processRecord{name: "a", work: []rig.Work{ran(1, 1), ran(1, 4)}})).To(BeEmpty())
	})

	It("finds an overlap in the logs and in the audit log", func() {
		Expect(violations(processRecord{name: "a", work: []rig.Work{ran(1, 1), ran(1, 8)}})).
			To(ConsistOf(ContainSubstring("in other hands"), ContainSubstring("a worked until")))
	})

	It("finds work after a release, even if no successor has begun", func() {
		Expect(violations(processRecord{name: "a", work: []rig.Work{ran(1, 1), ran(1, 5.5)}})).To(ConsistOf(ContainSubstring("in other hands")))
	})

	It("excuses on waking only a run that was due before the stop", func() {
		late := ran(1, 10.001)
		a := processRecord{name: "a", work: []rig.Work{ran(1, 1), late}, suspensions: []span{{second(2), second(10)}}}
		Expect(violations(a)).NotTo(BeEmpty())
		a.work[1].Slot = second(1.999)
		Expect(violations(a)).To(BeEmpty())
	})

	It("fails on no records", func() {
		Expect(checkTerms(nil, nil).violations).NotTo(BeEmpty())
	})
})

var _ = DescribeTable("The check of code that waits for Elected", func(actAt float64, suspensions []span, violations int) {
	a := processRecord{name: "a", acts: []rig.Work{{Time: second(actAt)}}, suspensions: suspensions}
	Expect(checkElectedCode([]processRecord{a}, []lockWrite{held("a", 0), held("b", 5)}).violations).To(HaveLen(violations))
},
	Entry("passes an act under the lock", 4.0, nil, 0),
	Entry("finds an act beside the successor", 6.0, nil, 1),
	Entry("excuses an act on waking", 6.5, []span{{second(1), second(6)}}, 0),
	Entry("finds a later one", 7.5, []span{{second(1), second(6)}}, 1),
)

var _ = DescribeTable("The check of deletions", func(runAt float64, violations int) {
	cleanup := rig.Work{Kind: rig.Cleanup, UID: "object", Time: second(1)}
	Expect(checkRunsAfterDeletion([]processRecord{{work: []rig.Work{cleanup, ran(1, runAt)}}}).violations).To(HaveLen(violations))
},
	Entry("passes a run that raced the deletion", 1.001, 0),
	Entry("finds a run in the next slot", 2.0, 1),
)

var _ = DescribeTable("The check of slots", func(value string, rotatedAt float64, violations int) {
	Expect(checkSlots(history{
		slots: map[types.UID]slots{"object": {start: second(0), interval: 2 * time.Second}},
		values: []secretValue{
			{secret: "secret", owner: "object", value: "first", rotatedAt: second(2.1)},
			{secret: "secret", owner: "object", value: value, rotatedAt: second(rotatedAt)},
		},
	}).violations).To(HaveLen(violations))
},
	Entry("passes the next slot", "second", 4.0, 0),
	Entry("passes a write that keeps the value", "first", 2.1, 0),
	Entry("finds a second value in one slot", "second", 3.9, 1),
)

var _ = DescribeTable("The check of exits", func(p processRecord, violations int) {
	Expect(checkExits([]processRecord{p}).violations).To(HaveLen(violations))
},
	Entry("passes a clean exit", processRecord{ranManager: true, terminated: true, exitTook: time.Second}, 0),
	Entry("finds a slow exit", processRecord{ranManager: true, terminated: true, exitTook: rig.PodGrace}, 1),
	Entry("finds an exit that nobody asked for", processRecord{ranManager: true}, 1),
	Entry("excuses the end of a term, although another goroutine logged after it", processRecord{
		ranManager: true, exitsWithTerm: true, exitErr: errors.New("exit status 1"),
		lastWords: `{"error":"peering: ` + peering.ErrLeaseLost.Error() + `"}` + "\n" + `{"msg":"Stopping and waiting for caches"}`,
	}, 0),
	Entry("finds a panic, also during set-up", processRecord{exitErr: errors.New("exit status 2"), lastWords: "goroutine 1 [running]:"}, 1),
	Entry("passes a lost Lease in a process that exits with its term",
		processRecord{ranManager: true, exitsWithTerm: true, exitErr: errors.New("exit status 1"), lastWords: peering.ErrLeaseLost.Error()}, 0),
	Entry("passes a hand-over in such a process",
		processRecord{ranManager: true, exitsWithTerm: true, exitErr: errors.New("exit status 1"), lastWords: "the process must exit at the end of its term"}, 0),
	Entry("finds any other exit of such a process", processRecord{ranManager: true, exitsWithTerm: true, exitErr: errors.New("exit status 1")}, 1),
	Entry("finds a second term in such a process",
		processRecord{ranManager: true, exitsWithTerm: true, terminated: true, work: []rig.Work{ran(1, 1), ran(3, 9)}}, 1),
	Entry("finds a lost Lease in a process that was never stopped",
		processRecord{ranManager: true, exitErr: errors.New("exit status 1"), lastWords: peering.ErrLeaseLost.Error()}, 1),
)
