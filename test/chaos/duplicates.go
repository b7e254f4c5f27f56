package main

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/tenure-operator/tenure/internal/testing/testapi"
	"github.com/tenure-operator/tenure/test/naive"
)

// naiveHistory is what the audit log says of the naive operator.
type naiveHistory struct {
	lockWrites []lockWrite
	children   []child
	// deleted is when the first request to delete a child arrived, by its name.
	deleted map[string]time.Time
	// recorded is when a parent's status first showed its run.
	recorded map[types.UID]time.Time
}

// child is a Gadget that was stored.
type child struct {
	name, maker string
	parent      types.UID
	term        int64
	// stored is a time by which it was.
	stored time.Time
}

func (h *naiveHistory) addChild(gadget *testapi.Gadget, stored time.Time) {
	if parent := metav1.GetControllerOf(gadget); parent != nil {
		term, _ := strconv.ParseInt(gadget.Annotations[naive.TermAnnotation], 10, 64)
		h.children = append(h.children, child{gadget.Name, gadget.Annotations[naive.MakerAnnotation], parent.UID, term, stored})
	}
}

// addUnaudited adds the children that have no reply in the audit log, because the server crashed or
// the client left during the request. Their timestamps are cut to the second.
func (h *naiveHistory) addUnaudited(live []testapi.Gadget) {
	audited := sets.New[string]()
	for _, c := range h.children {
		audited.Insert(c.name)
	}
	for _, gadget := range live {
		if !audited.Has(gadget.Name) {
			h.addChild(&gadget, gadget.CreationTimestamp.Add(2*time.Second))
		}
	}
}

// storedBefore reports whether a write that was stored by the given time came before a process
// asked for the lock of a term. A stock leader lists after that, and so sees the write.
func (h *naiveHistory) storedBefore(stored time.Time, process string, term int64) bool {
	return !slices.ContainsFunc(h.lockWrites, func(w lockWrite) bool {
		return w.term == term && strings.HasPrefix(w.holder, process) && w.from.Before(stored)
	})
}

// checkChildren finds two children of one parent that existed at once.
func checkChildren(processes []processRecord, h naiveHistory) finding {
	f := finding{promise: "The naive operator duplicates no child"}
	makers := map[string]processRecord{}
	for _, p := range processes {
		makers[p.name] = p
	}
	// hiddenFrom reports whether a stock leader in the place of other's maker could have missed c.
	hiddenFrom := func(c, other child) bool {
		maker := makers[c.maker]
		confirmed := slices.Contains(maker.confirmed, c.name)
		if c.maker == other.maker && c.term == other.term {
			return !confirmed // the reply was lost, so it tried again
		}
		// Only a request that its sender gave up, or a process that slept, can outlive its term.
		outlivedTerm := !confirmed || slices.ContainsFunc(maker.suspensions, func(s span) bool {
			return s.from.Before(c.stored) && c.stored.Before(s.to.Add(leaseDuration))
		})
		return outlivedTerm && c.term < other.term && !h.storedBefore(c.stored, other.maker, other.term)
	}
	goneBefore := func(c, other child) bool {
		at, deleted := h.deleted[c.name]
		return deleted && at.Before(other.stored)
	}

	excused, siblings := 0, map[types.UID][]child{}
	for _, second := range h.children {
		for _, first := range siblings[second.parent] {
			switch {
			case goneBefore(first, second) || goneBefore(second, first):
			case hiddenFrom(first, second) || hiddenFrom(second, first):
				excused++
			default:
				f.violate("%s created %s in term %d at %s, beside %s of %s from term %d at %s",
					second.maker, second.name, second.term, clock(second.stored), first.name, first.maker, first.term, clock(first.stored))
			}
		}
		siblings[second.parent] = append(siblings[second.parent], second)
	}
	if len(h.children) == 0 {
		f.violate("the audit log has no child")
	}
	f.covered = fmt.Sprintf("%d children, with %d pairs from a lost reply or a late request", len(h.children), excused)
	return f
}

// checkRepeatedRuns relies on the timer's having one slot for each parent. A run may be repeated only
// by a later term, and only if its record was not stored when that began.
func checkRepeatedRuns(processes []processRecord, h naiveHistory) finding {
	f := finding{promise: "and repeats no recorded slot"}
	type run struct {
		parent types.UID
		term   int64
	}
	runs, parents := map[run]bool{}, map[types.UID]bool{}
	for _, p := range processes {
		for _, work := range p.work {
			if work.Kind != naive.Running {
				continue
			}
			recorded, ok := h.recorded[work.UID]
			switch {
			case runs[run{work.UID, work.Term}]:
				f.violate("%s ran %s twice in term %d", p.name, work.UID, work.Term)
			case ok && h.storedBefore(recorded, p.name, work.Term):
				f.violate("%s ran %s at %s in term %d, though a run was recorded at %s", p.name, work.UID, clock(work.Time), work.Term, clock(recorded))
			}
			runs[run{work.UID, work.Term}], parents[work.UID] = true, true
		}
	}
	if len(runs) == 0 || len(h.recorded) == 0 {
		f.violate("there are no runs to check")
	}
	f.covered = fmt.Sprintf("%d runs for %d parents", len(runs), len(parents))
	return f
}
