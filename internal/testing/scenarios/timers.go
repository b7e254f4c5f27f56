package scenarios

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tenure-operator/tenure/internal/backoff"
	"github.com/tenure-operator/tenure/internal/testing/rig"
	"github.com/tenure-operator/tenure/pkg/tenuretest"
)

func timerStopsOnDeletion(ctx context.Context, s *scene) error {
	replica, rotation, err := s.startRotating(ctx)
	if err != nil {
		return err
	}
	// The witness shows that time passed and that the operator still worked.
	witness, secret := rig.Every(s.namespace, "witness", interval), rig.SecretOf(rotation)
	witnessTicks := func(count int64) error {
		if err := s.Get(ctx, witness); err != nil {
			return err
		}
		return s.WaitForRotations(ctx, witness, witness.Status.Rotations+count)
	}
	if err := steps(
		func() error { return s.Client.Create(ctx, witness) },
		func() error { return s.Hold(ctx, secret) },
		func() error { return s.Client.Delete(ctx, rotation) },
		func() error { return waitForWork(ctx, replica, rig.Cleanup, rotation) },
	); err != nil {
		return err
	}
	s.say("deleted it; a finalizer on its Secret keeps it in the cluster")

	seen := replica.Log.Find(rig.Cleanup, rotation.UID)[0].Time
	if err := steps(
		func() error { return witnessTicks(3) },
		func() error { return s.Release(ctx, secret) },
		func() error { return s.WaitUntilGone(ctx, rotation) },
		func() error { return witnessTicks(2) },
	); err != nil {
		return err
	}
	for _, run := range replica.Log.Find(rig.Run, rotation.UID) {
		// The reconciler and the timer hear of the deletion on goroutines of their own.
		if late := run.Slot.Sub(seen); late > interval/2 {
			return fmt.Errorf("a run started for a slot %s after the deletion was seen", late)
		}
	}
	s.say("another Rotation ticked 5 times, 3 before it was gone and 2 after; the deleted one never did")
	return nil
}

func timerOutlivesFailedWrites(ctx context.Context, s *scene) error {
	replica, rotation, err := s.startRotating(ctx)
	if err != nil {
		return err
	}
	const ticks = 3
	fault := replica.Proxy.Fail(tenuretest.Match{Path: "/status"}, http.StatusServiceUnavailable)
	s.say("every status write now gets a 503")

	secret, values := rig.SecretOf(rotation), map[string]bool{}
	if err := rig.WaitFor(ctx, "the Secret to go on changing", func() (bool, error) {
		err := s.Get(ctx, secret)
		if fault.Hits() > 0 {
			values[secret.ResourceVersion] = true
		}
		return len(values) > ticks, err
	}); err != nil {
		return err
	}
	if err := s.Get(ctx, rotation); err != nil {
		return err
	}
	stale := rotation.Status.Rotations
	if !strings.Contains(replica.Log.Text(), `"level":"error"`) {
		return errors.New("the operator logged no error for its failed writes")
	}
	s.say("%d writes failed and the status is stuck at %d, but the Secret changed %d more times", fault.Hits(), stale, ticks)

	fault.Heal()
	if err := s.WaitForRotations(ctx, rotation, stale+ticks); err != nil {
		return err
	}
	s.say("healed; the status caught up and counts %d", rotation.Status.Rotations)
	return nil
}

func rolloutFallsOnASlot(ctx context.Context, s *scene) error {
	const period = 8 * time.Second
	old, err := s.startReplica("old", time.Hour)
	if err != nil {
		return err
	}
	rotation := rig.Every(s.namespace, "password", period)
	if err := steps(
		func() error { return s.Client.Create(ctx, rotation) },
		func() error { return s.WaitForRotations(ctx, rotation, 1) },
		old.Terminate,
		func() error { return s.Get(ctx, rotation) },
		// So only the checkpoint can tell of the slot.
		func() error {
			forget := client.RawPatch(types.MergePatchType, []byte(`{"status":{"lastRotationTime":null}}`))
			return s.Client.Status().Patch(ctx, rotation, forget)
		},
	); err != nil {
		return err
	}
	slot, before := rotation.Status.NextRotationTime.Time, rotation.Status.Rotations
	s.say("the operator has stopped before the slot at %s, and the Rotation's status no longer records a last run", slot.Format(time.TimeOnly))
	if !backoff.Sleep(ctx, time.Until(slot)+time.Second) {
		return ctx.Err()
	}

	started := time.Now()
	successor, err := s.startReplica("new", time.Hour)
	if err != nil {
		return err
	}
	if err := s.WaitForRotations(ctx, rotation, before+1); err != nil {
		return err
	}
	// A run that the reconciler has asked for serves no slot.
	var slots []time.Time
	for _, run := range successor.Log.Find(rig.Run, rotation.UID) {
		if run.Slot.Sub(slot)%period == 0 {
			slots = append(slots, run.Slot)
		}
	}
	if len(slots) == 0 || !slots[0].Before(started) {
		return fmt.Errorf("the new operator did not make up for the slot at %s; it ran those at %v", slot, slots)
	}
	s.say("the new operator started after the slot, found it owed in the timer's checkpoint, and ran it")
	return nil
}
