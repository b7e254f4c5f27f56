package election

import (
	"fmt"
	"time"

	"github.com/tenure-operator/tenure/internal/shard"
)

// Member is one replica's side of the shard protocol, which has three kinds of Lease.
//
//  1. The lock is held by the whole group, under the name [GroupHolder], and any member may renew it.
//     It keeps out every replica that is not sharded in the same way (group.go).
//  2. Each member writes a heartbeat into its candidate Lease. Before its shards are taken away, that
//     Lease is fenced, so that its next heartbeat fails (heartbeat.go).
//  3. The assignment says who owns each shard. Only the owner gives a shard up, unless it is fenced (planner.go).
//
// A member works on its shards until a deadline that both its heartbeat and the lock must extend
// (holdings.go). As with a [Machine], every write has a precondition, so a stale view cannot cause an overlap.
type Member struct {
	// Machine reads the lock and the candidates, and decides when a lock that is not the group's may
	// be taken. It stays in Standby.
	*Machine
	settings shard.Settings
	orders   MemberActions

	group
	heartbeats
	roster
	holdings
	balance
	planner
}

// MemberActions is what the caller of [Member.Step] must do. Announce is never set.
type MemberActions struct {
	Actions
	// Heartbeat is stored as this member's candidate: created if it has no Version, else updated. If no
	// reply has come after [Machine.Patience], send it again. Answer with [Member.HeartbeatWritten].
	Heartbeat *Candidate
	// FenceHeartbeat updates another member's candidate. Answer with [Member.HeartbeatFenced].
	FenceHeartbeat *Candidate
	// WriteAssignment is created if it has no Version, else updated. Answer with [Member.AssignmentWritten].
	WriteAssignment *AssignmentLease

	// Begin has terms that may start, and work until [Member.Deadline]. Answer each with one call of [Member.Drained],
	// and before that with [Member.CaughtUp] if work does start.
	Begin []ShardTerm
	// Drain names terms in which nothing new may start, and Abort terms that must stop at once. Both apply after Begin.
	Drain, Abort []int
	// Retire is Drain with no grace: the work under way is left to finish. Drain may follow.
	Retire []int
	// Rehearse asks that the cache catch up, although no term begins. Answer with [Member.CaughtUp] once it has.
	Rehearse bool
}

// ShardTerm is one term of a shard, or of [shard.Leader].
type ShardTerm struct {
	Shard  int
	Number int64
}

// NewMember returns the machine of a sharded replica, which is ready unless self says otherwise. busyFor gives
// the age of the oldest work under way in a shard, or 0.
func NewMember(self Candidate, timing Timing, settings shard.Settings, busyFor func(shard int) time.Duration) *Member {
	m := &Member{Machine: New(self, timing), settings: settings}
	m.self.Duration, m.holdFor = timing.LeaseDuration, timing.groupLeaseDuration()
	m.held = make([]holding, settings.Count+1)
	m.covered, m.deadline, m.repairSince, m.unechoedSince = longAgo, longAgo, Never, Never
	m.balance = balance{busyFor: busyFor, caughtUpAt: longAgo, sparingSince: Never}
	return m
}

// Step decides what to do now.
func (m *Member) Step(now Instant) MemberActions {
	m.actions.Wake = Never
	m.expireDead(now)
	m.stepStanding(now)
	m.stepRoster(now)
	m.stepHoldings(now)
	m.stepGroupLock(now)
	m.stepReads(now)
	m.stepAssignment(now)
	m.stepHeartbeat(now)
	m.stepMemberLeave(now)
	orders := m.orders
	orders.Actions = m.actions
	m.orders, m.actions = MemberActions{}, Actions{}
	return orders
}

// stepMemberLeave also counts from the stop. Leaving takes several writes, and on a slow server each would
// extend the wait until the pod's ten seconds were over.
func (m *Member) stepMemberLeave(now Instant) {
	if !m.stopping {
		return
	}
	m.stoppedAt = min(m.stoppedAt, now)
	if m.running == 0 {
		m.leaving = min(m.leaving, now)
		m.actions.Done = m.Left() || m.due(now, min(m.leaveBy(), max(m.leaving+LeaveTimeout, m.stoppedAt+2*LeaveTimeout)))
	}
}

