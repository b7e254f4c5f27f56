package election

import (
	"slices"

	"github.com/tenure-operator/tenure/internal/backoff"
)

// candidacy is what a Machine knows of its own candidate Lease and of the others'.
type candidacy struct {
	listed bool
	others []*otherPeer
	// othersVersion grows whenever a peer may have been added or removed.
	othersVersion int
	// unlistable is true from when a list of the candidates fails or is slow until one arrives.
	unlistable bool
	// rechecked is the last free lock for which the candidates were listed again.
	rechecked *Lock

	ownWrites requestSeries
	// announced is true while this peer's Lease may exist.
	announced, withdrawing bool
	heartbeatAt            Instant
	// written is the version of the last heartbeat, and echoed the last that the watch has shown.
	written, echoed string

	removals requestSeries
	removing *Candidate
}

// otherPeer is the candidate of another peer, and what this one has learnt about it.
type otherPeer struct {
	*Candidate
	expires Instant
	// A peer that did not take a free lock in its turn is ignored until it has written again and ignoredUntil has come.
	passedOver   bool
	ignoredUntil Instant
	missedTurns  int
}

// SetNotReady says why this peer cannot work, or with "" that it can.
func (m *Machine) SetNotReady(reason string) {
	if reason == m.self.NotReady {
		return
	}
	// A new reason alone can wait for the next heartbeat.
	if reason == "" || m.self.NotReady == "" {
		m.heartbeatAt = 0
	}
	self := *m.self
	self.NotReady = reason
	m.self = &self
}

// SawCandidates gives the machine a list of all the candidates.
func (m *Machine) SawCandidates(now Instant, all []*Candidate) {
	m.listed, m.unlistable = true, false
	m.dropOthers(func(r *otherPeer) bool {
		return !slices.ContainsFunc(all, func(c *Candidate) bool { return c.Name == r.Name })
	})
	for _, candidate := range all {
		m.SawCandidate(now, candidate)
	}
}

// CannotListCandidates says that a list of the candidates has failed or is slow. The peer then
// campaigns without it, as a stock replica does.
func (m *Machine) CannotListCandidates() { m.unlistable = true }

// SawCandidate gives the machine a new or changed candidate.
func (m *Machine) SawCandidate(now Instant, candidate *Candidate) {
	if candidate.Name == m.self.Name {
		m.echoed = candidate.Version
		return
	}
	i := slices.IndexFunc(m.others, func(r *otherPeer) bool { return r.Name == candidate.Name })
	if i < 0 {
		m.others = append(m.others, &otherPeer{Candidate: candidate, expires: now + candidate.Duration})
		m.othersVersion++
		return
	}
	r := m.others[i]
	if r.Version == candidate.Version {
		return
	}
	if now >= r.expires {
		r.missedTurns, r.ignoredUntil = 0, 0 // it had lost contact, which is no reason to distrust it
	}
	r.Candidate, r.expires, r.passedOver = candidate, now+candidate.Duration, false
}

// SawCandidateGone tells the machine that a candidate was deleted or has become unreadable.
func (m *Machine) SawCandidateGone(name string) {
	if name == m.self.Name {
		m.heartbeatAt, m.echoed = 0, m.written
	}
	m.dropOthers(func(r *otherPeer) bool { return r.Name == name })
}

func (m *Machine) dropOthers(drop func(*otherPeer) bool) {
	m.others = slices.DeleteFunc(m.others, drop)
	m.othersVersion++
}

// CandidateWritten answers [Actions.Announce], with the stored version, and [Actions.Withdraw].
func (m *Machine) CandidateWritten(now Instant, outcome Outcome, version string) {
	m.settleOptional(&m.ownWrites, now, outcome)
	if m.stopping && !m.withdrawing {
		m.ownWrites = requestSeries{} // a failed heartbeat must not delay the exit
	}
	if outcome != Written {
		m.heartbeatAt = 0
		if m.withdrawing && outcome == Forbidden {
			m.announced = false // the permission will not come in the few seconds that leaving takes
		}
		return
	}
	m.announced, m.written, m.answered = !m.withdrawing, version, now
}

