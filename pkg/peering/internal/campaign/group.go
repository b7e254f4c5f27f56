package campaign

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

// group is the protocol of a replica that shares the work with others.
type group struct {
	*election.Member
	*campaign
	// workUntil is the member's Deadline, which was deadlineAt, with a reading of the wall clock.
	workUntil  time.Time
	deadlineAt election.Instant
	// clocksAgreed is when the two clocks were last compared and set level.
	clocksAgreed time.Time
}

func startGroup(ctx context.Context, store *lease.Store, member *election.Member, self election.Candidate) *group {
	g := &group{campaign: newCampaign(ctx, store, member.Machine, self), Member: member, clocksAgreed: time.Now()}
	store.UseForShards()
	// The member relies on one watch to show the heartbeats and the assignment in the order of their writes.
	follower := g.candidateFollower()
	follower.Selector.LabelSelector = election.MemberSelector(store.Key.Name).String()
	follower.OnList = func(sent time.Time, leases []coordinationv1.Lease) { g.post(func() { g.listed(sent, leases) }) }
	follower.OnChange = func(stored *coordinationv1.Lease, deleted bool) { g.post(func() { g.watched(stored, deleted) }) }
	g.rereadLock, g.rereadCandidates = g.followLock(), store.Follow(g.ctx, follower)
	return g
}

func (g *group) deadline() time.Time { return g.workUntil }

func (g *group) step() election.MemberActions {
	now := time.Now()
	if ahead := now.Round(0).Sub(g.clocksAgreed.Round(0)) - now.Sub(g.clocksAgreed); ahead.Abs() > clockTolerance {
		g.Slept(max(ahead, 0))
		g.clocksAgreed = now
	}
	actions := g.Step(now.Sub(g.epoch))
	if at := g.Deadline(); at != g.deadlineAt {
		g.workUntil, g.deadlineAt = now.Add(max(at-now.Sub(g.epoch), 0)), at
	}

	g.perform(actions.Actions)
	if actions.Heartbeat != nil {
		go g.writeHeartbeat(actions.Heartbeat, g.Patience())
	}
	if actions.FenceHeartbeat != nil {
		go g.fenceHeartbeat(actions.FenceHeartbeat)
	}
	if actions.WriteAssignment != nil {
		go g.writeAssignment(actions.WriteAssignment)
	}
	return actions
}

func (g *group) writeHeartbeat(heartbeat *election.Candidate, patience time.Duration) {
	stored, err := g.store.WriteHeartbeat(g.ctx, heartbeat, patience, func() { g.reportHung(candidateWrite, heartbeat.Name) })
	g.post(func() { g.HeartbeatWritten(g.now(), g.outcome(candidateWrite, err), stored) })
}

func (g *group) fenceHeartbeat(fenced *election.Candidate) {
	err := g.store.FenceHeartbeat(g.ctx, fenced)
	g.post(func() { g.HeartbeatFenced(g.now(), g.outcome(cleanup, err)) })
}

func (g *group) writeAssignment(assignment *election.AssignmentLease) {
	stored, err := g.store.WriteAssignment(g.ctx, assignment)
	g.post(func() { g.AssignmentWritten(g.now(), g.outcome(assignmentWrite, err), stored) })
}

func (g *group) isAssignment(stored coordinationv1.Lease) bool {
	return stored.Name == election.AssignmentName(g.store.Key.Name)
}

func (g *group) listed(sent time.Time, leases []coordinationv1.Lease) {
	var stored *coordinationv1.Lease
	if i := slices.IndexFunc(leases, g.isAssignment); i >= 0 {
		stored = new(leases[i])
	}
	g.listedCandidates(slices.DeleteFunc(leases, g.isAssignment))
	g.ListedAssignment(g.now(), sent.Sub(g.epoch), g.decodeAssignment(stored))
}

func (g *group) watched(stored *coordinationv1.Lease, deleted bool) {
	switch {
	case !g.isAssignment(*stored):
		g.sawCandidate(stored, deleted)
	case deleted:
		g.WatchedAssignment(g.now(), g.decodeAssignment(nil), stored.ResourceVersion)
	default:
		g.problems.set(assignmentWrite, "", nil) // a write that failed is made again if it is still wanted
		g.WatchedAssignment(g.now(), g.decodeAssignment(stored), stored.ResourceVersion)
	}
}

// decodeAssignment reports a malformed one. stored is nil if there is none.
func (g *group) decodeAssignment(stored *coordinationv1.Lease) *election.AssignmentLease {
	assignment := &election.AssignmentLease{}
	var err error
	if stored != nil {
		assignment, err = election.DecodeAssignment(stored)
	}
	g.problems.set(malformed, election.AssignmentName(g.store.Key.Name), err)
	return assignment
}
