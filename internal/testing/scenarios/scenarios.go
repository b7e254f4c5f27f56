// Package scenarios plays seven failures that Tenure exists to prevent, and a fleet that shares its work, against real operator
// processes. The demo prints them and the end-to-end suite runs them as tests.
package scenarios

import (
	"context"
	"fmt"
	"time"

	"github.com/tenure-operator/tenure/api/v1alpha1"
	"github.com/tenure-operator/tenure/internal/testing/rig"
)

// Case is one failure and its check.
type Case struct {
	Title string
	// prefix starts the names of the case's namespace, election and replicas.
	prefix string
	play   func(context.Context, *scene) error
}

// Cases returns them all. They share nothing but the rig, so any order works.
func Cases() []Case {
	return []Case{
		{"A timer stops when its object is deleted", "deletion", timerStopsOnDeletion},
		{"A timer outlives failing status writes", "outage", timerOutlivesFailedWrites},
		{"A rollout falls on a slot, which gets one run all the same", "rollout", rolloutFallsOnASlot},
		{"A higher priority takes over, and leaves cleanly with an expired token", "handover", handOverWithExpiredToken},
		{"A process is killed, and the next in its Pod works without waiting for the Lease", "crash", crashCostsASecond},
		{"A deleted namespace with a finalized object really goes", "leaving", namespaceReallyGoes},
		{"A wait survives a 410 and a token expiry, and returns when its waiter closes", "waiting", waitSurvives},
		{"Three replicas share the work, and one leaves", "shards", replicasShareTheWork},
	}
}

// SharedWatchCases returns the cases that nsselector plays a part in, with one watch for each kind.
func SharedWatchCases() []Case {
	return []Case{
		{"A deleted namespace with a finalized object really goes, with shared watches", "sharing", namespaceReallyGoesWithSharedWatches},
	}
}

// Play plays the case, telling each step to say. It leaves its replicas running.
func (c Case) Play(ctx context.Context, r *rig.Rig, say func(format string, args ...any)) error {
	namespace, err := r.Cluster.NewNamespace(ctx, c.prefix, nil)
	if err != nil {
		return err
	}
	return c.play(ctx, &scene{Rig: r, prefix: c.prefix, namespace: namespace, say: say})
}

// interval is the shortest that a Rotation allows.
const interval = time.Second

// scene is the setting of one case.
type scene struct {
	*rig.Rig
	prefix, namespace string
	say               func(format string, args ...any)
}

// startReplica starts an operator that selects the case's namespace by a glob. Its Lease lasts
// longer than any check waits, so only a real release lets another replica in.
// startReplica undoes the reference operator's TermEndPause, so that the scenes show what an adopter gets by default.
func (s *scene) startReplica(name string, tokenTTL time.Duration, args ...string) (*rig.Replica, error) {
	return s.StartReplica(rig.ReplicaOptions{
		Name: s.namespace + "-" + name, TokenTTL: tokenTTL,
		Args: append(args, "--peering-on-term-end=exit", "--namespaces="+s.prefix+"-*", "--peering-name="+s.namespace, fmt.Sprint("--peering-lease-duration=", 2*rig.Patience)),
	})
}

// startRotating starts one replica, and a Rotation that it has filled.
func (s *scene) startRotating(ctx context.Context, args ...string) (*rig.Replica, *v1alpha1.Rotation, error) {
	replica, err := s.startReplica("a", time.Hour, args...)
	if err != nil {
		return nil, nil, err
	}
	rotation := rig.Every(s.namespace, "password", interval)
	if err := s.Client.Create(ctx, rotation); err != nil {
		return nil, nil, err
	}
	if err := s.WaitForRotations(ctx, rotation, 1); err != nil {
		return nil, nil, err
	}
	s.say("the operator rotates %s/%s every %s", rotation.Namespace, rotation.Name, interval)
	return replica, rotation, nil
}

// steps runs each in turn, up to the first that fails.
func steps(all ...func() error) error {
	for _, step := range all {
		if err := step(); err != nil {
			return err
		}
	}
	return nil
}

// waitForWork waits until replica has logged a record of one kind for rotation.
func waitForWork(ctx context.Context, replica *rig.Replica, kind rig.WorkKind, rotation *v1alpha1.Rotation) error {
	return rig.WaitFor(ctx, fmt.Sprintf("%s to log %q", replica.Name, kind), func() (bool, error) {
		return len(replica.Log.Find(kind, rotation.UID)) > 0, nil
	})
}