// Removed answers [Actions.Remove].
func (m *Machine) Removed(now Instant, outcome Outcome) {
	m.settleOptional(&m.removals, now, outcome)
	m.actions.RereadCandidates = outcome == Conflicted
	if outcome == Written {
		m.dropOthers(func(r *otherPeer) bool { return r.Candidate == m.removing })
	}
}

func (m *Machine) stepCandidacy(now Instant) {
	if (m.phase == Active || len(m.dead) > 0) && m.maySend(&m.removals, now) {
		m.removeDead(now)
	}
	if !m.maySend(&m.ownWrites, now) {
		return
	}
	switch {
	case m.stopping:
		if m.announced {
			m.ownWrites.busy, m.withdrawing, m.actions.Withdraw = true, true, true
		}
	case m.lock == nil || !m.listed:
		// A peer that cannot read the election must not ask the holder to give way.
	case m.due(now, m.heartbeatAt):
		if routine := m.heartbeatAt != 0; routine && m.echoed != m.written {
			// The watch has not shown this peer's last heartbeat, so it may be dead. A standby writes nothing
			// that would test the lock's watch in the same way, so that one is replaced too.
			m.actions.RereadCandidates, m.actions.RereadLock = true, true
		}
		m.ownWrites.busy, m.announced, m.actions.Announce = true, true, m.self
		m.actions.OnlyIfDeletable = !m.mayOutrank()
		m.heartbeatAt = now + m.timing.LeaseDuration
	}
}

// mayOutrank reports whether this peer's candidate can change who leads. If not, a peer that may not
// delete Leases creates none. A peer with no candidate most likely has priority 0.
func (m *Machine) mayOutrank() bool {
	return m.self.rank() != 0 || slices.ContainsFunc(m.others, func(r *otherPeer) bool { return r.rank() < 0 })
}

// mustWaitForOthers reports whether a lock that has been free since free is for another peer to take.
func (m *Machine) mustWaitForOthers(now, free Instant) bool {
	switch {
	case m.best(now) == nil:
		return !m.listed && !m.unlistable
	case m.heldLast:
		return true // this peer gave way, and must not take the lock back from a peer that is only slow
	case m.rechecked == m.lock:
		return !m.unlistable
	case m.due(now, free+m.timing.briefly()):
		// The better peer may have left without the watch showing it.
		m.rechecked, m.unlistable, m.actions.RereadCandidates = m.lock, false, true
	}
	return true
}

func (m *Machine) removeDead(now Instant) {
	for _, r := range m.others {
		if m.isDead(r.Instance) || m.phase == Active && m.due(now, r.expires) {
			m.removals.busy, m.removing, m.actions.Remove = true, r.Candidate, r.Candidate
			return
		}
	}
}

// best returns the best of the candidates to which this peer must give way, or nil.
func (m *Machine) best(now Instant) *Candidate {
	var best *Candidate
	for _, r := range m.others {
		if m.blocks(now, r) && (best == nil || r.Outranks(best) || !best.Outranks(r.Candidate) && m.lock != nil && r.Holds(m.lock)) {
			best = r.Candidate
		}
	}
	return best
}

func (m *Machine) blocks(now Instant, r *otherPeer) bool {
	return r.Outranks(m.self) && !r.passedOver && !m.due(now, r.expires) && m.due(now, r.ignoredUntil)
}

// passOver stops giving way to peers that left the lock free for a lease duration. Those below the
// best were only waiting their turn, so their next heartbeat clears them. The best are dead or
// broken, and are ignored for longer each time, or a broken one would evict the holder at every heartbeat.
func (m *Machine) passOver(now Instant) {
	best := m.best(now)
	penalty := backoff.Exponential{Initial: 4 * m.timing.LeaseDuration, Max: 64 * m.timing.LeaseDuration}
	for _, r := range m.others {
		if !m.blocks(now, r) {
			continue
		}
		r.passedOver = true
		if !best.Outranks(r.Candidate) {
			r.missedTurns++
			r.ignoredUntil = now + penalty.Delay(r.missedTurns)
		}
	}
}

// holder returns the peer that holds the lock or was evicted from it, or nil.
func (m *Machine) holder() *otherPeer {
	for _, r := range m.others {
		if r.Holds(m.lock) || r.evictedFrom(m.lock) {
			return r
		}
	}
	return nil
}
