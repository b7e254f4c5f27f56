package election_test

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"time"

	"github.com/tenure-operator/tenure/internal/election"
	"github.com/tenure-operator/tenure/internal/shard"
)

const (
	// balanced is when the shares must be even, and quiet how long nothing may move after that.
	balanced = calm + 10*lease
	quiet    = 2 * lease
)

// shardState is the part of a world that only sharded replicas need.
type shardState struct {
	assignment *election.AssignmentLease
	// shardWork has the leader's first. It is for the count of the replicas that last worked.
	shardWork []shardWork
	busy      int
	// highestShardTerm is what the term of whoever works next with other settings must exceed.
	highestShardTerm, termFloor int64
	lastBegan                   time.Duration
}

type shardWork struct {
	worker, last *replica
	term         int64
}

// emptyWorld has no replicas and no faults.
func emptyWorld(seed uint64, flaw flaw, tally *tally) *world {
	w := &world{tally: tally, rng: rand.New(rand.NewPCG(seed, 1)), flaw: flaw, lock: &election.Lock{}, deletedAt: -2 * lease}
	w.assignment = &election.AssignmentLease{}
	return w
}

func newShardedWorld(seed uint64, flaw flaw, tally *tally) *world {
	w := emptyWorld(seed, flaw, tally)
	w.runsLong = seed%16 == 0
	w.hasStock = w.chance(0.3)
	w.deletesLock = !w.hasStock && w.chance(0.5)
	w.trouble = w.rng.Float64() * 0.3
	count, replicas := 1+w.rng.IntN(12), 1+w.rng.IntN(4)
	if w.chance(0.08) {
		count, replicas = 1+w.rng.IntN(40), 1+w.rng.IntN(16)
	}
	for i := range replicas {
		s := w.slotLike(count, i)
		if i > 0 && w.chance(0.2) {
			s = w.slotLike(w.otherCount(count), i)
		}
		s.essential = i == 0
		w.at(w.upTo(lease>>w.rng.IntN(5)), func() { w.start(s) })
	}
	for range 2 + w.rng.IntN(8) {
		w.at(w.upTo(calm), func() { w.injectShardFault(count) })
	}
	w.at(calm, w.endFaults)
	return w
}

// otherCount returns another count of shards, or 0 for a replica that has none.
func (w *world) otherCount(count int) int { return (count + 1) * (w.rng.IntN(3) / 2) }

func (w *world) slotLike(count, i int) slot {
	s := slot{identity: "peer" + strconv.Itoa(i), duration: lease, shards: count, stock: count == 0 && w.hasStock && w.chance(0.6)}
	s.proves = w.chance(0.6)
	if w.chance(0.3) {
		s.barrier = w.upTo(lease / 3)
	}
	if !s.stock && w.chance(0.1) {
		s.priority = 1
	}
	if !s.stock && !w.deletesLock && w.chance(0.1) {
		s.duration = 10 * time.Second
	}
	return s
}

func (w *world) injectShardFault(count int) {
	switch w.rng.IntN(12) {
	case 0:
		w.rollouts++
		w.rollOut(count)
	case 1:
		w.changesOfSettings++
		w.rollOut(w.otherCount(count))
		if w.chance(0.5) {
			w.rollbacks++
			w.at(w.faultEnd(2*lease), func() { w.rollOut(count) })
		}
	case 2:
		if w.assignment.Exists() && w.chance(0.5) {
			w.deletedAssignments++
			w.storeAssignment(&election.AssignmentLease{})
		} else if len(w.candidates) > 0 {
			w.deletedHeartbeats++
			w.deleteCandidate(w.candidates[w.rng.IntN(len(w.candidates))].Name, "")
		}
	case 3:
		// They can still write their heartbeats, and a replica of another kind can take the lock.
		until := w.faultEnd(6 * lease)
		for _, r := range w.replicas {
			if r.shards == count {
				r.forbiddenUntil = until
			}
		}
	default:
		w.injectFault()
	}
}

// rollOut replaces the replicas one by one, before the faults end.
func (w *world) rollOut(count int) {
	at := w.now
	for i, old := range slices.Clone(w.replicas) {
		if old.freeze > 0 || old.replaced {
			continue
		}
		at = min(at+w.upTo(lease/3), calm)
		w.at(at, func() {
			if old.dead || old.replaced {
				return
			}
			s := w.slotLike(count, i)
			s.essential, old.essential, old.replaced = old.essential, false, true
			w.start(s)
			w.at(w.faultEnd(lease/3), old.stop)
		})
	}
}

// runSharded checks that every key soon has an owner once the faults have ended, and in a long run
// that the shares become even and stay as they are.
func (w *world) runSharded() error {
	for w.err == nil {
		at := w.queue[len(w.queue)-1].at
		// Work that a fault has doomed is over after one lease duration, and does not count.
		w.recovered = w.recovered || at > calm+lease && w.everyKeyHasOwner()
		switch {
		case w.recovered && !w.runsLong:
			return nil
		case !w.recovered && at > calm+recovery:
			return fmt.Errorf("some keys have no owner %s after the faults ended", at-calm)
		case at > balanced+quiet:
			return w.checkBalance()
		}
		w.advance()
	}
	return w.err
}

func (w *world) everyKeyHasOwner() bool {
	return w.worker != nil || w.busy > 0 && w.busy == len(w.shardWork)
}

