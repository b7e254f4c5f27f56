package election

import (
	"slices"

	"github.com/tenure-operator/tenure/internal/shard"
	"github.com/tenure-operator/tenure/internal/versions"
)

// planner is how a Member reads and changes the assignment.
type planner struct {
	// assignment is nil until the Leases have been listed. It was last replaced at assignmentChanged.
	// assignmentVersion is the resourceVersion of its latest event, which may be a deletion.
	assignment        *AssignmentLease
	assignmentChanged Instant
	assignmentVersion string

	assignmentWrites requestSeries
	// writtenOver is what the last write was to replace.
	writtenOver *AssignmentLease
	// repairSince is when the assignment began to need a repair, or Never. Any member may make one: drop
	// members that are gone, and find owners for shards that have none.
	repairSince Instant

	fences requestSeries
	// fenced has the heartbeats that this member has fenced, until the watch shows that.
	fenced  []*Candidate
	fencing *Candidate
}

// WatchedAssignment gives the member an event of the watch that also shows the candidates. version is
// the event's, so a deletion has one too.
func (m *Member) WatchedAssignment(now Instant, assignment *AssignmentLease, version string) {
	if version != m.assignmentVersion && !versions.IsOlder(version, m.assignmentVersion) {
		m.sawAssignment(now, assignment)
		m.assignmentVersion = version
	}
}

// ListedAssignment gives the member the assignment from a list that was sent at sent. Call
// [Machine.SawCandidates] with the same list.
func (m *Member) ListedAssignment(now, sent Instant, assignment *AssignmentLease) {
	switch {
	case m.assignment != nil && m.assignment.Version == assignment.Version:
	case m.assignment == nil || sent >= m.assignmentChanged || versions.IsOlder(m.assignmentVersion, assignment.Version):
		m.sawAssignment(now, assignment)
	case !assignment.Exists():
		m.actions.RereadCandidates = true // the list may be older or newer than this member's last write
	}
}

func (m *Member) sawAssignment(now Instant, assignment *AssignmentLease) {
	m.assignment, m.assignmentChanged, m.assignmentVersion = assignment, now, assignment.Version
	m.assignmentWrites.failures, m.assignmentWrites.retryAt = 0, 0
}

// AssignmentWritten answers [MemberActions.WriteAssignment]. stored is the reply, if the outcome is Written.
func (m *Member) AssignmentWritten(now Instant, outcome Outcome, stored *AssignmentLease) {
	overtaken := m.assignment != m.writtenOver
	m.settle(&m.assignmentWrites, now, outcome == Written || outcome == Conflicted && overtaken)
	// The first conflict may only have outrun the watch.
	m.actions.RereadCandidates = m.actions.RereadCandidates || outcome == Conflicted && m.assignmentWrites.failures > 2
	if outcome != Written {
		return
	}
	m.answered = now
	if !overtaken {
		m.sawAssignment(now, stored)
	}
}

// HeartbeatFenced answers [MemberActions.FenceHeartbeat].
func (m *Member) HeartbeatFenced(now Instant, outcome Outcome) {
	m.settle(&m.fences, now, outcome == Written)
	if outcome == Written {
		m.fenced = append(m.fenced, m.fencing)
	}
	m.actions.RereadCandidates = m.actions.RereadCandidates || outcome == Conflicted && m.fences.failures > 1
}

func (m *Member) stepAssignment(now Instant) {
	if m.assignment == nil || m.lock == nil {
		return
	}
	if !m.stopping {
		m.fenceSilent(now)
	}
	if m.own != nil && !m.stopping {
		m.removeDeadCandidates(now)
	}
	if !m.maySend(&m.assignmentWrites, now) {
		return
	}
	if plan := m.nextPlan(now); plan != nil {
		m.assignmentWrites.busy, m.writtenOver = true, m.assignment
		m.orders.WriteAssignment = &AssignmentLease{UID: m.assignment.UID, Version: m.assignment.Version, Plan: plan, stored: m.assignment.stored}
	}
}

