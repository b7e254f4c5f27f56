package election_test

import (
	"fmt"
	"slices"
	"time"

	"github.com/tenure-operator/tenure/internal/election"
)

// slot is what a replica keeps across restarts.
type slot struct {
	identity string
	priority int32
	duration time.Duration
	interval time.Duration
	stock    bool
	// poller is a peer whose lists and watches never work.
	poller bool
	// freeze is the length of the freeze, if this is one.
	freeze time.Duration
	// essential is set for one slot, which always restarts.
	essential bool
	// shards is the count of a sharded replica.
	shards int
	// proves is true if its processes can tell that earlier ones of their Pod have ended.
	proves bool
	// barrier is how long its cache takes to catch up, besides faults.
	barrier time.Duration
}

const (
	lockWatch = iota
	candidateWatch
)

// replica is one process. It does for a Machine what the peering package does.
type replica struct {
	slot
	*world
	instance string
	born     time.Duration
	rate     float64
	dead     bool
	// lingers is how long its requests go on landing after it has ended.
	lingers time.Duration
	// replaced is true if the process is not restarted.
	replaced bool

	cutUntil, pausedUntil, forbiddenUntil time.Duration

	machine *election.Machine
	self    election.Candidate
	timing  election.Timing
	phase   election.Phase
	seen    bool
	wake    time.Duration
	watches [2]struct {
		open       bool
		generation int
		busyUntil  time.Duration
	}

	stockState
	memberState
}

func (r *replica) String() string {
	return fmt.Sprintf("%s#%s(priority %d)", r.identity, r.instance, r.priority)
}

func (w *world) start(s slot) *replica {
	r := &replica{slot: s, world: w, instance: w.next(), born: w.now, rate: 1 + drift*(2*w.rng.Float64()-1), wake: election.Never}
	r.timing = election.Timing{LeaseDuration: s.duration, RenewInterval: s.interval}.WithDefaults()
	if w.chance(0.5) || s.shards > 0 && w.trouble == 0 {
		r.timing = r.timing.AsHardyAsStock(r.timing.RenewDeadline, s.interval)
	}
	w.replicas = append(w.replicas, r)
	w.log(r, "starts")
	if s.stock {
		r.identity = "stock" + r.instance
		r.poll()
		return r
	}

	r.self = election.Candidate{Name: r.instance, Identity: s.identity, Instance: r.instance, Priority: s.priority}
	timing := r.timing
	switch w.flaw {
	case noFencing:
		timing.RenewDeadline = time.Hour
		if s.shards > 0 {
			timing = r.timing
			timing.Slack = time.Hour
		}
	case noInstances:
		r.self.Instance = "same"
	}
	switch {
	case s.freeze > 0:
		r.machine = election.NewFreeze(r.self, timing, s.freeze)
	case s.shards > 0:
		r.becomeMember(timing)
	default:
		r.machine = election.New(r.self, timing)
	}
	if w.chance(0.2) {
		r.machine.SetNotReady("warming up")
		r.tell(w.faultEnd(2*lease), func(election.Instant) { r.machine.SetNotReady("") })
	}
	r.list(lockWatch)
	r.list(candidateWatch)
	r.lookForTheDead()
	return r
}

func (r *replica) clock() election.Instant { return election.Instant(float64(r.now-r.born) * r.rate) }

// when is the world's time just after the replica's clock shows at.
func (r *replica) when(at election.Instant) time.Duration {
	return r.born + time.Duration(float64(at)/r.rate) + time.Microsecond
}

func (r *replica) exit() {
	if r.dead {
		return
	}
	r.dead = true
	r.at(r.now+r.lingers, func() { r.endWork(r) })
	if r.lingers == 0 {
		r.endWork(r)
	}
	r.log(r, "exits")
	r.replicas = slices.DeleteFunc(r.replicas, func(other *replica) bool { return other == r })
	if r.essential || r.freeze == 0 && !r.replaced && r.chance(0.7) {
		r.at(r.faultEnd(lease>>(r.rng.IntN(2)*6)), func() { r.start(r.slot) })
	}
}

func (r *replica) stop() {
	r.log(r, "is told to stop")
	if r.stock {
		r.stopStock()
		return
	}
	r.tell(r.now, func(election.Instant) {
		if r.member != nil {
			r.member.Stop()
		}
		r.machine.Stop()
	})
}

// resign is what a holder does when its cache cannot catch up.
func (r *replica) resign() {
	if r.stock {
		return
	}
	r.tell(r.now, func(election.Instant) {
		if r.phase == election.Active {
			r.resignations++
			r.log(r, "resigns")
		}
		if r.member != nil {
			r.decline()
			r.failsUntil = r.faultEnd(3 * lease)
		}
		r.machine.Resign()
		r.machine.SetNotReady("the cache is behind")
		r.tell(r.faultEnd(2*lease), func(election.Instant) { r.machine.SetNotReady("") })
	})
}

func (r *replica) partition(until time.Duration) {
	r.partitions++
	r.log(r, "is cut off")
	r.cutUntil = max(r.cutUntil, until)
	// Otherwise the connection survives, and its events come late.
	if !r.stock && r.chance(0.7) {
		r.list(lockWatch)
		r.list(candidateWatch)
	}
}

