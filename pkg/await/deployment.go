package await

import (
	"bytes"
	"encoding/json"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

var deploymentKind = appsv1.SchemeGroupVersion.WithKind("Deployment")

// DeploymentRolledOut is met when all replicas of a Deployment are up to date and available, and no
// old one is left. That includes Terminating Pods where the server reports status.terminatingReplicas.
// It returns [ErrFailed] for a rollout that has passed its progress deadline.
//
// After a rollback, the Deployment controller keeps reporting the timeout of the previous rollout
// until the rollback makes progress. So if the Deployment has changed since it timed out, the
// condition gives the change time to make progress before it fails.
func DeploymentRolledOut[T interface {
	client.Object
	*appsv1.Deployment | *unstructured.Unstructured
}](T) Condition[T] {
	return typed[T](deploymentKind, func(deployment *appsv1.Deployment) (bool, error) {
		status, want := deployment.Status, ptr.Deref(deployment.Spec.Replicas, 1)
		if !isObserved(deployment, status.ObservedGeneration) {
			return false, nil
		}
		if status.Replicas == want && status.UpdatedReplicas == want && status.AvailableReplicas >= want {
			return ptr.Deref(status.TerminatingReplicas, 0) == 0, nil
		}
		if timeout := timeoutOf(deployment); timeout != nil && !time.Now().Before(failsAt(deployment, timeout)) {
			return false, failed(timeout.Reason, timeout.Message)
		}
		return false, nil
	})
}

// timeoutOf returns the condition that reports a missed progress deadline, or nil.
func timeoutOf(deployment *appsv1.Deployment) *appsv1.DeploymentCondition {
	for i, c := range deployment.Status.Conditions {
		if c.Type == appsv1.DeploymentProgressing && c.Reason == "ProgressDeadlineExceeded" {
			return &deployment.Status.Conditions[i]
		}
	}
	return nil
}

// minProgressTime is the least time that a changed Deployment gets to replace an earlier timeout.
const minProgressTime = 10 * time.Second

// failsAt returns the time from which the timeout counts as a failure of the current rollout.
//
// The status alone cannot tell a rollback from the stuck rollout: it may have the same counts and
// the same condition, at the new observedGeneration. The times in managedFields can.
func failsAt(deployment *appsv1.Deployment, timeout *appsv1.DeploymentCondition) time.Time {
	var at time.Time
	timedOut := timeout.LastUpdateTime.Time
	progressDeadline := time.Duration(ptr.Deref(deployment.Spec.ProgressDeadlineSeconds, 0)) * time.Second
	for _, entry := range deployment.ManagedFields {
		if entry.Time == nil || timedOut.IsZero() {
			continue
		}
		// These times are whole seconds. Failing only in the next second makes sure that a rollback in
		// response to the failure has a later time than the timeout.
		until := timedOut.Add(time.Second)
		owned, _ := json.Marshal(entry.FieldsV1)
		switch written := entry.Time.Time; {
		case !written.Before(timedOut) && bytes.Contains(owned, []byte(`"f:template"`)):
			until = written.Add(max(progressDeadline, minProgressTime))
		case written.After(timedOut) && entry.Subresource == "status":
			// An edit that only removes fields updates no time, except through the controller's response.
			until = written.Add(minProgressTime)
		}
		if until.After(at) {
			at = until
		}
	}
	return at
}

// retestTime returns when a wait must test obj again although it has not changed, or the zero time.
// Only a Deployment needs that: the controller does not report a second timeout on top of the first.
// Call it before testing obj, so that the time cannot pass unnoticed in between.
func retestTime(obj client.Object) time.Time {
	if deployment, ok := as[appsv1.Deployment](obj, deploymentKind); ok {
		if timeout := timeoutOf(deployment); timeout != nil {
			if at := failsAt(deployment, timeout); time.Now().Before(at) {
				return at
			}
		}
	}
	return time.Time{}
}

// isDue reports whether a time from retestTime has come.
func isDue(at time.Time) bool { return !at.IsZero() && !time.Now().Before(at) }
