package lease

import (
	"context"
	"fmt"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/tenure-operator/tenure/internal/election"
)

// withoutVerbForShards takes the place of withoutVerb.
var withoutVerbForShards = map[string]string{
	"list":   "this replica cannot see the others, so it takes no shards; grant list, watch and delete on all Leases of the namespace",
	"watch":  "this replica polls, so a shard that moves to it is idle for seconds; grant watch",
	"delete": "every process leaves its candidate Lease behind; grant delete",
}

// UseForShards makes errors say what a sharded replica lacks without a permission. Call it before any request.
func (s *Store) UseForShards() { s.withoutVerb = withoutVerbForShards }

// WriteHeartbeat returns what [election.Member.HeartbeatWritten] needs: the reply, or after a conflict what a get finds.
func (s *Store) WriteHeartbeat(ctx context.Context, heartbeat *election.Candidate, patience time.Duration, hung func()) (*election.Candidate, error) {
	stored, err := s.putUrgently(ctx, func() *coordinationv1.Lease { return heartbeat.Encode(s.Key, time.Now()) }, patience, hung)
	if err == nil {
		return s.decodeHeartbeat(stored), nil
	}
	if OutcomeOf(err) != election.Conflicted {
		return nil, err
	}
	switch stored, getErr := s.Get(ctx, heartbeat.Name); {
	case apierrors.IsNotFound(getErr):
		return &election.Candidate{Heartbeat: &election.Heartbeat{}}, err
	case getErr != nil:
		return nil, getErr
	default:
		return s.decodeHeartbeat(stored), err
	}
}

// decodeHeartbeat gives a Lease that other members would ignore a zero Epoch.
func (s *Store) decodeHeartbeat(stored *coordinationv1.Lease) *election.Candidate {
	candidate, err := election.DecodeCandidate(s.Key.Name, stored)
	if err != nil || candidate.Heartbeat == nil || !election.IsCandidate(s.Key.Name, stored) {
		return &election.Candidate{Version: stored.ResourceVersion, Heartbeat: &election.Heartbeat{UID: string(stored.UID)}}
	}
	return candidate
}

// FenceHeartbeat writes another member's candidate.
func (s *Store) FenceHeartbeat(ctx context.Context, fenced *election.Candidate) error {
	_, err := s.put(ctx, s.current.Load(), fenced.Encode(s.Key, fenced.Renewed))
	return err
}

// WriteAssignment creates or updates the assignment.
func (s *Store) WriteAssignment(ctx context.Context, assignment *election.AssignmentLease) (*election.AssignmentLease, error) {
	stored, err := s.put(ctx, s.current.Load(), assignment.Encode(s.Key))
	if apierrors.IsAlreadyExists(err) {
		// Without its labels the Lease is in no list, so the create would conflict for ever.
		if found, getErr := s.Get(ctx, election.AssignmentName(s.Key.Name)); getErr == nil && !election.IsAssignment(s.Key.Name, found) {
			return nil, fmt.Errorf("the Lease %q is needed for the assignment of shards, but lacks the labels of one; delete it, or choose another name for the election", found.Name)
		}
	}
	if err != nil {
		return nil, err
	}
	return election.DecodeAssignment(stored)
}
