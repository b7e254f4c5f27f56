package main

import (
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/types"

	"github.com/tenure-operator/tenure/internal/testing/rig"
	"github.com/tenure-operator/tenure/test/naive"
)

// checkDailySlots wants a finished run for each slot of a timer that has only its checkpoint. A later term may
// repeat one, since the faults also lose checkpoints.
func checkDailySlots(processes []processRecord, end ending) finding {
	f := finding{promise: "and loses no slot of a daily cron that has no LastRun"}
	runs, repeats := map[types.UID][]rig.Work{}, 0
	for _, p := range processes {
		for _, run := range p.backups {
			if slices.ContainsFunc(runs[run.UID], func(other rig.Work) bool { return other.Term == run.Term }) {
				f.violate("%s backed up %s twice in term %d", p.name, run.UID, run.Term)
			}
			repeats += min(len(runs[run.UID]), 1)
			runs[run.UID] = append(runs[run.UID], run)
		}
	}
	due := 0
	for _, parent := range end.parents {
		slot := naive.DailySlot(&parent)
		for _, run := range runs[parent.UID] {
			if run.Slot.Unix() != slot.Unix() {
				f.violate("%s was backed up for %s, but its slot is %s", parent.Name, clock(run.Slot), clock(slot))
			}
		}
		if slot.Before(end.calm) {
			due++
			if len(runs[parent.UID]) == 0 {
				f.violate("%s (%s) had no run for its slot at %s", parent.Name, parent.UID, clock(slot))
			}
		}
	}
	if due == 0 {
		f.violate("no slot has passed")
	}
	f.covered = fmt.Sprintf("%d slots, and %d repeats by a later term", due, repeats)
	return f
}
