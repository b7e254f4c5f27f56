package main

import (
	"testing"
	"time"

	. "github.com/onsi/gomega"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tenure-operator/tenure/internal/testing/rig"
	"github.com/tenure-operator/tenure/internal/testing/testapi"
	"github.com/tenure-operator/tenure/test/naive"
)

func TestTheCheckOfDailySlotsFindsWhatIsLostRepeatedOrInvented(t *testing.T) {
	parent := testapi.Widget{ObjectMeta: metav1.ObjectMeta{UID: "parent", CreationTimestamp: metav1.Unix(1e9, 0)}}
	slot := naive.DailySlot(&parent)
	run := func(term int64, slot time.Time) rig.Work { return rig.Work{UID: parent.UID, Term: term, Slot: slot} }
	violations := func(runs ...rig.Work) []string {
		return checkDailySlots([]processRecord{{backups: runs}}, ending{parents: []testapi.Widget{parent}, calm: slot.Add(time.Second)}).violations
	}
	g := NewWithT(t)
	g.Expect(violations(run(1, slot), run(2, slot))).To(BeEmpty())
	g.Expect(violations()).To(ConsistOf(ContainSubstring("had no run")))
	g.Expect(violations(run(1, slot), run(1, slot))).To(ConsistOf(ContainSubstring("twice")))
	g.Expect(violations(run(1, slot.Add(-time.Minute)))).To(ConsistOf(ContainSubstring("but its slot is")))
}