func (w *world) checkBalance() error {
	switch {
	case !w.everyKeyHasOwner():
		return fmt.Errorf("some keys have no owner at %s", w.now)
	case w.worker != nil:
		return w.checkBestWorks()
	case w.lastBegan > balanced:
		return fmt.Errorf("a shard moved at %s", w.lastBegan)
	}
	leader := w.shardWork[0].worker
	var shares []int
	for _, r := range w.replicas {
		share := w.shareOf(r)
		switch {
		case r.priority > leader.priority && !r.stock:
			return fmt.Errorf("%s leads although %s outranks it", leader, r)
		case r.priority == leader.priority && r.shards == leader.shards:
			shares = append(shares, share)
		case share > 0:
			return fmt.Errorf("%s has shards although %s leads", r, leader)
		}
	}
	w.balances++
	if slices.Max(shares)-slices.Min(shares) > 1 {
		return fmt.Errorf("the shares are %v", shares)
	}
	return nil
}

func (w *world) shareOf(r *replica) (share int) {
	for _, work := range w.shardWork[1:] {
		if work.worker == r {
			share++
		}
	}
	return share
}

func (w *world) fail(format string, args ...any) {
	if w.err == nil {
		w.err = fmt.Errorf(format, args...)
	}
}

func (w *world) beginTerm(r *replica, term election.ShardTerm) {
	w.shardTerms++
	w.lastBegan = w.now
	w.beginShardWork(r, term.Shard)
	if w.err != nil {
		return
	}
	work := &w.shardWork[term.Shard-shard.Leader]
	if last := max(work.term, w.termFloor, int64(w.lastTerm)); term.Number <= last && !w.deletesLock && w.flaw == intact {
		w.fail("term %d of shard %d follows term %d", term.Number, term.Shard, last)
	}
	if work.last != nil && work.last != r && term.Shard != shard.Leader {
		w.moves++
	}
	work.last, work.term = r, term.Number
	w.highestShardTerm = max(w.highestShardTerm, term.Number)
}

func (w *world) beginShardWork(r *replica, number int) {
	if len(w.shardWork) != r.shards+1 {
		w.checkNoShardWork(r.String())
		w.shardWork, w.busy, w.termFloor = make([]shardWork, r.shards+1), 0, w.highestShardTerm
	}
	work := &w.shardWork[number-shard.Leader]
	if other := cmp.Or(w.worker, work.worker); other != nil && other != r {
		w.fail("%w at %s on shard %d: %s and %s", errOverlap, w.now, number, other, r)
	}
	if work.worker == nil {
		w.busy++
	}
	work.worker = r
	r.logf("works on %d", number)
}

// checkNoShardWork is for work on every key.
func (w *world) checkNoShardWork(who string) {
	if i := slices.IndexFunc(w.shardWork, func(s shardWork) bool { return s.worker != nil }); i >= 0 {
		w.fail("%w at %s on shard %d: %s and %s", errOverlap, w.now, i+shard.Leader, w.shardWork[i].worker, who)
	}
}

func (w *world) endShardWork(r *replica, number int) {
	if i := number - shard.Leader; i < len(w.shardWork) && w.shardWork[i].worker == r {
		w.shardWork[i].worker = nil
		w.busy--
		r.logf("rests on %d", number)
	}
}

// writeCandidate is the server's create or update of a heartbeat. It returns nil for a conflict.
func (w *world) writeCandidate(write *election.Candidate) *election.Candidate {
	var uid, version string
	if i := w.findCandidate(write.Name); i >= 0 {
		uid, version = w.candidates[i].Heartbeat.UID, w.candidates[i].Version
	}
	if (write.Version != version || write.Heartbeat.UID != uid) && w.flaw != noPreconditions {
		return nil
	}
	if uid == "" {
		created, beat := *write, *write.Heartbeat
		write, created.Heartbeat, beat.UID = &created, &beat, w.next()
	}
	if w.trace != nil {
		w.trace("%9.3fs heartbeat of #%s at %d: %q %+v", w.now.Seconds(), write.Name, w.serial+1, write.NotReady, *write.Heartbeat)
	}
	return w.storeCandidate(write)
}

// writeAssignment returns nil for a conflict.
func (w *world) writeAssignment(write *election.AssignmentLease) *election.AssignmentLease {
	if (write.Version != w.assignment.Version || write.UID != w.assignment.UID) && w.flaw != noPreconditions {
		return nil
	}
	w.assignmentWrites++
	stored := *write
	stored.Version = w.next()
	stored.UID = cmp.Or(stored.UID, stored.Version)
	w.storeAssignment(&stored)
	return &stored
}

func (w *world) storeAssignment(assignment *election.AssignmentLease) {
	w.assignment = assignment
	version := cmp.Or(assignment.Version, w.next())
	if w.trace != nil && assignment.Plan != nil {
		w.trace("%9.3fs assignment %s/%s: %s", w.now.Seconds(), assignment.UID, version, assignment.Plan.Encode())
	} else if w.trace != nil {
		w.trace("%9.3fs the assignment is deleted", w.now.Seconds())
	}
	for _, r := range w.replicas {
		if r.member != nil {
			r.notify(candidateWatch, func(now election.Instant) { r.member.WatchedAssignment(now, assignment, version) })
		}
	}
}
