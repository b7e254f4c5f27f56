package task

import (
	"maps"
	"reflect"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tenure-operator/tenure/internal/controls"
)

// Change classifies an update.
type Change struct {
	// Spec is a change outside metadata and status.
	Spec bool
	// Edit is a change of the spec, labels or annotations.
	Edit bool
	// Unnumbered is any change to an object that has no generation, other than to its finalizers.
	Unnumbered bool
}

// ChangeBetween classifies the update from before to after. A timer's record of a request is no change. If
// the timer obeys pauses and requests, those are none either.
func ChangeBetween(before, after client.Object, obeysControls bool) Change {
	ignored := controls.IsRecord
	if obeysControls {
		ignored = controls.IsControl
	}
	if version := after.GetResourceVersion(); version != "" && version == before.GetResourceVersion() {
		return Change{}
	}
	var c Change
	numbered := after.GetGeneration() != 0
	annotated := changedKeys(before.GetAnnotations(), after.GetAnnotations())
	onlyIgnored := len(annotated) > 0 && !slices.ContainsFunc(annotated, func(key string) bool { return !ignored(key) })
	c.Unnumbered = !numbered && !onlyIgnored && slices.Equal(before.GetFinalizers(), after.GetFinalizers())

	switch _, metadataOnly := after.(*metav1.PartialObjectMetadata); {
	case numbered && after.GetGeneration() == before.GetGeneration():
	case metadataOnly:
		// A Deployment's generation also counts its annotations. A record is always written on its own.
		c.Spec = numbered && (!onlyIgnored || !slices.ContainsFunc(annotated, controls.IsRecord)) || c.Unnumbered
	default:
		// A new generation proves nothing: without a status subresource, status writes count in it too.
		c.Spec = !sameSpec(before, after)
	}
	c.Edit = c.Spec || !maps.Equal(before.GetLabels(), after.GetLabels()) || len(annotated) > 0 && !onlyIgnored
	return c
}

func changedKeys(before, after map[string]string) (keys []string) {
	for key, old := range before {
		if value, ok := after[key]; !ok || value != old {
			keys = append(keys, key)
		}
	}
	for key := range after {
		if _, ok := before[key]; !ok {
			keys = append(keys, key)
		}
	}
	return keys
}

func sameSpec(a, b client.Object) bool {
	specA, errA := specOf(a)
	specB, errB := specOf(b)
	return errA == nil && errB == nil && reflect.DeepEqual(specA, specB)
}

func specOf(obj client.Object) (map[string]any, error) {
	content, err := runtime.DefaultUnstructuredConverter.ToUnstructured(obj)
	// For an unstructured object that is the cache's own map.
	content = maps.Clone(content)
	for _, field := range []string{"apiVersion", "kind", "metadata", "status"} {
		delete(content, field)
	}
	return content, err
}
