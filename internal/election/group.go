package election

import (
	"math"
	"slices"
	"strconv"
	"time"

	"github.com/tenure-operator/tenure/internal/versions"
)

// GroupHolder holds the lock for all the members of a sharded election.
const GroupHolder = "tenure.dev/shards"

const (
	// longAgo is an Instant to which any duration may be added without reaching the present.
	longAgo Instant = math.MinInt64 / 2
	// reservedTerms is how far the lock's term number is kept ahead of the shards'. No shard's term is
	// ever above the lock's, so whoever takes the lock next has a higher term than any of them.
	reservedTerms = 64
)

// group is what a Member knows of the group's hold on the lock.
type group struct {
	// joined is the group that this member last trusted, since joinedAt.
	joined   groupID
	joinedAt Instant
	// covered is the send time of this member's latest heartbeat that is known to precede a renewal of the
	// lock. The lock is valid for at least its duration from then.
	covered Instant
	// claims are the groups that this member has tried to found since the lock last changed hands.
	claims    []groupClaim
	foundings int
}

// groupID has the UID of the assignment's Lease, because one that is created again says nothing of who works.
type groupID struct{ name, assignmentUID string }

type groupClaim struct {
	name      string
	firstTerm int64
}

// groupRenewEvery is the time between renewals of a group's lock. With its own heartbeats, the member
// that renews then makes fewer requests than a stock leader.
func (t Timing) groupRenewEvery() time.Duration { return t.renewEvery() * 4 / 3 }

// groupLeaseDuration is one renewal longer than a heartbeat's, because a member can date a renewal only
// by a heartbeat of its own that came before. The extra fifth is for clocks that run unevenly.
func (t Timing) groupLeaseDuration() time.Duration {
	return WholeSeconds(t.LeaseDuration + t.groupRenewEvery()*6/5)
}

// trusts reports whether the lock is held by a group that this member may work in.
func (m *Member) trusts() bool {
	plan := m.Assignment()
	return plan != nil && plan.Settings == m.settings
}

// mayStayJoined is false once the group is known to have lost the lock or its assignment. A deleted
// lock is no loss yet, since it is put back.
func (m *Member) mayStayJoined() bool {
	plan := m.assignment.Plan
	return plan != nil && m.joined == groupID{plan.Group, m.assignment.UID} &&
		(!m.lock.Exists() || m.lock.Holder == GroupHolder && m.lock.Instance == m.joined.name)
}

// stepStanding works out until when this member may work.
func (m *Member) stepStanding(now Instant) {
	lost := m.joined != groupID{} && !m.mayStayJoined()
	// The old deadline counts first: what is learnt after it has passed cannot undo the gap.
	if m.working > 0 && (lost || now >= m.deadline) {
		m.abortAll(now)
	}
	if lost {
		m.joined, m.covered = groupID{}, longAgo
	}
	if m.trusts() {
		if id := (groupID{m.lock.Instance, m.assignment.UID}); id != m.joined {
			m.joined, m.joinedAt, m.rescan = id, now, true
		}
		m.heldLast = true
		if m.lockCovers() {
			m.covered = max(m.covered, m.newestHeartbeatUpTo(m.lock.Follows))
		}
	}

	m.deadline = longAgo
	if m.joined != (groupID{}) {
		if own := m.assignment.Plan.Member(m.self.Instance); own != nil {
			m.deadline = min(m.newestHeartbeatOf(own.Epoch)+m.timing.Deadline(), m.coveredUntil())
		}
	}
	if m.working > 0 && m.due(now, m.deadline) {
		m.abortAll(now)
	}
}

// lockCovers reports whether the lock is tied to the assignment, and lasts long enough for this member.
func (m *Member) lockCovers() bool {
	return m.lock.AssignmentUID != "" && m.lock.Duration >= m.holdFor
}

// coveredUntil is how long the lock is known to keep other replicas out, less a margin.
func (m *Member) coveredUntil() Instant {
	return m.covered + m.timing.Deadline() + m.timing.groupRenewEvery()
}

