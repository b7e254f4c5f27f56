package election_test

import (
	"time"

	"github.com/tenure-operator/tenure/internal/election"
)

// podState is the processes that have ever run, by the identity of their Pod.
type podState struct{ processes map[string][]*replica }

// crash is SIGKILL.
func (r *replica) crash() {
	if r.dead {
		return
	}
	r.crashes++
	if r.now >= r.pausedUntil && r.leasesOutlast(election.AfterDeath) {
		r.lingers = r.upTo(election.AfterDeath * 9 / 10)
	}
	r.exit()
}

// leasesOutlast reports whether nobody could succeed the replica within d, but for a proof of its death.
func (r *replica) leasesOutlast(d time.Duration) bool {
	switch {
	case r.stock || r.machine.Stopping():
		return false
	case r.member != nil:
		return r.clock()+d < r.member.Deadline() && !r.member.Yields()
	default:
		return r.phase == election.Active && r.clock()+d < r.machine.Renewed()+r.timing.Deadline()
	}
}

// crashInALoop kills r now, and each later process of its Pod after life, until the end.
func (w *world) crashInALoop(r *replica, life, pause, end time.Duration) {
	if r.dead || r.freeze > 0 {
		return
	}
	w.crashLoops++
	s := r.slot
	r.essential, r.replaced = false, true
	r.crash()
	w.at(min(w.now+pause, end), func() {
		next := w.start(s)
		if w.now+life < end {
			w.at(w.now+life+time.Millisecond, func() { w.crashInALoop(next, life, pause, end) })
		}
	})
}

// lookForTheDead tells a new process of the earlier ones of its Pod that have ended.
func (r *replica) lookForTheDead() {
	if r.processes == nil {
		r.processes = map[string][]*replica{}
	}
	earlier := r.processes[r.identity]
	if len(earlier) > 0 {
		r.restartsInPlace++
	}
	if !r.proves {
		return
	}
	r.processes[r.identity] = append(earlier, r)
	pause := election.AfterDeath
	if r.flaw == noPauseAfterDeath {
		pause = 0
	}
	for _, other := range earlier {
		if other.dead || r.flaw == noProof {
			r.proofs++
			r.tell(r.now+pause, func(election.Instant) { r.machine.KnowDead(other.instance) })
		}
	}
}

// misread applies the flaws that take a lock for a dead peer's when it is not.
func (r *replica) misread(lock *election.Lock) {
	if r.flaw == noCheckOfTheHolder && lock.Former != nil {
		r.tell(r.now, func(election.Instant) { r.machine.AssumeFormerHolds() })
	}
	if r.flaw == noCheckOfTheWriter && lock.Serial == 0 {
		r.tell(r.now, func(election.Instant) { r.machine.AssumeHolderWrote() })
	}
}