// Stop makes the member hand over its shards and leave.
func (m *Member) Stop() {
	if !m.stopping {
		m.Machine.Stop()
		m.heartbeatAt, m.assignmentWrites.retryAt = 0, 0
	}
}

// Left reports whether the member has nothing in the cluster that it should take back.
func (m *Member) Left() bool { return !m.announced && m.isOutOfGroup() }

func (m *Member) isOutOfGroup() bool {
	switch {
	case m.assignmentWrites.busy || m.isFounding():
		return false
	case m.lockWrites.busy && m.lock == m.write.over && m.lock.Holder != GroupHolder:
		return false // it may be about to found a group
	default:
		return !m.trusts() || m.own == nil && !m.assignment.Plan.Closed
	}
}

// HasListed reports whether the member has seen the others, without which it can do nothing.
func (m *Member) HasListed() bool { return m.assignment != nil }

// Yields reports whether the member gives up all its shards, and not only some to even out the shares.
func (m *Member) Yields() bool { return m.yielding }

// Assignment returns the assignment that is in force, as far as the member knows, or nil.
func (m *Member) Assignment() *shard.Assignment {
	if m.lock == nil || m.assignment == nil || !m.assignment.IsInForce(m.lock) {
		return nil
	}
	return m.assignment.Plan
}

// Unowned returns how many shards nobody works on, as far as the member knows: those with no owner,
// and those of an owner that has fallen silent. It is 0 while a freeze or an unsharded replica holds the lock.
func (m *Member) Unowned(now Instant) (count int) {
	plan := m.Assignment()
	switch {
	case m.lock == nil || m.lock.Holder != "" && m.lock.Holder != GroupHolder && m.lock.Holder != UnknownHolder:
		return 0
	case plan == nil:
		return m.settings.Count
	}
	var working []string
	for _, r := range m.others {
		if r.isLively(now) {
			working = append(working, r.Instance)
		}
	}
	if now < m.deadline {
		working = append(working, m.self.Instance)
	}
	count = plan.Count
	for _, share := range plan.Shares(working) {
		count -= share
	}
	return count
}

// View returns what the member knows. Why is set even if it has shards.
func (m *Member) View(now Instant) View {
	view := m.Machine.View(now)
	switch plan := m.Assignment(); {
	case view.Lock == nil:
	case m.assignment == nil:
		view.Why = "the Leases have not been listed yet, and shards cannot be shared without that"
	case view.Lock.Holder != GroupHolder || view.Best != nil:
	case plan == nil && view.Lock.Follows != "" && view.Lock.AssignmentUID == "":
		view.Why = "waiting for the first assignment of shards"
	case plan == nil:
		view.Why = whyNoAssignment
	case plan.Settings != m.settings:
		view.Why = whySettingsDiffer(plan.String(), m.settings.String())
	case m.self.NotReady != "":
	case m.own == nil && m.isFull(now):
		view.Why = whyFull
	case keepsCrashing(plan, m.self.Identity):
		view.Why = whyCrashing
	case now >= m.deadline:
		view.Why = "waiting for a heartbeat and a renewal of the lock"
	default:
		view.Why = whyNoShare
	}
	return view
}

const (
	whyNoAssignment = "the lock is held for shards whose assignment is missing or unreadable; waiting for that, or for the lock to expire"
	whyNoShare      = "waiting for a share of the shards"
	whyCrashing     = "its Pod keeps crashing, so it gets no shards until it has run for four lease durations"
)

var whyFull = fmt.Sprintf("%d replicas share the work, which is the limit; this one stands by", shard.MaxMembers)

func whySettingsDiffer(inForce, own string) string {
	return fmt.Sprintf("the replicas at work have %q, and this one has %q; it takes over when they have all left", inForce, own)
}
