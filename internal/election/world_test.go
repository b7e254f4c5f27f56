package election_test

import (
	"cmp"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"

	"github.com/tenure-operator/tenure/internal/election"
	"github.com/tenure-operator/tenure/internal/shard"
)

const (
	// lease is the longest lease duration of any replica.
	lease = 15 * time.Second
	// calm is when the faults end: partitions heal, late requests have landed, drains and freezes are over.
	calm = 3 * lease
	// recovery is the stated time from then until a replica works.
	recovery = 3 * lease
	// settled is when the best replica must be the one. Only some seeds run that long.
	settled = calm + 12*lease
	// drift is how far each clock's rate may be off.
	drift = 0.03
)

var errOverlap = errors.New("two at work")

// flaw is a part of the protocol that a run leaves out.
type flaw int

const (
	intact flaw = iota
	noFencing
	noDrain
	noAbandon
	noPreconditions
	noInstances
	noMemory
	noEvictionWait
	noLockDeadline
	noHeartbeatFence
	noWaitForMissing
	noTermMemory
	noProof
	noPauseAfterDeath
	noCheckOfTheHolder
	noCheckOfTheWriter
)

// tally proves that the faults happened.
type tally struct {
	terms, stockTerms, drains, fences, abandoned, crashes, partitions, pauses  int
	lostReplies, lateWrites, freezes, deletedLocks, silences, resignations     int
	slowReplies, resentWrites, polls, pollerTerms, evictions                   int
	shardTerms, moves, fencedHeartbeats, deletedAssignments, deletedHeartbeats int
	rollouts, rollbacks, changesOfSettings, balances                           int
	restartsInPlace, proofs, slowBarriers, stalls, crashLoops, cancellations   int
	requests, events, assignmentWrites, failures                               int
}

// world is an API server, its replicas and the network between them, in simulated time.
type world struct {
	*tally
	rng   *rand.Rand
	flaw  flaw
	trace func(string, ...any)
	err   error

	now   time.Duration
	queue []event
	// A stock replica creates a missing lock at once, so a run has those or deletes the lock, not both.
	hasStock, deletesLock, runsLong bool
	// trouble is the share of messages that are lost or late.
	trouble float64
	// Until slowUntil every request takes slowRequest to arrive, and every reply slowReply.
	slowUntil, slowRequest, slowReply time.Duration

	// lock is also in stockLease, with its annotations, if a stock replica wrote it last.
	stockLease *coordinationv1.Lease
	lock       *election.Lock
	// The lock was last deleted at deletedAt, and would have lasted for up to deletedFor.
	deletedAt, deletedFor time.Duration
	candidates            []*election.Candidate
	serial                int

	replicas  []*replica
	worker    *replica
	lastTerm  int32
	recovered bool

	shardState
	podState
}

type event struct {
	at time.Duration
	do func()
}

func newWorld(seed uint64, flaw flaw, tally *tally) *world {
	w := &world{tally: tally, rng: rand.New(rand.NewPCG(seed, 0)), flaw: flaw, lock: &election.Lock{}, deletedAt: -2 * lease, runsLong: seed%50 == 0}
	w.hasStock = w.chance(0.3)
	w.deletesLock = !w.hasStock && w.chance(0.5)
	w.trouble = w.rng.Float64() * 0.3
	for i := range 2 + w.rng.IntN(6) {
		s := slot{identity: "peer" + strconv.Itoa(w.rng.IntN(8)), priority: w.rng.Int32N(3), duration: lease, stock: w.hasStock && w.chance(0.4), essential: i == 0}
		if !s.stock && !w.deletesLock && w.chance(0.1) {
			s.duration = 10 * time.Second
		}
		s.proves = w.chance(0.6)
		s.poller = !s.stock && w.chance(0.15)
		w.at(w.upTo(lease), func() { w.start(s) })
	}
	for range 2 + w.rng.IntN(8) {
		w.at(w.upTo(calm), w.injectFault)
	}
	w.at(calm, w.endFaults)
	return w
}

