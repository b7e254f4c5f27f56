package main

import (
	"cmp"
	"fmt"
	"slices"
	"sort"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/tenure-operator/tenure/internal/testing/rig"
	"github.com/tenure-operator/tenure/pkg/peering"
)

// term is the time from the first to the last piece of work that a process started in one term.
type term struct {
	process string
	number  int64
	span
}

func checkTerms(processes []processRecord, lockWrites []lockWrite) finding {
	f := finding{promise: "No two replicas start work in overlapping terms"}
	var terms []term
	pieces := 0
	for _, p := range processes {
		terms = append(terms, termsOf(p)...)
		pieces += len(p.work)
		for _, work := range workWithoutLock(p, lockWrites) {
			f.violate("%s logged %q at %s, when the audit log has the Lease in other hands", p.name, work.Kind, clock(work.Time))
		}
	}
	slices.SortFunc(terms, func(a, b term) int { return a.from.Compare(b.from) })
	for i := 1; i < len(terms); i++ {
		switch before, after := terms[i-1], terms[i]; {
		case !before.to.Before(after.from):
			f.violate("%s worked until %s in term %d, and %s from %s in term %d", before.process, clock(before.to), before.number, after.process, clock(after.from), after.number)
		case before.number >= after.number:
			f.violate("%s began term %d at %s, after %s had term %d", after.process, after.number, clock(after.from), before.process, before.number)
		}
	}
	if pieces == 0 || len(lockWrites) == 0 {
		f.violate("there are no records to check")
	}
	f.covered = fmt.Sprintf("%d pieces of work in %d terms, against %d writes of the Lease", pieces, len(terms), len(lockWrites))
	return f
}

func termsOf(p processRecord) []term {
	var terms []term
	for _, work := range p.work {
		at := p.admitted(work)
		i := slices.IndexFunc(terms, func(t term) bool { return t.number == work.Term })
		switch {
		case i < 0:
			terms = append(terms, term{p.name, work.Term, span{work.Time, work.Time}})
		case at.After(terms[i].to):
			terms[i].to = at
		}
	}
	return terms
}

// workWithoutLock returns the work that a process started after the Lease had certainly passed to
// another, or to nobody, and before it could have taken it back.
func workWithoutLock(p processRecord, writes []lockWrite) []rig.Work {
	var own, foreign []span
	for _, write := range writes {
		if strings.HasPrefix(write.holder, p.name) {
			own = append(own, write.span)
		} else if write.landed {
			foreign = append(foreign, write.span)
		}
	}
	slices.SortFunc(foreign, func(a, b span) int { return a.to.Compare(b.to) })

	var found []rig.Work
	for _, work := range p.work {
		var lost time.Time
		at := p.admitted(work)
		if n := sort.Search(len(foreign), func(i int) bool { return foreign[i].to.After(at) }); n > 0 {
			lost = foreign[n-1].from
		}
		if !slices.ContainsFunc(own, func(s span) bool { return s.from.Before(work.Time) && s.to.After(lost) }) {
			found = append(found, work)
		}
	}
	return found
}

// checkElectedCode excuses the time that a process takes to exit when it wakes without the Lease. No
// gate stops this code meanwhile, on a stock manager either.
func checkElectedCode(processes []processRecord, lockWrites []lockWrite) finding {
	f := finding{promise: "Code that waits for Elected stops before the Lease changes hands"}
	acts := 0
	for _, p := range processes {
		acts += len(p.acts)
		for _, act := range workWithoutLock(processRecord{name: p.name, work: p.acts}, lockWrites) {
			if !slices.ContainsFunc(p.suspensions, func(s span) bool { return act.Time.After(s.from) && act.Time.Before(s.to.Add(time.Second)) }) {
				f.violate("%s acted at %s, when the audit log has the Lease in other hands", p.name, clock(act.Time))
			}
		}
	}
	if acts == 0 {
		f.violate("there are no acts to check")
	}
	f.covered = fmt.Sprintf("%d acts", acts)
	return f
}

