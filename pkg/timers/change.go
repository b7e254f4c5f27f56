package timers

import (
	"maps"
	"reflect"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// change classifies an update.
type change struct {
	// spec is a change outside metadata and status.
	spec bool
	// edit is a change of the spec, labels or annotations.
	edit bool
	// unnumbered is any change to an object that has no generation, other than to its finalizers.
	unnumbered bool
}

func changeBetween(before, after client.Object) change {
	if version := after.GetResourceVersion(); version != "" && version == before.GetResourceVersion() {
		return change{}
	}
	var c change
	numbered := after.GetGeneration() != 0
	c.unnumbered = !numbered && slices.Equal(before.GetFinalizers(), after.GetFinalizers())

	switch _, metadataOnly := after.(*metav1.PartialObjectMetadata); {
	case numbered && after.GetGeneration() == before.GetGeneration():
	case metadataOnly:
		c.spec = numbered || c.unnumbered
	default:
		// A new generation proves nothing: without a status subresource, status writes count in it too.
		c.spec = !sameSpec(before, after)
	}
	c.edit = c.spec || !maps.Equal(before.GetLabels(), after.GetLabels()) || !maps.Equal(before.GetAnnotations(), after.GetAnnotations())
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
