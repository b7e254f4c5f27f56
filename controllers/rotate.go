package controllers

import (
	"context"
	"errors"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/tenure-operator/tenure/api/v1alpha1"
	"github.com/tenure-operator/tenure/pkg/timers"
)

var (
	errNotOwned  = errors.New("a Secret of this name exists and does not belong to this Rotation; delete it, or name the Rotation differently")
	errSuspended = errors.New("spec.suspend is true, so the Secret keeps its values; unset it, and ask again")
)

func timerOptions() timers.Options[*v1alpha1.Rotation] {
	return timers.Options[*v1alpha1.Rotation]{
		Name: "rotation",
		When: hasFinalizer, // no Secret before its clean-up is certain
		ScheduleFor: func(rotation *v1alpha1.Rotation) (timers.Schedule, error) {
			schedule, _ := scheduleOf(rotation) // rotate reports a bad one, in the status
			return schedule, nil
		},
		LastRun: func(rotation *v1alpha1.Rotation) time.Time {
			return ptr.Deref(rotation.Status.LastRotationTime, metav1.Time{}).Time
		},
		Controls:    true,
		PatchStatus: true,
		Timeout:     30 * time.Second,
		Retry:       timers.Retry{MaxDelay: time.Minute},
	}
}

// rotate is the timer's function. The timer writes back what it leaves in rotation.Status.
func (r *RotationReconciler) rotate(ctx context.Context, rotation *v1alpha1.Rotation) error {
	run := timers.RunFrom(ctx)
	now, slot := time.Now(), run.Scheduled
	if now.Before(slot) {
		now = slot // the wall clock was set back while the timer slept
	}
	logWork(ctx, "Checking the Secret", rotation, "slot", slot)

	schedule, scheduleErr := scheduleOf(rotation)
	err := r.syncSecret(ctx, rotation, schedule, run.Request, now)
	switch {
	case errors.Is(ctx.Err(), context.Canceled):
		// A deletion or a hand-over says nothing about readiness.
	case scheduleErr != nil:
		setNotReady(rotation, "InvalidSchedule", scheduleErr.Error())
		return reconcile.TerminalError(scheduleErr)
	case errors.Is(err, errNotOwned):
		setNotReady(rotation, "SecretNotOwned", err.Error())
	case err != nil:
		setNotReady(rotation, "RotationFailed", err.Error())
	case rotation.Spec.Suspend:
		setNotReady(rotation, "Suspended", "spec.suspend is true")
		if run.Request != "" {
			return errSuspended // a request overrides a pause, but not the spec
		}
	default:
		setReady(rotation, metav1.ConditionTrue, "Rotating", "the Secret is up to date")
		rotation.Status.NextRotationTime = &metav1.Time{Time: schedule.Next(now)}
	}
	return err
}

// syncSecret rotates the Secret if that is due or was asked for. The Secret itself records its last rotation
// and request, in the same write as the value, so a status that is late or lost can never cause a second one.
func (r *RotationReconciler) syncSecret(ctx context.Context, rotation *v1alpha1.Rotation, schedule timers.Schedule, request string, now time.Time) error {
	secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: rotation.Namespace, Name: rotation.Name}}
	err := r.live.Get(ctx, client.ObjectKeyFromObject(secret), secret)
	exists := err == nil
	switch {
	case client.IgnoreNotFound(err) != nil:
		return err
	case exists && !owns(rotation, secret):
		return errNotOwned
	case !exists && schedule == nil:
		return nil
	}

	stored := secret.DeepCopy()
	own(rotation, secret)
	last := recordOf(secret)
	last.count = max(last.count, rotation.Status.Rotations) // the count outlives a deleted Secret
	due := schedule != nil && (takeRequest(secret, request) || !isFilled(secret) || last.time.IsZero() || !schedule.Next(last.time).After(now))
	if due {
		last = record{time: now, count: last.count + 1}
		fill(secret, last)
	}

	// Both writes fail if another replica got there first.
	if !exists {
		err = r.Create(ctx, secret)
	} else if !equality.Semantic.DeepEqual(secret, stored) {
		err = r.Update(ctx, secret)
	}
	if err != nil {
		return err
	}
	if due {
		ctrl.LoggerFrom(ctx).Info("Rotated the Secret", "rotations", last.count)
	}
	rotation.Status.Rotations = last.count
	if !last.time.IsZero() {
		rotation.Status.LastRotationTime = &metav1.Time{Time: last.time}
	}
	return nil
}

func setNotReady(rotation *v1alpha1.Rotation, reason, message string) {
	setReady(rotation, metav1.ConditionFalse, reason, message)
	rotation.Status.NextRotationTime = nil
}

func setReady(rotation *v1alpha1.Rotation, status metav1.ConditionStatus, reason, message string) {
	meta.SetStatusCondition(&rotation.Status.Conditions, metav1.Condition{
		Type: v1alpha1.ConditionReady, Status: status, Reason: reason, Message: message, ObservedGeneration: rotation.Generation,
	})
}