// handlerSkew allows for the reconciler and the timer hearing of a deletion on goroutines of their
// own. It is half the shortest interval.
const handlerSkew = 500 * time.Millisecond

func checkRunsAfterDeletion(processes []processRecord) finding {
	f := finding{promise: "No run starts for an object after its replica has seen its deletion"}
	deletions := 0
	for _, p := range processes {
		seen := map[types.UID]time.Time{}
		for _, work := range p.work {
			at, deleted := seen[work.UID]
			switch {
			case work.Kind == rig.Cleanup && !deleted:
				seen[work.UID] = work.Time
			case work.Kind == rig.Run && deleted && p.admitted(work).Sub(at) > handlerSkew:
				f.violate("%s saw the deletion of %s at %s, and ran it at %s", p.name, work.UID, clock(at), clock(work.Time))
			}
		}
		deletions += len(seen)
	}
	f.covered = fmt.Sprintf("%d deletions seen", deletions)
	return f
}

func checkSlots(h history) finding {
	f := finding{promise: "and no slot was rotated twice"}
	type slot struct {
		secret types.UID
		number int64
	}
	values := map[slot]string{}
	for _, v := range h.values {
		schedule, known := h.slots[v.owner]
		if !known {
			continue // it has been retained, and has no owner
		}
		s := slot{v.secret, int64(v.rotatedAt.Sub(schedule.start) / schedule.interval)}
		if earlier, filled := values[s]; filled && earlier != v.value {
			f.violate("%s got a second value in slot %d, at %s", v.owner, s.number, clock(v.rotatedAt))
		}
		values[s] = v.value
	}
	if len(values) == 0 {
		f.violate("the audit log has no rotation")
	}
	f.covered = fmt.Sprintf("%d rotations in the audit log", len(values))
	return f
}

func checkExits(processes []processRecord) finding {
	f := finding{promise: "Every SIGTERM ends in an exit within the pod's grace, and nothing crashes"}
	var took []time.Duration
	var lostLease, endedTerm, failedSetUp int
	for _, p := range processes {
		if p.terminated {
			took = append(took, p.exitTook)
		}
		if terms := termsOf(p); p.exitsWithTerm && !p.sharded && len(terms) > 1 {
			f.violate("%s should have exited with term %d, and worked in term %d", p.name, terms[0].number, terms[1].number)
		}
		leaseLost := strings.Contains(exitLine(p.lastWords), peering.ErrLeaseLost.Error())
		switch {
		case p.terminated && p.exitTook >= rig.PodGrace:
			f.violate("%s was still running %s after SIGTERM", p.name, rig.PodGrace)
		case p.killed, p.terminated && p.exitErr == nil:
		case strings.Contains(p.lastWords, "goroutine "):
			f.violate("%s crashed: %s", p.name, lastLine(p.lastWords))
		case !p.ranManager:
			failedSetUp++ // controller-runtime cannot build a manager without the API server
		case p.exitsWithTerm && (leaseLost || strings.Contains(exitLine(p.lastWords), "at the end of its term")):
			endedTerm++
		case len(p.suspensions) > 0 && leaseLost:
			lostLease++ // it woke with work under way and no Lease, and must not go on
		default:
			f.violate("%s exited (%v): %s", p.name, p.exitErr, lastLine(p.lastWords))
		}
	}
	f.covered = fmt.Sprintf("%d SIGTERMs, the slowest exit after %s; %d exits at the end of a term, %d on waking without the Lease, %d while setting up",
		len(took), slices.Max(append(took, 0)).Round(time.Millisecond), endedTerm, lostLease, failedSetUp)
	return f
}

// exitLine returns the line with the error of the manager's Start. Other goroutines may still log after it.
func exitLine(lastWords string) string {
	for line := range strings.Lines(lastWords) {
		if strings.Contains(line, `"error":"peering: `) {
			return line
		}
	}
	return lastLine(lastWords)
}

func lastLine(text string) string {
	text = strings.TrimSpace(text)
	return cmp.Or(text[strings.LastIndexByte(text, '\n')+1:], "nothing logged")
}
