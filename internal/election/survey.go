package election

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	coordinationv1 "k8s.io/api/coordination/v1"

	"github.com/tenure-operator/tenure/internal/shard"
)

// Election is what the Leases of one election say.
type Election struct {
	Name string
	// Lock is never nil, but may not exist.
	Lock *Lock
	// Candidates are sorted best first. Some may be dead: one reading cannot tell.
	Candidates []*Candidate
	// Assignment is nil unless sharded replicas hold the lock, and their assignment can be read.
	Assignment *shard.Assignment
	// Problems has an error for each malformed Lease.
	Problems []error
}

// Survey sorts the Leases of one namespace into elections, by name, and skips those that belong to
// none. A lock that only stock replicas have written lacks [Label], so pass all the Leases there are.
func Survey(leases []coordinationv1.Lease) []*Election {
	elections := map[string]*Election{}
	named := func(name string) *Election {
		if elections[name] == nil {
			elections[name] = &Election{Name: name, Lock: &Lock{}}
		}
		return elections[name]
	}

	assignments := map[*Election]*AssignmentLease{}
	for i := range leases {
		switch lease := &leases[i]; lease.Labels[roleLabel] {
		case roleAssignment:
			election := named(cmp.Or(lease.Annotations[electionKey], lease.Labels[Label]))
			var err error
			assignments[election], err = DecodeAssignment(lease)
			if err != nil {
				election.Problems = append(election.Problems, err)
			}
		case roleLock:
			named(lease.Name)
		case roleCandidate:
			election := named(cmp.Or(lease.Annotations[electionKey], lease.Labels[Label]))
			if candidate, err := DecodeCandidate(election.Name, lease); err != nil {
				election.Problems = append(election.Problems, err)
			} else {
				election.Candidates = append(election.Candidates, candidate)
			}
		}
	}
	for i := range leases {
		if election := elections[leases[i].Name]; election != nil {
			var err error
			election.Lock, err = DecodeLock(&leases[i])
			if err != nil {
				election.Problems = append(election.Problems, err)
			}
		}
	}
	for _, election := range elections {
		if stored := assignments[election]; stored != nil && stored.IsInForce(election.Lock) {
			election.Assignment = stored.Plan
		}
		slices.SortFunc(election.Candidates, func(a, b *Candidate) int {
			return cmp.Or(cmp.Compare(b.rank(), a.rank()), cmp.Compare(a.Identity, b.Identity), cmp.Compare(a.Name, b.Name))
		})
	}
	return slices.SortedFunc(maps.Values(elections), func(a, b *Election) int { return cmp.Compare(a.Name, b.Name) })
}

// Holds reports whether the lock is in c's name.
func (c *Candidate) Holds(lock *Lock) bool {
	return lock.Instance == c.Instance && lock.Holder == c.Identity
}

// evictedFrom reports whether someone else freed the lock while it was in c's name.
func (c *Candidate) evictedFrom(lock *Lock) bool {
	return lock.Evicted() && lock.Former.Instance == c.Instance && lock.Former.Holder == c.Identity
}

// Why says in one line why c waits. It is empty if c holds the lock.
func (e *Election) Why(c *Candidate) string {
	if c.Holds(e.Lock) {
		return ""
	}
	var best, holder *Candidate
	for _, other := range e.Candidates {
		if best == nil && other.Outranks(c) {
			best = other
		}
		if other.Holds(e.Lock) {
			holder = other
		}
	}
	switch {
	case e.Lock.Holder != GroupHolder || best != nil || c.Heartbeat == nil || c.NotReady != "":
		return why(c, e.Lock, best, holder)
	case e.Assignment == nil:
		return whyNoAssignment
	case c.Heartbeat.Settings != e.Assignment.String():
		return whySettingsDiffer(e.Assignment.String(), c.Heartbeat.Settings)
	case e.Assignment.Member(c.Instance) == nil && len(e.Assignment.Members) >= shard.MaxMembers:
		return whyFull
	case keepsCrashing(e.Assignment, c.Identity):
		return whyCrashing
	default:
		return whyNoShare
	}
}

// why quotes all that others wrote, since the result goes to terminals. best is the best candidate
// that outranks c and holder is the holder's candidate; either may be nil.
func why(c *Candidate, lock *Lock, best, holder *Candidate) string {
	switch {
	case lock.Frozen && lock.Evicted():
		return fmt.Sprintf("frozen by %q: %q", lock.Former.Holder, lock.Reason)
	case lock.Frozen:
		return fmt.Sprintf("frozen by %q: %q", lock.Holder, lock.Reason)
	case best != nil && best.Freeze:
		return fmt.Sprintf("%q asks for a freeze: %q", best.Identity, best.Reason)
	case best != nil:
		return fmt.Sprintf("outranked by %q with priority %d", best.Identity, best.Priority)
	case c.NotReady != "":
		return fmt.Sprintf("not ready: %q", c.NotReady)
	case lock.Evicted():
		return fmt.Sprintf("someone else freed the lock of %q; waiting for that peer to drain, or for its lease to expire", lock.Former.Holder)
	case lock.Holder == "":
		return "taking the free lock"
	case lock.Holder == UnknownHolder || c.Holds(lock):
		return "the lock was deleted and put back; waiting for it to expire"
	case lock.Holder == GroupHolder:
		return "sharded replicas hold the lock; waiting until they have all drained or left"
	case lock.Instance == "":
		return fmt.Sprintf("held by %q, which is not a Tenure peer and does not hand over", lock.Holder)
	case lock.Holder == c.Identity:
		return fmt.Sprintf("held by another process with the identity %q", lock.Holder)
	case holder == nil:
		return fmt.Sprintf("waiting for %q to release the lock, or for it to expire", lock.Holder)
	case c.Outranks(holder):
		return fmt.Sprintf("waiting for %q to drain and hand over", lock.Holder)
	default:
		return fmt.Sprintf("held by %q with priority %d", lock.Holder, holder.Priority)
	}
}