func (w *world) run() error {
	for w.err == nil {
		if len(w.queue) == 0 {
			return errors.New("every replica has stopped for good")
		}
		next := w.queue[len(w.queue)-1]
		// Work that a fault has doomed is over after one lease duration, and does not count.
		if recovered := next.at > calm+lease && w.worker != nil; recovered && !w.runsLong {
			return nil
		} else if recovered && next.at > settled {
			return w.checkBestWorks()
		} else if recovered {
			w.recovered = true
		}
		if next.at > calm+recovery && !w.recovered || next.at > settled+lease {
			return fmt.Errorf("nobody works %s after the faults ended", next.at-calm)
		}
		w.advance()
	}
	return w.err
}

// advance runs the next event.
func (w *world) advance() {
	next := w.queue[len(w.queue)-1]
	w.queue, w.now = w.queue[:len(w.queue)-1], next.at
	next.do()
}

func (w *world) checkBestWorks() error {
	for _, r := range w.replicas {
		if !r.stock && !w.worker.stock && !r.poller && !w.worker.poller && r.priority > w.worker.priority {
			return fmt.Errorf("%s works although %s outranks it", w.worker, r)
		}
	}
	return nil
}

// at keeps the queue sorted with the next event last, and events of one instant in their order.
// Most events are for the next moment, so this beats a heap. The race detector would only slow it.
//
//go:norace
func (w *world) at(at time.Duration, do func()) {
	at = max(at, w.now)
	w.queue = append(w.queue, event{})
	i := len(w.queue) - 1
	for ; i > 0 && w.queue[i-1].at <= at; i-- {
		w.queue[i] = w.queue[i-1]
	}
	w.queue[i] = event{at, do}
}

func (w *world) chance(p float64) bool { return w.rng.Float64() < p }

func (w *world) upTo(d time.Duration) time.Duration { return time.Duration(w.rng.Int64N(int64(d))) }

// faultEnd is up to d from now, and not after the faults end.
func (w *world) faultEnd(d time.Duration) time.Duration {
	return max(min(w.now+w.upTo(d), calm), w.now)
}

func (w *world) next() string {
	w.serial++
	return strconv.Itoa(w.serial)
}

func (w *world) log(who fmt.Stringer, what string) {
	if w.trace != nil {
		w.trace("%9.3fs %s %s", w.now.Seconds(), who, what)
	}
}

func (w *world) beginWork(r *replica) {
	if w.worker != nil && w.worker != r && w.err == nil {
		w.err = fmt.Errorf("%w at %s: %s and %s", errOverlap, w.now, w.worker, r)
	}
	if w.shardWork != nil {
		w.checkNoShardWork(r.String())
		w.shardWork, w.busy = nil, 0
	}
	w.worker = r
	w.log(r, "works")
}

func (w *world) endWork(r *replica) {
	if w.worker == r {
		w.worker = nil
		w.log(r, "rests")
	}
	for number := shard.Leader; number < r.shards; number++ {
		w.endShardWork(r, number)
	}
}

func (w *world) injectFault() {
	if len(w.replicas) == 0 {
		return
	}
	r := w.replicas[w.rng.IntN(len(w.replicas))]
	if w.worker != nil && w.chance(0.5) {
		r = w.worker
	}
	switch w.rng.IntN(16) {
	case 0:
		r.crash()
	case 1:
		if w.chance(0.3) && r.freeze == 0 {
			second := r.slot // in the same Pod, while the first lives
			second.essential = false
			w.start(second)
		} else {
			r.stop()
		}
	case 2, 3:
		r.partition(w.faultEnd(3 * lease))
	case 4:
		until := w.faultEnd(2 * lease)
		for _, r := range w.replicas {
			r.partition(until)
		}
	case 5:
		r.pause(w.faultEnd(2 * lease))
	case 6:
		w.silences++
		r.watches[w.rng.IntN(2)].open = false
	case 7:
		r.forbiddenUntil = w.faultEnd(3 * lease)
	case 8:
		w.start(slot{identity: "freeze", duration: lease, freeze: election.WholeSeconds(1 + w.upTo(2*lease))})
		w.at(w.faultEnd(2*lease), w.resume)
	case 9:
		r.resign()
	case 10:
		w.slowDown(w.faultEnd(3*lease), w.upTo(stockRequestTimeout))
	case 11:
		w.releaseWrongly()
	case 12:
		w.crashInALoop(r, w.upTo(lease/3), w.upTo(lease/2), w.faultEnd(3*lease))
	case 13:
		r.stop()
		w.at(w.faultEnd(100*time.Millisecond), r.crash) // during its release, perhaps
	default:
		w.deleteLease()
	}
}

