package election

import (
	"slices"
	"time"

	"github.com/tenure-operator/tenure/internal/shard"
	"github.com/tenure-operator/tenure/internal/versions"
)

// leavingReason is why a member that drains is not ready, so that it outranks nobody.
const leavingReason = "it is leaving"

// Heartbeat is what the candidate Lease of a [Member] has in addition. It is stored in clusters and
// read by other versions: add to it, and never change a field.
type Heartbeat struct {
	// UID is the Lease's. In a write it is a precondition, as the candidate's Version is.
	UID string `json:"-"`
	// Epoch changes whenever anyone but the member has changed or deleted the Lease. No heartbeat of
	// the epoch before can succeed after that.
	Epoch uint32 `json:"seat"`
	// Serial numbers the member's writes, so that it knows one whose reply was lost.
	Serial uint64 `json:"serial"`
	// Settings is the text of the member's [shard.Settings].
	Settings string `json:"settings"`
	// Fenced is written by another member, once the heartbeat has not changed for its duration.
	Fenced bool `json:"fenced,omitempty"`
	// Sharded names the controllers and timers that the member shards.
	Sharded []string `json:"sharded,omitempty"`
	// Asks is 0 unless the member has too few shards, and its cache has just caught up. Then it is above the
	// terms of all its grants, so the next grant ends the request. It is nil from a release that never asks.
	Asks *int64 `json:"asks,omitempty"`
	// Draining has the shards that are slow to drain. It is for people; no decision uses it.
	Draining []int `json:"draining,omitempty"`
}

// heartbeats is what a Member knows of its own heartbeats.
type heartbeats struct {
	epoch  uint32
	serial uint64
	// uid and version are those of the Lease when it was last read, and empty if there was none.
	uid, version string
	// pending are the recent heartbeats that may have landed, and confirmed those that have, oldest first.
	pending, confirmed []sentHeartbeat
	// steadySince is when heartbeats began to succeed without a long gap.
	steadySince Instant
	// unechoed is the version of a heartbeat that the watch has yet to show. The member has waited for it since
	// unechoedSince, when the last one that the watch had shown was lastEcho.
	unechoed, lastEcho string
	unechoedSince      Instant
	// announcedDraining is the length of Draining in the last heartbeat.
	announcedDraining int
	sharded           []string
}

type sentHeartbeat struct {
	epoch   uint32
	serial  uint64
	sent    Instant
	version string
}

// HeartbeatWritten answers [MemberActions.Heartbeat]. stored is the reply if the outcome is Written.
// After a conflict it is the result of a get, or nil if that failed. A Lease that is missing has no
// Version, and one that is unreadable has a zero Epoch.
func (m *Member) HeartbeatWritten(now Instant, outcome Outcome, stored *Candidate) {
	m.settle(&m.ownWrites, now, outcome == Written || stored != nil && m.ownWrites.failures == 0)
	if outcome == Forbidden && m.working == 0 {
		m.ownWrites.retryAt = now + m.timing.Refused().Delay(m.ownWrites.failures)
	}
	if m.working > 0 {
		// Backing off must not use up the time that is left.
		m.ownWrites.retryAt = min(m.ownWrites.retryAt, now+max((m.deadline-now)/2, m.timing.RenewDeadline/100))
	}
	if outcome != Written {
		m.heartbeatAt = 0
	}
	if stored == nil {
		return
	}

	beat := stored.Heartbeat
	i := slices.IndexFunc(m.pending, func(h sentHeartbeat) bool { return h.serial == beat.Serial && h.epoch == beat.Epoch })
	unbroken := i >= 0 && beat.Epoch == m.epoch && !beat.Fenced && (m.uid == "" || m.uid == beat.UID)
	m.uid, m.version = beat.UID, stored.Version
	if !unbroken {
		m.epoch, m.pending = m.epoch+1, nil
		return
	}
	landed := m.pending[i]
	landed.version, m.pending = stored.Version, m.pending[i+1:]
	if outcome == Written {
		m.answered, m.latency = now, now-landed.sent
	}
	if len(m.confirmed) == 0 || now-m.confirmed[len(m.confirmed)-1].sent > m.timing.RenewDeadline {
		m.steadySince = now
	}
	m.confirmed = append(slices.DeleteFunc(m.confirmed, func(h sentHeartbeat) bool { return now > h.sent+m.holdFor }), landed)
	if m.unechoedSince == Never {
		m.unechoed, m.lastEcho, m.unechoedSince = landed.version, m.echoed, now
	}
}

// SetSharded names the controllers that this member shards. Call it before the first step.
func (m *Member) SetSharded(names []string) { m.sharded = names }

