package await

import (
	appsv1 "k8s.io/api/apps/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// StatefulSetRolledOut is met when all replicas of a StatefulSet are available and up to date, and no
// surplus one is left. Those below a partition need only be available. Under OnDelete it waits for
// somebody to delete the old Pods. A StatefulSet has no progress deadline, so give the context one.
func StatefulSetRolledOut[T interface {
	client.Object
	*appsv1.StatefulSet | *unstructured.Unstructured
}](T) Condition[T] {
	return typed[T](appsv1.SchemeGroupVersion.WithKind("StatefulSet"), func(set *appsv1.StatefulSet) (bool, error) {
		status, want := set.Status, ptr.Deref(set.Spec.Replicas, 1)
		var mayBeOld int32
		// When a partitioned update is rolled back the two revisions are the same. The Pods below the
		// partition then count as updated, and must not stand in for those above it.
		if rolling := set.Spec.UpdateStrategy.RollingUpdate; rolling != nil && status.UpdateRevision != status.CurrentRevision {
			mayBeOld = ptr.Deref(rolling.Partition, 0)
		}
		return isObserved(set, status.ObservedGeneration) &&
			status.Replicas == want && status.AvailableReplicas >= want && status.UpdatedReplicas >= want-mayBeOld, nil
	})
}

// DaemonSetRolledOut is met when each node that should run a DaemonSet's Pod has an available one that
// is up to date, and so also when there is no such node. Under OnDelete it waits for somebody to delete
// the old Pods. A DaemonSet has no progress deadline, so give the context one.
func DaemonSetRolledOut[T interface {
	client.Object
	*appsv1.DaemonSet | *unstructured.Unstructured
}](T) Condition[T] {
	return typed[T](appsv1.SchemeGroupVersion.WithKind("DaemonSet"), func(set *appsv1.DaemonSet) (bool, error) {
		// NumberMisscheduled is left out: a NoSchedule taint keeps it above zero for good.
		status, want := set.Status, set.Status.DesiredNumberScheduled
		return isObserved(set, status.ObservedGeneration) && status.UpdatedNumberScheduled >= want && status.NumberAvailable >= want, nil
	})
}

// isObserved reports whether a workload is meant to run, and its status is about its current spec.
func isObserved(workload client.Object, observedGeneration int64) bool {
	return workload.GetDeletionTimestamp() == nil && observedGeneration >= workload.GetGeneration()
}
