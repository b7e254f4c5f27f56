package election

import (
	"time"

	"github.com/tenure-operator/tenure/internal/versions"
)

// lockReads is how a Machine keeps its view of the lock current. It relies on the watch while that
// works, and otherwise polls with get, as the stock election does.
type lockReads struct {
	// newest is the version of the last reading that had one, which may be that of a deletion.
	newest string
	// watchDown is true while the watch cannot be opened.
	watchDown bool
	// watchBehind is true once a get has shown a change that the open watch had not. If it stays
	// true, the watch is replaced at rewatchAt.
	watchBehind bool
	rewatchAt   Instant

	gets    requestSeries
	getSent Instant
	// mustGet asks for one get, because the peer's view may be why its writes fail.
	mustGet bool
}

// LockWatchOpened says that the watch on the lock is open.
func (m *Machine) LockWatchOpened() { m.watchDown, m.watchBehind = false, false }

// LockWatchDown says that listing or watching the lock has failed or is slow.
func (m *Machine) LockWatchDown() { m.watchDown = true }

// WatchedLock gives the machine an event of the watch. version is the event's, so a deletion has one too.
func (m *Machine) WatchedLock(now Instant, lock *Lock, version string) {
	if version == m.newest || versions.IsOlder(version, m.newest) {
		if version == m.newest && now < m.changed+m.timing.briefly() {
			m.watchBehind = false
		}
		return
	}
	m.watchBehind = false
	m.SawLock(now, lock)
	m.newest = version
}

// ListedLock gives the machine the result of a list that was sent at sent.
func (m *Machine) ListedLock(now, sent Instant, lock *Lock) {
	// A read that was sent after the last known change is believed even if its version is lower, which
	// happens when etcd is restored. The first reading that shows the lock always counts, or the peer would create it.
	if m.lock == nil || sent >= m.changed || versions.IsOlder(m.newest, lock.Version) || lock.Exists() && m.existed == nil {
		m.SawLock(now, lock)
	}
}

// GotLock answers [Actions.GetLock]. lock is nil if the request failed.
func (m *Machine) GotLock(now Instant, lock *Lock) {
	m.settle(&m.gets, now, lock != nil)
	if lock == nil {
		return
	}
	old := m.lock
	m.ListedLock(now, m.getSent, lock)
	if m.lock != old && !m.watchBehind {
		m.watchBehind, m.rewatchAt = true, now+m.timing.LeaseDuration
	}
}

func (m *Machine) stepReads(now Instant) {
	if m.watchBehind && !m.watchDown && m.due(now, m.rewatchAt) {
		m.actions.RereadLock, m.rewatchAt = true, now+m.timing.LeaseDuration
	}
	if m.maySend(&m.gets, now) && (m.mustGet || m.writeIsOverdue(now) || m.pollIsDue(now)) {
		m.gets.busy, m.getSent, m.mustGet, m.actions.GetLock = true, now, false, true
	}
}

// writeIsOverdue reports whether to look for a write that may have landed although no reply has come.
func (m *Machine) writeIsOverdue(now Instant) bool {
	overdue := m.write.sent + m.Patience()
	return m.lockWrites.busy && m.lock == m.write.over && m.getSent < overdue && m.due(now, overdue)
}

// pollIsDue reports whether a standby must get the lock. A holder learns enough from its renewals.
func (m *Machine) pollIsDue(now Instant) bool {
	next := m.getSent + m.timing.PollInterval()
	switch {
	case m.phase != Standby || m.stopping || m.lockWrites.busy:
		return false
	case m.lock == nil:
		return m.watchDown && (m.gets.failures == 0 || m.due(now, next))
	case m.watchDown || m.watchBehind:
		return m.due(now, next)
	case m.lock.Frozen:
		// A freeze is not renewed, so silence says nothing about the watch.
		return m.due(now, max(m.changed, m.getSent)+m.timing.LeaseDuration)
	default:
		return m.due(now, max(next, m.changed+m.longestSilence()))
	}
}

// longestSilence is how long a working watch may show nothing of a lock whose holder is alive. It
// assumes that a holder with a longer lease renews less often in proportion.
func (m *Machine) longestSilence() time.Duration {
	scale := max(1, float64(m.lock.Duration)/float64(m.timing.LeaseDuration))
	return time.Duration(scale*float64(m.timing.renewEvery())) + max(m.timing.renewEvery()/8, m.timing.briefly())
}
