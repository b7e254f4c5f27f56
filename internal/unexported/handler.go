package unexported

import (
	"reflect"
	"strings"

	toolscache "k8s.io/client-go/tools/cache"
)

const controllerRuntime = "sigs.k8s.io/controller-runtime/pkg/"

// HandlerField returns the zero Value unless handler is a controller's, and has that field:
// https://github.com/kubernetes-sigs/controller-runtime/blob/v0.24.0/pkg/internal/source/event_handler.go
func HandlerField(handler toolscache.ResourceEventHandler, name string) reflect.Value {
	value := reflect.Indirect(reflect.ValueOf(handler))
	if value.Kind() != reflect.Struct || value.Type().PkgPath() != controllerRuntime+"internal/source" {
		return reflect.Value{}
	}
	return value.FieldByName(name)
}

// EnqueuesOwnKey reports whether handler requests the key of the event's own object, as that of For does.
func EnqueuesOwnKey(handler toolscache.ResourceEventHandler) bool {
	enqueuer := Concrete(HandlerField(handler, "handler"))
	return enqueuer.IsValid() && enqueuer.Type().PkgPath() == controllerRuntime+"handler" &&
		strings.HasPrefix(enqueuer.Type().Name(), "TypedEnqueueRequestForObject[")
}

// Concrete follows interfaces and pointers.
func Concrete(value reflect.Value) reflect.Value {
	for value.Kind() == reflect.Interface || value.Kind() == reflect.Pointer {
		value = value.Elem()
	}
	return value
}
