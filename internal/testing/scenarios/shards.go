package scenarios

import (
	"context"
	"fmt"
	"slices"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tenure-operator/tenure/api/v1alpha1"
	"github.com/tenure-operator/tenure/internal/shard"
	"github.com/tenure-operator/tenure/internal/testing/rig"
)

func replicasShareTheWork(ctx context.Context, s *scene) error {
	layout := shard.Layout{Count: 6, By: shard.ByObject}
	rotations := make([]*v1alpha1.Rotation, layout.Count) // one in each shard
	for i := 0; slices.Contains(rotations, nil); i++ {
		rotation := rig.Every(s.namespace, fmt.Sprint("password-", i), interval)
		if number := layout.Of(client.ObjectKeyFromObject(rotation)); rotations[number] == nil {
			rotations[number] = rotation
			if err := s.Client.Create(ctx, rotation); err != nil {
				return err
			}
		}
	}
	var replicas []*rig.Replica
	for _, name := range []string{"a", "b", "c"} {
		replica, err := s.startReplica(name, time.Hour, fmt.Sprint("--peering-shards=", layout.Count), "--peering-shard-by=object")
		if err != nil {
			return err
		}
		replicas = append(replicas, replica)
	}
	s.say("three replicas start with --peering-shards=%d, and there is one Rotation in each shard", layout.Count)

	before, err := s.waitForShares(ctx, replicas, rotations)
	if err != nil {
		return err
	}
	s.say("each replica rotates two of them")
	leaver, stopping := replicas[0], time.Now()
	if err := leaver.Terminate(); err != nil {
		return fmt.Errorf("replica a did not exit cleanly: %w", err)
	}
	s.say("SIGTERM: a handed over its shards and exited after %s", time.Since(stopping).Round(time.Millisecond))
	after, err := s.waitForShares(ctx, replicas[1:], rotations)
	if err != nil {
		return err
	}

	for number, rotation := range rotations {
		if rig.OwnerOf(before, number) != leaver.Name && before.Grant(number) != after.Grant(number) {
			return fmt.Errorf("shard %d was interrupted, although its replica stayed", number)
		}
		if err := rig.CheckNoOverlap(rotation.UID, replicas...); err != nil {
			return err
		}
	}
	s.say("b and c rotate three each; their own shards never paused, and no work overlapped")
	return nil
}

// waitForShares waits until the shares are even, and each owner has run its Rotations once more.
func (s *scene) waitForShares(ctx context.Context, replicas []*rig.Replica, rotations []*v1alpha1.Rotation) (*shard.Assignment, error) {
	plan, err := s.WaitForEvenShares(ctx, s.namespace, replicas...)
	if err != nil {
		return nil, err
	}
	since := time.Now()
	return plan, rig.WaitFor(ctx, "each owner to run its Rotations", func() (bool, error) {
		for number, rotation := range rotations {
			owner := replicas[slices.IndexFunc(replicas, func(r *rig.Replica) bool { return r.Name == rig.OwnerOf(plan, number) })]
			if runs := owner.Log.Find(rig.Run, rotation.UID); len(runs) == 0 || runs[len(runs)-1].Time.Before(since) {
				return false, nil
			}
		}
		return true, nil
	})
}
