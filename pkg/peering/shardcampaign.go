package peering

import (
	"context"
	"slices"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"

	"github.com/tenure-operator/tenure/internal/election"
	"github.com/tenure-operator/tenure/internal/lease"
)

// clockTolerance is how far the wall clock may run ahead of the monotonic one before that counts as a suspension.
const clockTolerance = 50 * time.Millisecond

// shardCampaign is a campaign for an election.Member.
type shardCampaign struct {
	*campaign
	member *election.Member
	// deadline is the member's Deadline, which was deadlineAt, with a reading of the wall clock.
	deadline   time.Time
	deadlineAt election.Instant
	// clocksAgreed is when the two clocks were last compared and set level.
	clocksAgreed time.Time
}

func startShardCampaign(ctx context.Context, store *lease.Store, member *election.Member, self election.Candidate) *shardCampaign {
	c := &shardCampaign{campaign: newCampaign(ctx, store, member.Machine, self), member: member, clocksAgreed: time.Now()}
	store.UseForShards()
	// The member relies on one watch to show the heartbeats and the assignment in the order of their writes.
	follower := c.candidateFollower()
	follower.Selector.LabelSelector = election.MemberSelector(store.Key.Name).String()
	follower.OnList = func(sent time.Time, leases []coordinationv1.Lease) { c.post(func() { c.listed(sent, leases) }) }
	follower.OnChange = func(stored *coordinationv1.Lease, deleted bool) { c.post(func() { c.watched(stored, deleted) }) }
	c.rereadLock, c.rereadCandidates = c.followLock(), store.Follow(c.ctx, follower)
	return c
}

// step steps the member and starts the requests that it asks for.
func (c *shardCampaign) step() election.MemberActions {
	now := time.Now()
	if ahead := now.Round(0).Sub(c.clocksAgreed.Round(0)) - now.Sub(c.clocksAgreed); ahead.Abs() > clockTolerance {
		c.member.Slept(max(ahead, 0))
		c.clocksAgreed = now
	}
	actions := c.member.Step(now.Sub(c.epoch))
	if at := c.member.Deadline(); at != c.deadlineAt {
		c.deadline, c.deadlineAt = now.Add(max(at-now.Sub(c.epoch), 0)), at
	}

	c.perform(actions.Actions)
	if actions.Heartbeat != nil {
		go c.writeHeartbeat(actions.Heartbeat, c.member.Patience())
	}
	if actions.FenceHeartbeat != nil {
		go c.fenceHeartbeat(actions.FenceHeartbeat)
	}
	if actions.WriteAssignment != nil {
		go c.writeAssignment(actions.WriteAssignment)
	}
	return actions
}

func (c *shardCampaign) writeHeartbeat(heartbeat *election.Candidate, patience time.Duration) {
	stored, err := c.store.WriteHeartbeat(c.ctx, heartbeat, patience, func() { c.reportHung(candidateWrite, heartbeat.Name) })
	c.post(func() { c.member.HeartbeatWritten(c.now(), c.outcome(candidateWrite, err), stored) })
}

func (c *shardCampaign) fenceHeartbeat(fenced *election.Candidate) {
	err := c.store.FenceHeartbeat(c.ctx, fenced)
	c.post(func() { c.member.HeartbeatFenced(c.now(), c.outcome(cleanup, err)) })
}

func (c *shardCampaign) writeAssignment(assignment *election.AssignmentLease) {
	stored, err := c.store.WriteAssignment(c.ctx, assignment)
	c.post(func() { c.member.AssignmentWritten(c.now(), c.outcome(assignmentWrite, err), stored) })
}

func (c *shardCampaign) isAssignment(stored coordinationv1.Lease) bool {
	return stored.Name == election.AssignmentName(c.store.Key.Name)
}

func (c *shardCampaign) listed(sent time.Time, leases []coordinationv1.Lease) {
	var stored *coordinationv1.Lease
	if i := slices.IndexFunc(leases, c.isAssignment); i >= 0 {
		stored = new(leases[i])
	}
	c.listedCandidates(slices.DeleteFunc(leases, c.isAssignment))
	c.member.ListedAssignment(c.now(), sent.Sub(c.epoch), c.decodeAssignment(stored))
}

func (c *shardCampaign) watched(stored *coordinationv1.Lease, deleted bool) {
	switch {
	case !c.isAssignment(*stored):
		c.sawCandidate(stored, deleted)
	case deleted:
		c.member.WatchedAssignment(c.now(), c.decodeAssignment(nil), stored.ResourceVersion)
	default:
		c.problems.set(assignmentWrite, "", nil) // a write that failed is made again if it is still wanted
		c.member.WatchedAssignment(c.now(), c.decodeAssignment(stored), stored.ResourceVersion)
	}
}

// decodeAssignment reports a malformed one. stored is nil if there is none.
func (c *shardCampaign) decodeAssignment(stored *coordinationv1.Lease) *election.AssignmentLease {
	assignment := &election.AssignmentLease{}
	var err error
	if stored != nil {
		assignment, err = election.DecodeAssignment(stored)
	}
	c.problems.set(malformed, election.AssignmentName(c.store.Key.Name), err)
	return assignment
}
