// Package kinds makes empty objects and lists, alike for typed, unstructured and metadata-only kinds.
package kinds

import (
	"fmt"
	"reflect"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/apiutil"
)

// IsNil reports whether obj is nil or a nil pointer.
func IsNil(obj runtime.Object) bool {
	value := reflect.ValueOf(obj)
	return !value.IsValid() || value.Kind() == reflect.Pointer && value.IsNil()
}

// Empty returns a new object with the Go type, apiVersion and kind of like, and nothing else.
func Empty[T runtime.Object](like T) T {
	empty := reflect.New(reflect.TypeOf(like).Elem()).Interface().(T)
	empty.GetObjectKind().SetGroupVersionKind(like.GetObjectKind().GroupVersionKind())
	return empty
}

// EmptyList returns a new list whose items are represented as item is.
func EmptyList(scheme *runtime.Scheme, item client.Object) (client.ObjectList, error) {
	gvk, err := apiutil.GVKForObject(item, scheme)
	if err != nil {
		return nil, err
	}
	gvk.Kind += "List"

	var list client.ObjectList
	switch item.(type) {
	case runtime.Unstructured:
		list = &unstructured.UnstructuredList{}
	case *metav1.PartialObjectMetadata:
		list = &metav1.PartialObjectMetadataList{}
	default:
		typed, err := scheme.New(gvk)
		if err != nil {
			return nil, err
		}
		var ok bool
		list, ok = typed.(client.ObjectList)
		if !ok {
			return nil, fmt.Errorf("%s is registered as %T, which is not a list", gvk.Kind, typed)
		}
	}
	list.GetObjectKind().SetGroupVersionKind(gvk)
	return list, nil
}

// LastState returns the object that an informer's handler is told has been deleted.
func LastState[T runtime.Object](deletion any) (obj T, ok bool) {
	if tombstone, missed := deletion.(toolscache.DeletedFinalStateUnknown); missed {
		deletion = tombstone.Obj
	}
	obj, ok = deletion.(T)
	return obj, ok
}