// foundedTerm returns the first term of the group that holds the lock, if this member has founded it
// and has yet to store its assignment. A higher term in the stored one shows that the chance has passed.
func (m *Member) foundedTerm() (int64, bool) {
	if m.lock == nil || m.lock.Holder != GroupHolder || m.lock.Follows == "" || m.lock.AssignmentUID != "" {
		return 0, false
	}
	i := slices.IndexFunc(m.claims, func(c groupClaim) bool { return c.name == m.lock.Instance })
	if i < 0 || m.assignment.highestTerm() >= m.claims[i].firstTerm {
		return 0, false
	}
	return m.claims[i].firstTerm, true
}

func (m *Member) isFounding() bool {
	_, founding := m.foundedTerm()
	return founding
}

func (m *Member) stepGroupLock(now Instant) {
	if m.lock == nil || m.assignment == nil || !m.maySend(&m.lockWrites, now) {
		return
	}
	switch trusts := m.trusts(); {
	case trusts && m.assignment.Plan.Closed:
		m.send(now, tidy, m.lock.Released())
	case trusts && (m.own != nil || m.available):
		if m.mustRenew(now) {
			renewal := m.groupLock(m.lock.Instance, m.assignment.Plan.Term)
			renewal.AssignmentUID, renewal.Acquired = m.assignment.UID, m.lock.Acquired
			renewal.Duration = max(renewal.Duration, m.lock.Duration) // another member may count on the longer one
			m.send(now, tidy, renewal)
		}
	case !m.lock.Exists() && (m.existed != nil || m.assignment.Plan != nil && m.assignment.Plan.HasOwners()):
		if !m.stopping || m.working > 0 {
			// An assignment with owners tells even a new replica that there was a lock.
			restored := &Lock{Holder: UnknownHolder}
			if m.existed != nil {
				restored = m.restored()
			}
			restored.Duration = max(restored.Duration, m.holdFor)
			m.send(now, tidy, restored)
		}
	case !m.stopping && len(m.confirmed) > 0 && m.mayTake(now):
		m.found(now)
	}
}

// found takes the lock for a new group. Nobody works under it until its assignment is stored, and a
// renewal has tied the lock to that.
func (m *Member) found(now Instant) {
	if m.write.over != m.lock {
		m.claims = m.claims[:0]
	}
	m.foundings++
	claim := groupClaim{
		name:      m.self.Instance + "." + strconv.Itoa(m.foundings),
		firstTerm: max(int64(m.highestTerm), m.assignment.highestTerm()) + 1,
	}
	m.claims = append(m.claims[max(len(m.claims)-3, 0):], claim)
	m.send(now, tidy, m.groupLock(claim.name, claim.firstTerm))
}

// mustRenew has one member renew the lock, and the others step in one by one if that falls silent.
func (m *Member) mustRenew(now Instant) bool {
	if len(m.confirmed) == 0 {
		return false
	}
	every := m.timing.groupRenewEvery()
	if !m.lockCovers() || m.termsLeft() < reservedTerms/2 && m.rank == 0 || m.termsLeft() <= 0 {
		return true
	}
	turn := every / 5 * time.Duration(min(m.rank, 2))
	if m.rank > 2 {
		turn += every / 5 * time.Duration(m.rank) / time.Duration(len(m.members)+1)
	}
	// The second case is that of a newcomer, and of a member whose heartbeats the renewer does not see.
	return m.due(now, m.changed+every+turn) ||
		m.confirmed[len(m.confirmed)-1].sent > m.covered && m.due(now, m.covered+m.timing.renewEvery()+every*6/5+turn)
}

// termsLeft is how many terms may be granted before the lock must be renewed.
func (m *Member) termsLeft() int64 {
	if m.lock.Term == math.MaxInt32 {
		return math.MaxInt32 // the lock can count no further, but shards can
	}
	return int64(m.lock.Term) - m.assignment.Plan.Term
}

func (m *Member) groupLock(name string, term int64) *Lock {
	follows := m.confirmed[len(m.confirmed)-1].version
	for _, r := range m.others {
		if versions.IsOlder(follows, r.Version) {
			follows = r.Version
		}
	}
	return &Lock{
		UID: m.lock.UID, Version: m.lock.Version, Holder: GroupHolder, Instance: name, Serial: m.write.serial + 1,
		Duration: m.holdFor, Term: max(m.highestTerm, int32(min(term+reservedTerms, math.MaxInt32))),
		Follows: follows, Renewed: m.lock.Renewed, stored: m.lock.stored,
	}
}