// ShardedElsewhere names, in order, the controllers that other live replicas with the same settings shard.
// It has [shard.AllControllers] for a replica of a release that does not say, and shards every one.
func (m *Member) ShardedElsewhere(now Instant) (names []string) {
	for _, r := range m.others {
		if beat := r.Heartbeat; beat != nil && !beat.Fenced && now < r.expires && beat.Settings == m.settingsText() {
			names = append(names, beat.Sharded...)
			if beat.Asks == nil {
				names = append(names, shard.AllControllers)
			}
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// Slept says that the member's clock may have stood still for some time, as in a suspended machine. That
// brings its deadline forward. It shortens no wait for others, since a wall clock may simply have been set.
func (m *Member) Slept(d time.Duration) {
	for _, beats := range [][]sentHeartbeat{m.pending, m.confirmed} {
		for i := range beats {
			beats[i].sent -= d
		}
	}
	m.covered, m.deadline, m.heartbeatAt = max(m.covered-d, longAgo), max(m.deadline-d, longAgo), 0
}

// newestHeartbeatOf returns when the last good heartbeat of an epoch was sent.
func (m *Member) newestHeartbeatOf(epoch uint32) Instant {
	for _, h := range slices.Backward(m.confirmed) {
		if h.epoch == epoch {
			return h.sent
		}
	}
	return longAgo
}

// newestHeartbeatUpTo returns the send time of this member's latest heartbeat that is no newer than version.
// The lock's writer had seen that version, so it wrote the lock after that heartbeat was sent.
func (m *Member) newestHeartbeatUpTo(version string) Instant {
	for _, h := range slices.Backward(m.confirmed) {
		if h.sent <= m.covered {
			break
		}
		// The times matter after etcd was restored, when an old version may be the higher.
		if h.sent <= m.changed && (h.version == version || versions.IsOlder(h.version, version)) {
			return h.sent
		}
	}
	return longAgo
}

// hasHeartbeat reports whether the current epoch has a heartbeat that is good for some time yet.
func (m *Member) hasHeartbeat(now Instant) bool {
	return now < m.newestHeartbeatOf(m.epoch)+m.timing.Deadline()
}

func (m *Member) stepHeartbeat(now Instant) {
	m.checkEcho(now)
	if !m.maySend(&m.ownWrites, now) {
		return
	}
	switch {
	case m.stopping && m.running == 0 && m.isOutOfGroup():
		if m.announced {
			m.ownWrites.busy, m.withdrawing, m.actions.Withdraw = true, true, true
		}
	case m.lock == nil || m.assignment == nil || m.withdrawing:
		// A replica that cannot read the election must not ask the holder to give way.
	case m.due(now, m.heartbeatAt) || m.announcedDraining == 0 && m.draining > 0 && m.due(now, m.drainBegan+m.timing.briefly()) ||
		m.announcedDraining > 0 && m.draining == 0:
		m.sendHeartbeat(now)
	}
}

func (m *Member) sendHeartbeat(now Instant) {
	if m.uid == "" {
		m.epoch++ // of two creates, the second may land after the first was deleted
	}
	m.serial++
	heartbeat := *m.self
	heartbeat.Version = m.version
	heartbeat.Heartbeat = &Heartbeat{UID: m.uid, Epoch: m.epoch, Serial: m.serial, Settings: m.settingsText(), Sharded: m.sharded, Asks: new(m.asks)}
	if m.draining > 0 && now >= m.drainBegan+m.timing.briefly() {
		heartbeat.Heartbeat.Draining = m.inPhase(Draining)
	}
	if m.stopping {
		heartbeat.NotReady = leavingReason
	}
	m.pending = append(slices.DeleteFunc(m.pending, func(h sentHeartbeat) bool { return now > h.sent+m.holdFor }),
		sentHeartbeat{epoch: m.epoch, serial: m.serial, sent: now})
	m.ownWrites.busy, m.announced, m.announcedDraining = true, true, len(heartbeat.Heartbeat.Draining)
	m.heartbeatAt, m.orders.Heartbeat = now+m.timing.renewEvery(), &heartbeat
}

// checkEcho replaces a watch that has not shown this member's own heartbeat.
func (m *Member) checkEcho(now Instant) {
	switch {
	case m.unechoedSince == Never:
	case m.echoed == m.unechoed || m.echoed != m.lastEcho && versions.IsOlder(m.unechoed, m.echoed):
		m.unechoedSince = Never
	case m.due(now, m.unechoedSince+m.timing.renewEvery()):
		m.actions.RereadCandidates, m.unechoedSince = true, Never
	}
}
