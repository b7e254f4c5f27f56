package await

import (
	"fmt"
	"slices"
	"strings"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tenure-operator/tenure/internal/text"
)

// HasCondition is met when status.conditions has that type with that status, for the current
// generation. It compares metadata.generation with the condition's observedGeneration, or else with
// the one in status. If the object reports neither as a number, the condition counts as current.
//
// It ignores letter case, and accepts a boolean status, a generation in a string, and conditions in
// a map. For a Gateway API route or policy, every parent must report the condition.
//
// An object that is being deleted is not Ready, ContainersReady, Available, Established, Accepted or
// Programmed, although its status may go on saying so.
//
// As in all ready-made conditions, the first argument only tells Go the type.
// A missing entry matches no status, not even False.
func HasCondition[T client.Object](_ T, conditionType string, status metav1.ConditionStatus) Condition[T] {
	return func(obj T) (bool, error) {
		if _, ok := client.Object(obj).(*metav1.PartialObjectMetadata); ok {
			return false, fmt.Errorf("a metadata-only object has no condition %q; wait on a typed or unstructured one", conditionType)
		}
		if obj.GetDeletionTimestamp() != nil && meansUsable(conditionType, status) {
			return false, nil
		}
		have, err := statusOf(obj)
		return have.has(conditionType, string(status), obj.GetGeneration()), err
	}
}

// meansUsable reports whether a condition says that an object can be relied on. Others stay true during
// a deletion, as Complete does, or are about the deletion itself.
func meansUsable(conditionType string, status metav1.ConditionStatus) bool {
	usable := []string{"ready", "containersready", "available", "established", "accepted", "programmed"}
	return strings.EqualFold(string(status), "true") && slices.Contains(usable, strings.ToLower(conditionType))
}

// PodFinished is met when a Pod has succeeded or failed.
func PodFinished[T interface {
	client.Object
	*corev1.Pod | *unstructured.Unstructured
}](T) Condition[T] {
	return typed[T](corev1.SchemeGroupVersion.WithKind("Pod"), func(pod *corev1.Pod) (bool, error) {
		return pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed, nil
	})
}

// PodSucceeded is met when a Pod has succeeded. It returns [ErrFailed] for a failed Pod.
func PodSucceeded[T interface {
	client.Object
	*corev1.Pod | *unstructured.Unstructured
}](T) Condition[T] {
	return typed[T](corev1.SchemeGroupVersion.WithKind("Pod"), func(pod *corev1.Pod) (bool, error) {
		if pod.Status.Phase != corev1.PodFailed {
			return pod.Status.Phase == corev1.PodSucceeded, nil
		}
		for _, container := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
			if end := container.State.Terminated; pod.Status.Reason == "" && end != nil && end.ExitCode != 0 {
				return false, failed(end.Reason, fmt.Sprintf("container %s exited with code %d", container.Name, end.ExitCode))
			}
		}
		return false, failed(pod.Status.Reason, pod.Status.Message)
	})
}

// JobFinished is met when a Job is complete. It returns [ErrFailed] for a failed Job.
func JobFinished[T interface {
	client.Object
	*batchv1.Job | *unstructured.Unstructured
}](T) Condition[T] {
	return typed[T](batchv1.SchemeGroupVersion.WithKind("Job"), func(job *batchv1.Job) (bool, error) {
		complete := false
		for _, c := range job.Status.Conditions {
			if c.Type == batchv1.JobFailed && c.Status == corev1.ConditionTrue {
				return false, failed(c.Reason, c.Message)
			}
			complete = complete || c.Type == batchv1.JobComplete && c.Status == corev1.ConditionTrue
		}
		return complete, nil
	})
}

// AllOf is met when all conds are met by the same state. It tests every one, so that a failure is not
// hidden behind a condition that is not met yet. If conds is empty or contains nil, it returns nil,
// and a wait that is given nil fails at once.
func AllOf[T client.Object](conds ...Condition[T]) Condition[T] {
	if isEmptyOrHasNil(conds) {
		return nil
	}
	return func(obj T) (bool, error) {
		all := true
		for _, cond := range conds {
			done, err := cond(obj)
			if err != nil {
				return false, err
			}
			all = all && done
		}
		return all, nil
	}
}

// AnyOf tests conds in order, and stops at the first that is met or returns an error. If conds is
// empty or contains nil, it returns nil, and a wait that is given nil fails at once.
func AnyOf[T client.Object](conds ...Condition[T]) Condition[T] {
	if isEmptyOrHasNil(conds) {
		return nil
	}
	return func(obj T) (bool, error) {
		for _, cond := range conds {
			if done, err := cond(obj); done || err != nil {
				return err == nil, err
			}
		}
		return false, nil
	}
}

func isEmptyOrHasNil[T client.Object](conds []Condition[T]) bool {
	return len(conds) == 0 || slices.ContainsFunc(conds, func(cond Condition[T]) bool { return cond == nil })
}

// typed turns a test of the built-in type K into a Condition that also accepts unstructured objects.
func typed[T client.Object, K any](gvk schema.GroupVersionKind, test func(*K) (bool, error)) Condition[T] {
	return func(obj T) (bool, error) {
		generic, ok := any(obj).(*unstructured.Unstructured)
		if !ok {
			return test(any(obj).(*K))
		}
		if have := generic.GroupVersionKind(); have != gvk {
			return false, fmt.Errorf("the condition is for a %s of %s, not a %s of %s", gvk.Kind, gvk.GroupVersion(), have.Kind, have.GroupVersion())
		}
		converted := new(K)
		if err := runtime.DefaultUnstructuredConverter.FromUnstructured(generic.Object, converted); err != nil {
			return false, fmt.Errorf("reading the %s: %w", gvk.Kind, err)
		}
		return test(converted)
	}
}

// as returns obj as the built-in type K, if it is a typed or an unstructured object of that kind.
func as[K any](obj client.Object, gvk schema.GroupVersionKind) (*K, bool) {
	if generic, ok := obj.(*unstructured.Unstructured); ok && generic.GroupVersionKind() == gvk {
		converted := new(K)
		return converted, runtime.DefaultUnstructuredConverter.FromUnstructured(generic.Object, converted) == nil
	}
	converted, ok := any(obj).(*K)
	return converted, ok
}

func failed(reason, message string) error {
	err := ErrFailed
	for _, detail := range []string{reason, message} {
		if detail != "" {
			err = fmt.Errorf("%w: %s", err, text.Printable(detail))
		}
	}
	return err
}
