package main

import (
	"fmt"
	"slices"

	coordinationv1 "k8s.io/api/coordination/v1"

	"github.com/tenure-operator/tenure/internal/election"
	"github.com/tenure-operator/tenure/internal/shard"
	"github.com/tenure-operator/tenure/internal/testing/rig"
)

// assignmentWrite is a write of an assignment that the server did not refuse.
type assignmentWrite struct {
	lockWrite
	plan *shard.Assignment
}

func (h *history) addAssignment(lease *coordinationv1.Lease, write lockWrite) {
	for _, lock := range []string{referenceLock.Name, naiveLock.Name} {
		if !election.IsAssignment(lock, lease) {
			continue
		}
		if stored, err := election.DecodeAssignment(lease); err == nil {
			h.assignments[lock] = append(h.assignments[lock], assignmentWrite{write, stored.Plan})
		}
	}
}

// grantsOf returns the writes of the assignment as if one shard had a lock of its own.
func grantsOf(writes []assignmentWrite, number int) []lockWrite {
	grants := make([]lockWrite, len(writes))
	for i, write := range writes {
		grants[i] = write.lockWrite
		grants[i].holder, grants[i].term = rig.OwnerOf(write.plan, number), write.plan.Grant(number).Term
	}
	return grants
}

// checkShardTerms is checkTerms for each shard. All work must also lie within a hold of the group on the lock.
func checkShardTerms(processes []processRecord, h history, lock string, lockWrites []lockWrite, layout shard.Layout) finding {
	f := finding{promise: "No two replicas start work in overlapping terms of a shard"}
	var pieces, unplaced, terms int
	for number := range layout.Count {
		var inShard []processRecord
		for _, p := range processes {
			p.work = slices.DeleteFunc(slices.Clone(p.work), func(work rig.Work) bool {
				key, known := h.keys[work.UID]
				return !known || layout.Of(key) != number
			})
			if len(p.work) > 0 {
				inShard, pieces, terms = append(inShard, p), pieces+len(p.work), terms+len(termsOf(p))
			}
		}
		if len(inShard) == 0 {
			continue // no namespace falls into it
		}
		for _, violation := range checkTerms(inShard, grantsOf(h.assignments[lock], number)).violations {
			f.violate("in shard %d, %s", number, violation)
		}
	}

	for _, p := range processes {
		name := p.name
		p.name, unplaced = election.GroupHolder, unplaced+len(p.work)
		for _, work := range workWithoutLock(p, lockWrites) {
			f.violate("%s logged %q at %s, when the audit log has the lock out of the group's hands", name, work.Kind, clock(work.Time))
		}
	}
	// A crash of the server can keep the creation of an object out of the audit log.
	unplaced -= pieces
	if pieces == 0 || unplaced > pieces/10 {
		f.violate("there are %d records to check, and %d whose shard is not known", pieces, unplaced)
	}
	f.covered = fmt.Sprintf("%d pieces of work in %d terms, against %d writes of the assignment", pieces, terms, len(h.assignments[lock]))
	return f
}

// checkElectedCodeIfAny allows for a run in which the one pod with such code never becomes the leader.
func checkElectedCodeIfAny(processes []processRecord, leaderGrants []lockWrite) finding {
	f := checkElectedCode(processes, leaderGrants)
	if !slices.ContainsFunc(processes, func(p processRecord) bool { return len(p.acts) > 0 }) {
		f.violations = nil
	}
	return f
}