// pause is SIGSTOP. What a process does between waking and its next look at the clock is outside
// the guarantee, so its work counts again only if that look finds the term still good.
func (r *replica) pause(until time.Duration) {
	if r.stock {
		return
	}
	r.pauses++
	r.log(r, "is paused")
	r.pausedUntil = max(r.pausedUntil, until)
	r.endWork(r)
	r.tell(until, func(election.Instant) {
		r.step()
		if !r.dead && (r.phase == election.Active || r.phase == election.Draining) {
			r.beginWork(r)
		}
		if !r.dead && r.member != nil {
			r.resumeShards()
		}
	})
}

// tell gives the replica an input at a time, or when it wakes.
func (r *replica) tell(at time.Duration, input func(election.Instant)) {
	r.at(at, func() { r.deliver(input) })
}

func (r *replica) deliver(input func(election.Instant)) {
	switch {
	case r.dead:
	case r.now < r.pausedUntil:
		r.tell(r.pausedUntil, input)
	default:
		input(r.clock())
		if !r.stock && !r.dead {
			r.step()
		}
	}
}

// transit returns when a message sent at a time arrives, and whether it does.
func (r *replica) transit(sent time.Duration) (time.Duration, bool) {
	arrives := max(sent, r.cutUntil) + time.Millisecond + r.upTo(20*time.Millisecond)
	switch {
	case sent >= calm:
		return arrives, true
	case sent < r.cutUntil:
		return min(arrives, calm-1), r.chance(0.2)
	case r.chance(r.trouble):
		return min(arrives+r.upTo(lease>>r.rng.IntN(4)), calm-1), r.chance(0.6)
	default:
		return min(arrives, calm-1), true
	}
}

// slowed returns when a message that would arrive at a time does, if the server is slow by latency.
func (r *replica) slowed(arrives, latency time.Duration) time.Duration {
	return max(arrives, min(arrives+latency, r.slowUntil-1))
}

// request runs serve on the server, perhaps late or never, and gives the replica either the reply
// that serve returns or, at its timeout, failed.
func (r *replica) request(serve func() func(election.Instant), failed func(election.Instant)) {
	r.requests++
	sent, timeout := r.now, r.when(r.clock()+r.timing.RequestTimeout())
	arrives, ok := r.transit(r.now)
	arrives = r.slowed(arrives, r.slowRequest)
	if !ok || arrives > timeout {
		r.tell(timeout, failed)
	}
	if !ok {
		return
	}
	r.at(arrives, func() {
		reply := serve()
		returns, ok := r.transit(r.now)
		returns = r.slowed(returns, r.slowReply)
		switch {
		case arrives > timeout:
			r.lateWrites++
		case ok && returns <= timeout:
			if returns > sent+r.timing.AttemptTimeout() {
				r.slowReplies++
			}
			r.tell(returns, reply)
		default:
			r.lostReplies++
			r.tell(timeout, failed)
		}
	})
}

// notify sends an event down a watch, in order.
func (r *replica) notify(which int, input func(election.Instant)) {
	watch := &r.watches[which]
	if !watch.open {
		return
	}
	r.events++
	arrives, _ := r.transit(r.now)
	watch.busyUntil = max(watch.busyUntil, arrives)
	generation := watch.generation
	r.at(watch.busyUntil, func() {
		if generation == watch.generation {
			r.deliver(input)
		}
	})
}

// list drops a watch and starts it again.
func (r *replica) list(which int) {
	watch := &r.watches[which]
	watch.open, watch.busyUntil = false, 0
	watch.generation++
	generation, sent, answered := watch.generation, r.clock(), false
	r.tell(r.now+time.Second, func(election.Instant) {
		switch {
		case answered || generation != watch.generation:
		case which == lockWatch:
			r.machine.LockWatchDown()
		default:
			r.machine.CannotListCandidates()
		}
	})
	if r.poller {
		return
	}
	r.requests += 2
	arrives, _ := r.transit(r.now)
	r.at(r.slowed(arrives, r.slowRequest+r.slowReply), func() {
		if generation != watch.generation {
			return
		}
		watch.open = true
		lock, all, assignment := r.lock, slices.Clone(r.candidates), r.assignment
		r.notify(which, func(now election.Instant) {
			answered = true
			if which == candidateWatch {
				r.machine.SawCandidates(now, all)
				if r.member != nil {
					r.member.ListedAssignment(now, sent, assignment)
				}
				return
			}
			r.read(lock, func() { r.machine.ListedLock(now, sent, lock) })
			r.machine.LockWatchOpened()
		})
	})
}

func (r *replica) get() {
	r.polls++
	r.request(func() func(election.Instant) {
		lock := r.lock
		return func(now election.Instant) { r.read(lock, func() { r.machine.GotLock(now, lock) }) }
	}, func(now election.Instant) { r.machine.GotLock(now, nil) })
}

