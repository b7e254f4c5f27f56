package await

import (
	"fmt"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// HasCondition holds when status.conditions has that type with that status, and it is about the
// current generation. The condition's own observedGeneration decides that, else the one in status;
// an object that reports neither is taken at its word.
//
// As in all ready-made conditions, the first argument only gives the type.
func HasCondition[T client.Object](_ T, conditionType string, status metav1.ConditionStatus) Condition[T] {
	return func(obj T) (bool, error) {
		if _, ok := client.Object(obj).(*metav1.PartialObjectMetadata); ok {
			return false, fmt.Errorf("a metadata-only object has no condition %q; wait on a typed or unstructured one", conditionType)
		}
		have, err := statusOf(obj)
		condition, ok := have.current(conditionType, obj.GetGeneration())
		return ok && condition.status == string(status), err
	}
}

// PodFinished holds when a Pod has succeeded or failed.
func PodFinished[T interface {
	client.Object
	*corev1.Pod | *unstructured.Unstructured
}](T) Condition[T] {
	return typed[T](corev1.SchemeGroupVersion.WithKind("Pod"), func(pod *corev1.Pod) (bool, error) {
		return pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed, nil
	})
}

// PodSucceeded holds when a Pod has succeeded. A failed Pod is [ErrFailed].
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

// JobFinished holds when a Job is complete. A failed Job is [ErrFailed].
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

// DeploymentRolledOut holds when all replicas of a Deployment are of its current generation and
// available, and no old one is left. A rollout past its progress deadline is [ErrFailed].
func DeploymentRolledOut[T interface {
	client.Object
	*appsv1.Deployment | *unstructured.Unstructured
}](T) Condition[T] {
	return typed[T](appsv1.SchemeGroupVersion.WithKind("Deployment"), func(deployment *appsv1.Deployment) (bool, error) {
		status := deployment.Status
		if status.ObservedGeneration < deployment.Generation {
			return false, nil
		}
		for _, c := range status.Conditions {
			if c.Type == appsv1.DeploymentProgressing && c.Reason == "ProgressDeadlineExceeded" {
				return false, failed(c.Reason, c.Message)
			}
		}
		want := int32(1)
		if deployment.Spec.Replicas != nil {
			want = *deployment.Spec.Replicas
		}
		return status.Replicas == want && status.UpdatedReplicas == want && status.AvailableReplicas >= want, nil
	})
}

// CRDEstablished holds when the server serves a CustomResourceDefinition. One that it cannot serve
// because its names are taken is [ErrFailed].
func CRDEstablished[T interface {
	client.Object
	*apiextensionsv1.CustomResourceDefinition | *unstructured.Unstructured
}](T) Condition[T] {
	gvk := apiextensionsv1.SchemeGroupVersion.WithKind("CustomResourceDefinition")
	return typed[T](gvk, func(crd *apiextensionsv1.CustomResourceDefinition) (bool, error) {
		var conflict error
		for _, c := range crd.Status.Conditions {
			switch {
			case c.Type == apiextensionsv1.Established && c.Status == apiextensionsv1.ConditionTrue:
				return true, nil
			case c.Type == apiextensionsv1.NamesAccepted && c.Status == apiextensionsv1.ConditionFalse:
				conflict = failed(c.Reason, c.Message)
			}
		}
		return false, conflict
	})
}

// AllOf holds when all conds hold for one state. It tests every one, so that a failure is not
// hidden behind a condition that does not hold yet. With no member or a nil one it returns nil,
// which a wait refuses at once.
func AllOf[T client.Object](conds ...Condition[T]) Condition[T] {
	if incomplete(conds) {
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

// AnyOf tests conds in order, and stops at the first that holds or fails. With no member or a nil
// one it returns nil, which a wait refuses at once.
func AnyOf[T client.Object](conds ...Condition[T]) Condition[T] {
	if incomplete(conds) {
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

func incomplete[T client.Object](conds []Condition[T]) bool {
	return len(conds) == 0 || slices.ContainsFunc(conds, func(cond Condition[T]) bool { return cond == nil })
}

// typed lets a test of the built-in type K take an unstructured object too.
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

func failed(reason, message string) error {
	err := ErrFailed
	for _, detail := range []string{reason, message} {
		if detail != "" {
			err = fmt.Errorf("%w: %s", err, printable(detail))
		}
	}
	return err
}