// fenceSilent fences a member whose heartbeat has not changed for its duration. After an outage
// everyone looks silent, so the others first get time to come back and keep their shards.
func (m *Member) fenceSilent(now Instant) {
	for i := range m.members {
		c := &m.members[i]
		if beat := c.heartbeat(); beat == nil || beat.Fenced {
			continue
		}
		if !m.isDead(c.Instance) && (m.own == nil || !m.due(now, c.peer.expires+m.turn()) || !m.isSteady(now)) {
			continue
		}
		if !m.maySend(&m.fences, now) {
			return
		}
		m.fenced = slices.DeleteFunc(m.fenced, func(old *Candidate) bool {
			return !slices.ContainsFunc(m.others, func(r *otherPeer) bool { return r.Candidate == old })
		})
		if !slices.Contains(m.fenced, c.peer.Candidate) {
			m.fences.busy, m.fencing, m.orders.FenceHeartbeat = true, c.peer.Candidate, c.peer.asFenced()
			return
		}
	}
}

func (m *Member) isSteady(now Instant) bool {
	return now < m.newestHeartbeatOf(m.epoch)+m.timing.RenewDeadline && m.due(now, m.steadySince+m.timing.RenewDeadline)
}

func (c *Candidate) asFenced() *Candidate {
	fenced, beat := *c, *c.Heartbeat
	fenced.Heartbeat, fenced.NotReady, beat.Fenced, beat.Draining = &beat, "it fell silent and was fenced", true, nil
	return &fenced
}

// removeDeadCandidates deletes the Leases of replicas that are no members and have fallen silent.
func (m *Member) removeDeadCandidates(now Instant) {
	if m.rank > 0 || !m.maySend(&m.removals, now) {
		return
	}
	for _, r := range m.others {
		dead := now >= r.expires || r.Heartbeat != nil && r.Heartbeat.Fenced
		if dead && m.joinedPlan.Member(r.Instance) == nil && m.isSteady(now) {
			m.removals.busy, m.removing, m.actions.Remove = true, r.Candidate, r.Candidate
			return
		}
	}
}

// nextPlan returns the assignment that should be stored, or nil if it is right as it is.
func (m *Member) nextPlan(now Instant) *shard.Assignment {
	if firstTerm, founding := m.foundedTerm(); founding {
		return m.firstPlan(firstTerm)
	}
	switch old := m.joinedPlan; {
	case old == nil || old.Closed || !m.lock.Exists():
		return nil
	case old.LockUID != m.lock.UID:
		// The lock was deleted and put back. Only while the old one would have lasted is it
		// certain that no other replica has held it in between.
		if now >= m.coveredUntil() {
			return nil
		}
		plan := old.Clone()
		plan.LockUID = m.lock.UID
		return plan
	case m.own == nil:
		if !m.available || !m.hasHeartbeat(now) || now >= m.coveredUntil() || m.isFull(now) {
			return nil
		}
		plan := old.Clone()
		plan.Members = append(plan.Members, m.entry())
		return plan
	default:
		return m.editedPlan(now)
	}
}

// isFull counts only lively members, since nobody else may be left to drop the others.
func (m *Member) isFull(now Instant) bool {
	lively := 0
	for _, c := range m.members {
		if c.peer.isLively(now) {
			lively++
		}
	}
	return lively >= shard.MaxMembers
}

func (m *Member) entry() shard.Member {
	epoch := m.confirmed[len(m.confirmed)-1].epoch
	return shard.Member{Instance: m.self.Instance, Identity: m.self.Identity, Epoch: epoch, Duration: m.self.Duration, Available: m.available}
}

// firstPlan makes the founder the leader. The shards wait a moment for other members, unless the founder
// is not ready: then it has taken the lock because nobody else would.
func (m *Member) firstPlan(firstTerm int64) *shard.Assignment {
	plan := shard.NewAssignment(m.settings)
	plan.Group, plan.LockUID, plan.Term, plan.Members = m.lock.Instance, m.lock.UID, firstTerm, []shard.Member{m.entry()}
	plan.GrantTo(m.self.Instance, shard.Leader)
	if !m.available {
		plan.GrantTo(m.self.Instance, plan.Owned("")...)
	}
	return plan
}

