package election

import (
	"cmp"
	"math"
)

// UnknownHolder holds a deleted lock that was put back when its last holder is not known.
const UnknownHolder = "tenure.dev/unknown"

type purpose int

const (
	acquire purpose = iota
	renew
	tidy // a release or a restoration, which gives no right to work
)

// lockState is what a Machine knows of the lock.
type lockState struct {
	// lock is nil until it has been read. existed is its last version that did exist.
	lock, existed *Lock
	changed       Instant
	highestTerm   int32
	// trusted is the UID of the Lease on which this peer last had a right to the lock. On any other,
	// its name may be one that a stale peer put back while a third was at work.
	trusted string
	// replaced is the version that this peer last took the lock from.
	replaced string

	lockWrites lane
	conflicted bool
	write      lockWrite
}

type lockWrite struct {
	purpose purpose
	over    *Lock
	sent    Instant
}

// SawLock gives the machine a reading of the lock, which may not exist.
func (m *Machine) SawLock(now Instant, lock *Lock) {
	if m.lock != nil && m.lock.Version == lock.Version {
		return
	}
	if lock.Exists() && lock.Version == m.replaced {
		// A reading that the write overtook is no reason to abort the term. If it comes again, it is true.
		m.replaced = ""
		return
	}
	m.lock, m.changed = lock, now
	if m.conflicted {
		m.conflicted, m.lockWrites.failures, m.lockWrites.retryAt = false, 0, 0
	}
	if !lock.Exists() {
		return
	}

	if !m.self.Holds(lock) {
		m.Fence(now)
	} else if m.existed == nil {
		m.trusted = lock.UID // this peer created it
	}
	m.existed, m.highestTerm = lock, max(m.highestTerm, lock.Term)
	if holder := m.holder(); holder != nil {
		holder.strikes, holder.ignoredUntil = 0, 0
	}
}

// LockWritten answers [Actions.WriteLock]. stored is the server's reply, if the outcome is Written.
func (m *Machine) LockWritten(now Instant, outcome Outcome, stored *Lock) {
	write := m.write
	overtaken := m.lock != write.over
	m.settle(&m.lockWrites, now, outcome == Written || outcome == Conflicted && overtaken)
	m.conflicted = outcome == Conflicted && !overtaken
	// The first conflict may only have outrun the watch.
	m.actions.RereadLock = m.conflicted && m.lockWrites.failures > 1
	if outcome != Written {
		return
	}
	if !overtaken {
		m.SawLock(now, stored)
	}

	switch {
	case write.purpose == renew && m.inTerm() && now < m.renewed+m.timing.RenewDeadline:
		m.renewed = write.sent
	case write.purpose != acquire:
	case m.self.Freeze:
		m.froze, m.stopping = true, true
	case now < write.sent+m.timing.RenewDeadline && m.self.Holds(m.lock) && !m.mustYield(now):
		m.phase, m.term, m.renewed, m.replaced = Active, stored.Term, write.sent, write.over.Version
		m.inherited, m.marks = write.over.Marks, ""
	}
}

// owns reports whether this peer may write over the lock with no wait.
func (m *Machine) owns() bool {
	return m.lock != nil && m.self.Holds(m.lock) && m.lock.UID == m.trusted
}

func (m *Machine) stepLock(now Instant) {
	if m.inTerm() && m.self.Holds(m.lock) {
		m.trusted = m.lock.UID
	}
	if m.phase == Standby && !m.owns() {
		m.resigned = false
	}
	if m.lock == nil || m.phase == Fenced || m.froze || !m.open(&m.lockWrites, now) {
		return
	}

	switch {
	case m.inTerm():
		if !m.lock.Exists() || m.due(now, m.renewed+m.timing.RenewInterval) {
			renewal := m.claim(m.term)
			renewal.Acquired = m.existed.Acquired
			m.send(now, renew, renewal)
		}
	case m.owns() && m.mustYield(now):
		m.send(now, tidy, m.release())
	case m.stopping:
	case !m.lock.Exists() && m.existed != nil:
		m.send(now, tidy, m.restored())
	case m.owns() || m.mayTake(now):
		m.trusted = m.lock.UID
		m.send(now, acquire, m.claim(min(m.highestTerm, math.MaxInt32-1)+1))
	}
}

// mayTake reports whether the lock is free or expired, and it is this peer's turn.
func (m *Machine) mayTake(now Instant) bool {
	free := m.changed
	if replacesFreeze := m.self.Freeze && m.lock.Frozen; m.lock.Holder != "" && !replacesFreeze {
		free += cmp.Or(m.lock.Duration, m.timing.LeaseDuration)
		if !m.due(now, free) {
			return false
		}
		if holder := m.holder(); holder != nil {
			holder.expires = min(holder.expires, now) // nobody waits for a peer that let its lock expire
		}
	}

	if m.listed && m.self.NotReady == "" && m.best(now) == nil {
		return true
	}
	if !m.due(now, free+m.timing.LeaseDuration) {
		return false
	}
	m.passOver(now)
	return true
}

// restored returns the write that puts back a deleted lock. A live holder carries on with it, and
// everyone else waits for it to expire. To remember the lock instead would not do: a create has no
// version to check, so a peer with a stale view could not tell one deletion from the next.
func (m *Machine) restored() *Lock {
	last := m.existed
	// Anyone may end a freeze at once, so a stale peer must not bring one back.
	if last.Holder == "" || last.Frozen {
		return &Lock{Holder: UnknownHolder, Duration: m.timing.LeaseDuration, Term: m.highestTerm}
	}
	return &Lock{
		Holder:   last.Holder,
		Instance: last.Instance,
		Duration: max(last.Duration, m.timing.LeaseDuration),
		Term:     m.highestTerm,
		Acquired: last.Acquired,
	}
}

// release returns the write that frees the lock, with the marks if it ends the term that left them.
func (m *Machine) release() *Lock {
	release := m.lock.Released()
	if release.Term == m.term {
		release.Marks = m.marks
	}
	return release
}

func (m *Machine) claim(term int32) *Lock {
	return &Lock{
		UID:      m.lock.UID,
		Version:  m.lock.Version,
		Holder:   m.self.Identity,
		Instance: m.self.Instance,
		Duration: m.holdFor,
		Term:     term,
		Frozen:   m.self.Freeze,
		Reason:   m.self.Reason,
		stored:   m.lock.stored,
	}
}

func (m *Machine) send(now Instant, purpose purpose, lock *Lock) {
	m.lockWrites.busy = true
	m.write = lockWrite{purpose: purpose, over: m.lock, sent: now}
	m.actions.WriteLock = lock
}
