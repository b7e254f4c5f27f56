package changes

import (
	"maps"
	"reflect"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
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

// Between classifies the update from before to after. It modifies neither.
func Between(before, after client.Object) Change {
	if version := after.GetResourceVersion(); version != "" && version == before.GetResourceVersion() {
		return Change{}
	}
	var c Change
	numbered := after.GetGeneration() != 0
	c.Unnumbered = !numbered && slices.Equal(before.GetFinalizers(), after.GetFinalizers())

	switch _, metadataOnly := after.(*metav1.PartialObjectMetadata); {
	case numbered && after.GetGeneration() == before.GetGeneration():
	case metadataOnly:
		c.Spec = numbered || c.Unnumbered
	default:
		// A new generation proves nothing: without a status subresource, status writes count in it too.
		c.Spec = !sameSpec(before, after)
	}
	c.Edit = c.Spec || !maps.Equal(before.GetLabels(), after.GetLabels()) || !maps.Equal(before.GetAnnotations(), after.GetAnnotations())
	return c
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