// slowDown adds latency to every exchange, before the server acts, after it, or both.
func (w *world) slowDown(until, latency time.Duration) {
	w.slowUntil, w.slowRequest = until, latency*time.Duration(w.rng.IntN(3))/2
	w.slowReply = latency - w.slowRequest
}

func (w *world) deleteLease() {
	if w.deletesLock && w.lock.Exists() {
		w.deletedLocks++
		w.deletedAt, w.deletedFor = w.now, max(w.deletedFor, lease)
		if w.lock.Holder == election.GroupHolder {
			w.deletedFor = w.lock.Duration
		}
		w.storeLock(&election.Lock{})
		if w.chance(0.5) {
			w.at(w.faultEnd(lease), w.deleteLease)
		}
	} else if len(w.candidates) > 0 {
		w.deleteCandidate(w.candidates[w.rng.IntN(len(w.candidates))].Name, "")
	}
}

func (w *world) endFaults() {
	for _, r := range slices.Clone(w.replicas) {
		if r.freeze > 0 {
			r.exit()
		}
	}
	w.resume()
}

func (w *world) resume() {
	if w.lock.Frozen {
		w.writeLock(w.lock.Released())
	}
}

// writeLock is the server's create or update. It returns nil for a conflict.
func (w *world) writeLock(write *election.Lock) *election.Lock {
	if (write.Version != w.lock.Version || write.UID != w.lock.UID) && w.flaw != noPreconditions {
		return nil
	}
	stored := *write
	stored.Version = w.next()
	if !write.Exists() {
		stored.UID = stored.Version
	}
	if stored.Frozen && stored.Holder != "" {
		w.freezes++
		w.checkNoShardWork("a freeze")
		if w.worker != nil && w.err == nil {
			w.err = fmt.Errorf("%w at %s: %s and a freeze", errOverlap, w.now, w.worker)
		}
	}
	w.storeLock(&stored)
	return &stored
}

func (w *world) storeLock(lock *election.Lock) {
	w.lock, w.stockLease = lock, nil
	version := cmp.Or(lock.Version, w.next())
	if w.trace != nil {
		w.trace("%9.3fs lock %s/%s: %q %q term %d", w.now.Seconds(), lock.UID, lock.Version, lock.Holder, lock.Instance, lock.Term)
	}
	for _, r := range w.replicas {
		r.notify(lockWatch, func(now election.Instant) {
			r.read(lock, func() { r.machine.WatchedLock(now, lock, version) })
		})
	}
}

func (w *world) storeCandidate(write *election.Candidate) *election.Candidate {
	stored := *write
	stored.Version = w.next()
	if i := w.findCandidate(stored.Name); i >= 0 {
		w.candidates[i] = &stored
	} else {
		w.candidates = append(w.candidates, &stored)
	}
	for _, r := range w.replicas {
		r.notify(candidateWatch, func(now election.Instant) { r.machine.SawCandidate(now, &stored) })
	}
	return &stored
}

func (w *world) deleteCandidate(name, version string) election.Outcome {
	i := w.findCandidate(name)
	if i < 0 {
		return election.Written
	}
	if version != "" && w.candidates[i].Version != version {
		return election.Conflicted
	}
	w.candidates = slices.Delete(w.candidates, i, i+1)
	for _, r := range w.replicas {
		r.notify(candidateWatch, func(election.Instant) { r.machine.SawCandidateGone(name) })
	}
	return election.Written
}

func (w *world) findCandidate(name string) int {
	return slices.IndexFunc(w.candidates, func(c *election.Candidate) bool { return c.Name == name })
}
