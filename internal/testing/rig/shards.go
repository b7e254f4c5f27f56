package rig

import (
	"context"
	"fmt"
	"slices"

	coordinationv1 "k8s.io/api/coordination/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/tenure-operator/tenure/internal/election"
	"github.com/tenure-operator/tenure/internal/shard"
)

// Assignment reads the stored assignment of an election.
func (r *Rig) Assignment(ctx context.Context, electionName string) (*shard.Assignment, error) {
	var lease coordinationv1.Lease
	if err := r.Client.Get(ctx, types.NamespacedName{Namespace: Namespace, Name: election.AssignmentName(electionName)}, &lease); err != nil {
		return nil, err
	}
	stored, err := election.DecodeAssignment(&lease)
	return stored.Plan, err
}

// OwnerOf returns the name of the replica that has a shard, or "".
func OwnerOf(plan *shard.Assignment, number int) string {
	if member := plan.Member(plan.Grant(number).Owner); member != nil {
		return member.Identity
	}
	return ""
}

// CheckEvenShares returns an error unless the named replicas have all shards, in shares that differ by at most one.
func (r *Rig) CheckEvenShares(ctx context.Context, electionName string, replicas ...string) error {
	plan, err := r.Assignment(ctx, electionName)
	if err != nil {
		return err
	}
	shares := make([]int, len(replicas))
	for number := range plan.Count {
		i := slices.Index(replicas, OwnerOf(plan, number))
		if i < 0 {
			return fmt.Errorf("shard %d belongs to %q", number, OwnerOf(plan, number))
		}
		shares[i]++
	}
	if slices.Max(shares)-slices.Min(shares) > 1 {
		return fmt.Errorf("the shares of %v are %v", replicas, shares)
	}
	return nil
}

// WaitForEvenShares waits for [Rig.CheckEvenShares] to pass, and returns the assignment.
func (r *Rig) WaitForEvenShares(ctx context.Context, electionName string, replicas ...*Replica) (*shard.Assignment, error) {
	var names []string
	for _, replica := range replicas {
		names = append(names, replica.Name)
	}
	if err := WaitFor(ctx, "even shares", func() (bool, error) { return true, r.CheckEvenShares(ctx, electionName, names...) }); err != nil {
		return nil, err
	}
	return r.Assignment(ctx, electionName)
}

// CheckNoOverlap returns an error unless the replicas' work on an object went from term to term, each on one replica.
func CheckNoOverlap(uid types.UID, replicas ...*Replica) error {
	type piece struct {
		Work
		by string
	}
	var pieces []piece
	for _, replica := range replicas {
		for _, work := range replica.Log.Work() {
			if work.UID == uid {
				pieces = append(pieces, piece{work, replica.Name})
			}
		}
	}
	slices.SortFunc(pieces, func(a, b piece) int { return a.Time.Compare(b.Time) })
	for i := 1; i < len(pieces); i++ {
		if before, after := pieces[i-1], pieces[i]; after.Term < before.Term || after.Term == before.Term && after.by != before.by {
			return fmt.Errorf("%s worked on %s in term %d at %s, after %s had in term %d", after.by, uid, after.Term, after.Time, before.by, before.Term)
		}
	}
	return nil
}