// read applies the run's flaw to a reading of the lock, which give passes to the machine.
func (r *replica) read(lock *election.Lock, give func()) {
	r.seen = r.seen || lock.Exists()
	r.misread(lock)
	give()
	if r.flaw == noMemory && !lock.Exists() && r.phase == election.Standby {
		r.machine.ForgetLock()
	}
	if r.flaw == noEvictionWait {
		r.machine.ForgetEviction()
	}
}

func (r *replica) step() {
	if r.member != nil {
		r.stepMember()
		return
	}
	actions := r.machine.Step(r.clock())
	if phase := r.machine.Phase(); phase != r.phase {
		r.enter(phase)
	}
	r.perform(actions)
}

func (r *replica) perform(actions election.Actions) {
	if actions.Abandon && r.flaw != noAbandon {
		r.abandoned++
		r.exit()
		return
	}
	if actions.Done {
		r.exit()
		return
	}

	if actions.WriteLock != nil {
		r.sendLock(actions.WriteLock)
	}
	if actions.GetLock {
		r.get()
	}
	if actions.Announce != nil || actions.Withdraw {
		r.sendCandidate(actions.Announce)
	}
	if actions.Remove != nil {
		r.sendRemoval(actions.Remove)
	}
	if actions.RereadLock {
		r.list(lockWatch)
	}
	if actions.RereadCandidates {
		r.list(candidateWatch)
	}
	if actions.Wake != election.Never {
		r.wakeAt(r.when(actions.Wake))
	}
}

// wakeAt keeps an earlier timer, since a step that comes early does no harm.
func (r *replica) wakeAt(wake time.Duration) {
	if r.wake > r.now && r.wake <= wake {
		return
	}
	r.wake = wake
	r.at(wake, func() {
		if r.wake == wake {
			r.deliver(func(election.Instant) {})
		}
	})
}

func (r *replica) enter(phase election.Phase) {
	old := r.phase
	r.phase = phase
	switch phase {
	case election.Standby:
	case election.Active:
		r.terms++
		if r.poller {
			r.pollerTerms++
		}
		r.beginWork(r)
		if last := max(int64(r.lastTerm), r.highestShardTerm); int64(r.machine.Term()) <= last && !r.deletesLock && r.err == nil && r.flaw == intact {
			r.err = fmt.Errorf("term %d follows term %d", r.machine.Term(), last)
		}
		r.lastTerm = r.machine.Term()
	case election.Draining:
		r.drains++
		r.log(r, "drains")
		r.drain()
	default:
		r.fences++
		r.log(r, "is fenced")
		if old != election.Draining {
			r.drain()
		}
	}
}

func (r *replica) drain() {
	over := r.faultEnd(50 * time.Millisecond)
	if r.chance(0.4) {
		over = r.faultEnd(2 * lease)
	}
	if r.flaw == noDrain && r.phase == election.Draining {
		r.tell(r.now, func(election.Instant) { r.machine.Drained() })
		r.at(over, func() { r.endWork(r) })
		return
	}
	r.tell(over, func(election.Instant) {
		r.endWork(r)
		r.machine.Drained()
		r.phase = election.Standby
	})
}

// sendLock sends the write, and again if no reply comes in time. It answers with the first success,
// or once both have ended.
func (r *replica) sendLock(write *election.Lock) {
	pending, done := 0, false
	answer := func(outcome election.Outcome, stored *election.Lock) func(election.Instant) {
		return func(now election.Instant) {
			pending--
			if !done && (outcome == election.Written || pending == 0) {
				done = true
				r.machine.LockWritten(now, outcome, stored)
			}
		}
	}
	createsFirst := !r.seen && !write.Exists()
	send := func() {
		pending++
		r.request(func() func(election.Instant) {
			// The guarantee assumes that no replica that has never seen the lock finds it just deleted.
			if r.now < r.forbiddenUntil || createsFirst && r.now < r.deletedAt+r.deletedFor {
				return answer(election.Forbidden, nil)
			}
			if stored := r.writeLock(write); stored != nil {
				return answer(election.Written, stored)
			}
			return answer(election.Conflicted, nil)
		}, answer(election.Failed, nil))
	}
	send()
	r.tell(r.when(r.clock()+r.machine.Patience()), func(election.Instant) {
		if !done {
			r.resentWrites++
			send()
		}
	})
}

// sendCandidate withdraws if candidate is nil.
func (r *replica) sendCandidate(candidate *election.Candidate) {
	r.request(func() func(election.Instant) {
		var version string
		if candidate != nil {
			version = r.storeCandidate(candidate).Version
		} else {
			r.deleteCandidate(r.instance, "")
		}
		return func(now election.Instant) { r.machine.CandidateWritten(now, election.Written, version) }
	}, func(now election.Instant) { r.machine.CandidateWritten(now, election.Failed, "") })
}

func (r *replica) sendRemoval(dead *election.Candidate) {
	r.request(func() func(election.Instant) {
		outcome := r.deleteCandidate(dead.Name, dead.Version)
		return func(now election.Instant) { r.machine.Removed(now, outcome) }
	}, func(now election.Instant) { r.machine.Removed(now, election.Failed) })
}
