package election

import (
	"cmp"
	"math"
	"slices"
	"time"
)

// UnknownHolder holds a deleted lock that was put back when its last holder is not known.
const UnknownHolder = "tenure.dev/unknown"

// longestUnreadyWait bounds how long a peer that is not ready leaves a free lock to others. It may
// be waiting for something that only a leader installs, and must lead before its controllers time out.
const longestUnreadyWait = 15 * time.Second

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
	// heldLast says that the last holder that was seen is this peer.
	heldLast bool
	// evictedUntil is when the lease runs out of a peer whose lock someone else freed.
	evictedUntil Instant

	lockWrites requestSeries
	conflicted bool
	write      lockWrite
	// unconfirmed has the recent claims that may have landed or may still land, oldest first.
	unconfirmed []lockWrite
	// latency is how long the last good write took.
	latency time.Duration
}

type lockWrite struct {
	serial  uint64
	purpose purpose
	over    *Lock
	sent    Instant
}

// SawLock gives the machine a reading of the lock, which may not exist, and takes it to be the newest.
// [Machine.WatchedLock], [Machine.ListedLock] and [Machine.GotLock] first drop readings that are not.
func (m *Machine) SawLock(now Instant, lock *Lock) {
	if m.lock != nil && m.lock.Version == lock.Version {
		return
	}
	if lock.Exists() && lock.Version == m.replaced {
		// This reading was under way when the peer took the lock, so it must not abort the term. A second one is believed.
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
	m.noteEviction(now, lock)
	m.existed, m.newest, m.highestTerm = lock, lock.Version, max(m.highestTerm, lock.Term)
	if lock.Holder != "" {
		m.heldLast = m.self.Holds(lock)
	}
	if holder := m.holder(); holder != nil {
		holder.missedTurns, holder.ignoredUntil = 0, 0
	}
	if m.self.Holds(lock) {
		m.confirm(now, lock.Serial, lock)
	}
}

// noteEviction works out how long a peer whose lock someone else freed may still work. The wait
// outlasts a stock replica's taking and releasing that lock meanwhile.
func (m *Machine) noteEviction(now Instant, lock *Lock) {
	last := m.existed
	switch {
	case lock.Former == nil || lock.Former.Instance == m.self.Instance && lock.UID == m.trusted:
		m.evictedUntil = 0
	case !lock.Evicted():
		if last != nil && last.Frozen {
			m.evictedUntil = 0 // a freeze does no work
		}
	default:
		duration := lock.Former.Duration
		if duration == 0 && last != nil && last.Instance == lock.Former.Instance && !last.Frozen {
			duration = last.Duration
		}
		m.evictedUntil = now + cmp.Or(duration, m.timing.LeaseDuration)
	}
}

// LockWritten answers [Actions.WriteLock]. stored is the server's reply, if the outcome is Written.
func (m *Machine) LockWritten(now Instant, outcome Outcome, stored *Lock) {
	write := m.write
	overtaken := m.lock != write.over
	m.settle(&m.lockWrites, now, outcome == Written || outcome == Conflicted && overtaken)
	m.conflicted = outcome == Conflicted && !overtaken
	m.mustGet = m.mustGet || m.conflicted
	// The first conflict may only have outrun the watch.
	m.actions.RereadLock = m.conflicted && m.lockWrites.failures > 1
	if m.inTerm() {
		// Backing off must not use up the time that is left for a renewal.
		left := m.renewed + m.timing.Deadline() - now
		m.lockWrites.retryAt = min(m.lockWrites.retryAt, now+max(left/2, m.timing.RenewDeadline/100))
	}
	if outcome != Written {
		return
	}
	m.answered, m.latency = now, now-write.sent
	if !overtaken {
		m.SawLock(now, stored)
	}
	m.confirm(now, write.serial, stored)
}

// confirm acts on the first proof that a write has landed: its reply, or a reading that shows it.
func (m *Machine) confirm(now Instant, serial uint64, stored *Lock) {
	i := slices.IndexFunc(m.unconfirmed, func(w lockWrite) bool { return w.serial == serial })
	if i < 0 {
		return
	}
	write := m.unconfirmed[i]
	m.unconfirmed = m.unconfirmed[i+1:]

	switch {
	case write.purpose == renew && m.inTerm() && now < m.renewed+m.timing.Deadline():
		m.renewed = write.sent
	case write.purpose != acquire || m.phase != Standby:
	case m.self.Freeze:
		m.froze = true
		m.Stop()
	case now < write.sent+m.timing.Deadline() && m.self.Holds(m.lock) && !m.mustYield(now):
		m.phase, m.term, m.renewed, m.replaced = Active, stored.Term, write.sent, write.over.Version
	}
}

// Patience is how long to wait for the reply to a write of the lock before it counts as hung. It
// grows with the server's latency, so that a slow server does not get every write twice.
func (m *Machine) Patience() time.Duration {
	return min(max(m.timing.AttemptTimeout(), m.latency*5/4), m.timing.RequestTimeout())
}

// owns reports whether this peer may write over the lock with no wait.
func (m *Machine) owns() bool {
	return m.lock != nil && (m.self.Holds(m.lock) || m.self.evictedFrom(m.lock)) && m.lock.UID == m.trusted
}

func (m *Machine) stepLock(now Instant) {
	if m.inTerm() && m.self.Holds(m.lock) {
		m.trusted = m.lock.UID
	}
	if m.phase == Standby && !m.owns() {
		m.resigned = false
	}
	if m.lock == nil || m.phase == Fenced || m.froze || !m.maySend(&m.lockWrites, now) {
		return
	}

	switch {
	case m.inTerm():
		if !m.lock.Exists() || m.due(now, m.renewed+m.timing.renewEvery()) {
			renewal := m.claim(m.term)
			renewal.Acquired = m.existed.Acquired
			m.send(now, renew, renewal)
		}
	case m.stopping && m.keepsLock:
	case m.owns() && m.mustYield(now):
		m.send(now, tidy, m.lock.Released())
	case m.stopping:
	case m.deadHoldsLock():
		m.send(now, tidy, m.lock.Released())
	case !m.lock.Exists() && m.existed != nil:
		m.send(now, tidy, m.restored())
	case m.owns() || m.mayTake(now):
		m.trusted = m.lock.UID
		m.send(now, acquire, m.claim(min(m.highestTerm, math.MaxInt32-1)+1))
	}
}

// mayTake reports whether the lock is free or expired, and it is this peer's turn.
func (m *Machine) mayTake(now Instant) bool {
	free := m.freeAt()
	if free > m.changed {
		if !m.due(now, free) {
			return false
		}
		if holder := m.holder(); holder != nil {
			holder.expires = min(holder.expires, now) // nobody waits for a peer that let its lock expire
		}
	}

	if m.self.NotReady != "" && !m.due(now, free+min(m.timing.LeaseDuration, longestUnreadyWait)) ||
		m.mustWaitForOthers(now, free) && !m.due(now, free+m.timing.LeaseDuration) {
		return false
	}
	m.passOver(now)
	return true
}

// freeAt is when nobody can be working under the lock any more, unless it changes.
func (m *Machine) freeAt() Instant {
	switch {
	case m.self.Freeze && m.lock.Frozen:
		return m.changed
	case m.lock.Holder != "":
		return max(m.evictedUntil, m.changed+cmp.Or(m.lock.Duration, m.timing.LeaseDuration))
	default:
		return max(m.evictedUntil, m.changed)
	}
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
	// The write that failed may have landed, and then this one will conflict.
	m.mustGet = m.mustGet || m.lockWrites.failures > 0 && m.lock == m.write.over && m.inTerm()
	m.lockWrites.busy = true
	m.write = lockWrite{serial: m.write.serial + 1, purpose: purpose, over: m.lock, sent: now}
	if purpose == tidy {
		m.unconfirmed = nil // after a release, an earlier claim gives no right to work
	} else {
		lock.Serial = m.write.serial
		m.unconfirmed = slices.DeleteFunc(m.unconfirmed, func(w lockWrite) bool { return now >= w.sent+m.timing.Deadline() })
		m.unconfirmed = append(m.unconfirmed, m.write)
	}
	m.actions.WriteLock = lock
}