// editedPlan is nextPlan for a member. One write grants one term, so it hands over or repairs, not both.
func (m *Member) editedPlan(now Instant) *shard.Assignment {
	old, entry := m.joinedPlan, m.entry()
	mayGrant := m.termsLeft() > 0
	handsOver := mayGrant && len(m.finished) > 0 && (m.yielding || now < m.deadline) && m.batchIsWhole(now)
	repairs := m.repairsAreDue(now) && mayGrant && !handsOver
	mayLeave := !m.available && m.running == 0 && len(m.finished) == 0 && len(old.Owned(m.self.Instance)) == 0
	hasLasted := m.hasLasted(now)
	if entry == *m.own && !handsOver && !repairs && !mayLeave && !hasLasted {
		return nil
	}

	plan := old.Clone()
	*plan.Member(m.self.Instance) = entry
	if hasLasted {
		plan.Crashed = slices.DeleteFunc(plan.Crashed, func(host string) bool { return host == hostOf(m.self.Identity) })
	}
	if handsOver {
		m.handOver(plan)
	} else if repairs {
		m.repair(now, plan)
	}
	if !m.available && len(plan.Owned(m.self.Instance)) == 0 {
		plan.Remove(m.self.Instance)
	}
	plan.Closed = len(m.recipients) == 0 && !plan.HasOwners()
	return plan
}

// handOver gives up the finished shards. One whose term was aborted stays.
func (m *Member) handOver(plan *shard.Assignment) {
	plan.NextTerm()
	var leaving []int
	for _, number := range m.finished {
		switch h := m.holding(number); {
		case h.aborted && !m.yielding:
			plan.GrantTo(m.self.Instance, number)
		case slices.Contains(m.recipients, h.taker):
			plan.GrantTo(h.taker, number)
		default:
			leaving = append(leaving, number)
		}
	}
	plan.Spread(leaving, m.recipients)
}

// isGone reports whether a member can no longer be working.
func (m *Member) isGone(now Instant, c *assignedMember) bool {
	if beat := c.heartbeat(); beat != nil {
		return beat.Fenced
	}
	return c.missingSince != Never && m.due(now, c.missingSince+c.Duration)
}

// repairsAreDue reports whether it is this member's turn to drop members or to find owners for shards.
func (m *Member) repairsAreDue(now Instant) bool {
	anyGone := false
	for i := range m.members {
		anyGone = m.isGone(now, &m.members[i]) || anyGone
	}
	if !anyGone && len(m.unowned) == 0 {
		m.repairSince = Never
		return false
	}
	m.repairSince = min(m.repairSince, now)
	switch {
	case !m.due(now, m.repairSince+m.turn()):
		return false
	case anyGone:
		return true
	case len(m.recipients) > 0:
		return !m.othersAreJoining(now)
	default:
		return m.takesAsLastResort(now)
	}
}

// takesAsLastResort reports whether a member that is not ready has left shards to others for long enough.
func (m *Member) takesAsLastResort(now Instant) bool {
	return !m.yielding && m.due(now, m.repairSince+min(m.timing.LeaseDuration, longestUnreadyWait))
}

func (m *Member) repair(now Instant, plan *shard.Assignment) {
	plan.NextTerm()
	gone := slices.DeleteFunc(slices.Clone(m.members), func(c assignedMember) bool { return !m.isGone(now, &c) })
	for _, c := range gone {
		noteCrash(plan, c.Identity)
	}
	recipients := withoutCrashing(plan, m.recipients, func(c shard.Member) bool {
		return keepsCrashing(plan, c.Identity) || plan.NewestTerm(c.Instance) == 0 && m.restartIsSilent(now, hostOf(c.Identity))
	})
	for _, c := range gone {
		numbers := plan.Remove(c.Instance)
		// A replica that has restarted gets its shards back.
		heir := slices.IndexFunc(recipients, func(instance string) bool {
			return hostOf(plan.Member(instance).Identity) == hostOf(c.Identity) && len(plan.Owned(instance)) == 0
		})
		if heir >= 0 {
			plan.GrantTo(recipients[heir], numbers...)
		}
	}
	if len(recipients) == 0 && m.takesAsLastResort(now) {
		plan.GrantTo(m.self.Instance, plan.Owned("")...)
	}
	plan.Spread(plan.Owned(""), recipients)
}
