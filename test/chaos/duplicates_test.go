package main

import (
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/tenure-operator/tenure/internal/testing/rig"
	"github.com/tenure-operator/tenure/internal/testing/testapi"
	"github.com/tenure-operator/tenure/test/naive"
)

// twoTerms has a take the lock at 0 s, and b at 5 s.
func twoTerms() []lockWrite {
	a, b := held("a", 0), held("b", 5)
	a.term, b.term = 1, 2
	return []lockWrite{a, b}
}

var _ = Describe("The check of children", func() {
	var (
		h    naiveHistory
		a, b processRecord
	)
	BeforeEach(func() {
		h = naiveHistory{lockWrites: twoTerms(), deleted: map[string]time.Time{}, children: []child{
			{name: "first", maker: "a", parent: "parent", term: 1, stored: second(4)},
			{name: "second", maker: "b", parent: "parent", term: 2, stored: second(6)},
		}}
		a, b = processRecord{name: "a", confirmed: []string{"first"}}, processRecord{name: "b", confirmed: []string{"second"}}
	})
	violations := func() []string { return checkChildren([]processRecord{a, b}, h).violations }

	It("finds a successor's duplicate, also if it was deleted later", func() {
		Expect(violations()).To(HaveLen(1))
		h.deleted["first"], h.deleted["second"] = second(7), second(7)
		Expect(violations()).To(HaveLen(1))
	})

	It("passes a replacement, and the child of another parent", func() {
		h.deleted["first"] = second(5.5)
		h.children = append(h.children, child{name: "other", maker: "b", parent: "other", term: 2, stored: second(7)})
		Expect(violations()).To(BeEmpty())
	})

	It("excuses a second try in one term only after a lost reply", func() {
		h.children[1] = child{name: "second", maker: "a", parent: "parent", term: 1, stored: second(4.5)}
		a.confirmed = []string{"first", "second"}
		Expect(violations()).To(HaveLen(1))
		a.confirmed = []string{"second"}
		Expect(violations()).To(BeEmpty())
	})

	It("excuses a create that its maker gave up only if it landed in the next term", func() {
		a.confirmed = nil
		Expect(violations()).To(HaveLen(1))
		h.children[0].stored = second(5.5)
		Expect(violations()).To(BeEmpty())
	})

	It("excuses a confirmed create in the next term only after a suspension", func() {
		h.children[0].stored = second(8)
		Expect(violations()).To(HaveLen(1))
		a.suspensions = []span{{second(1), second(7.99)}}
		Expect(violations()).To(BeEmpty())
	})

	It("finds a duplicate that the audit log lacks", func() {
		h.children = h.children[:1]
		gadget := func(name string) testapi.Gadget {
			return testapi.Gadget{ObjectMeta: metav1.ObjectMeta{
				Name: name, CreationTimestamp: metav1.NewTime(second(6)), OwnerReferences: []metav1.OwnerReference{{UID: "parent", Controller: new(true)}},
				Annotations: map[string]string{naive.MakerAnnotation: "b", naive.TermAnnotation: "2"},
			}}
		}
		h.addUnaudited([]testapi.Gadget{gadget("first"), gadget("second")})
		Expect(violations()).To(HaveLen(1))
	})

	It("fails on no records", func() {
		h.children = nil
		Expect(violations()).NotTo(BeEmpty())
	})
})

var _ = DescribeTable("The check of repeated runs", func(recordedAt float64, repeater string, term int64, violations int) {
	run := func(term int64, at float64) []rig.Work {
		return []rig.Work{{Kind: naive.Running, UID: "parent", Term: term, Time: second(at)}}
	}
	Expect(checkRepeatedRuns(
		[]processRecord{{name: "a", work: run(1, 1)}, {name: repeater, work: run(term, 6)}},
		naiveHistory{lockWrites: twoTerms(), recorded: map[types.UID]time.Time{"parent": second(recordedAt)}},
	).violations).To(HaveLen(violations))
},
	Entry("finds a run that was recorded before the term began", 2.0, "b", int64(2), 1),
	Entry("passes a run that a crash left unrecorded", 6.1, "b", int64(2), 0),
	Entry("finds a repeat within one term", 6.1, "a", int64(1), 1),
)
