package replay

import (
	"reflect"
	"strings"

	toolscache "k8s.io/client-go/tools/cache"
)

// Nothing but its fields ties an event handler to its controller, and this file is the only one that
// reads them. A handler that it does not recognise is left alone, and peering falls back on
// repeating the requests that it has seen.
const (
	controllerRuntime = "sigs.k8s.io/controller-runtime/pkg/"
	// sourcePackage has the event handler with which source.Kind and source.Informer feed a controller.
	sourcePackage = controllerRuntime + "internal/source"
)

// queueID identifies a controller's queue. Zero is none.
type queueID uintptr

func idOf(queue reflect.Value) queueID {
	if queue.Kind() == reflect.Interface {
		queue = queue.Elem()
	}
	if queue.Kind() != reflect.Pointer {
		return 0
	}
	// A controller wraps a queue that has no priorities.
	if wrapper := queue.Elem(); wrapper.Kind() == reflect.Struct && wrapper.Type().PkgPath() == controllerRuntime+"internal/controller" {
		return idOf(wrapper.FieldByName("TypedRateLimitingInterface"))
	}
	return queueID(queue.Pointer())
}

// sourceField returns the zero Value unless handler is a controller's, and has that field.
func sourceField(handler toolscache.ResourceEventHandler, name string) reflect.Value {
	value := reflect.Indirect(reflect.ValueOf(handler))
	if value.Kind() != reflect.Struct || value.Type().PkgPath() != sourcePackage {
		return reflect.Value{}
	}
	return value.FieldByName(name)
}

func queueFedBy(handler toolscache.ResourceEventHandler) queueID {
	return idOf(sourceField(handler, "queue"))
}

// enqueuesOwnKey reports whether handler requests the key of the event's own object, as that of For does.
func enqueuesOwnKey(handler toolscache.ResourceEventHandler) bool {
	enqueuer := concrete(sourceField(handler, "handler"))
	return enqueuer.IsValid() && enqueuer.Type().PkgPath() == controllerRuntime+"handler" &&
		strings.HasPrefix(enqueuer.Type().Name(), "TypedEnqueueRequestForObject[")
}

// OnlyEnqueues reports whether handler is sure to run none of the adopter's code: it is what For
// sets up, with no predicate but those like GenerationChangedPredicate.
func OnlyEnqueues(handler toolscache.ResourceEventHandler) bool {
	predicates := sourceField(handler, "predicates")
	if !enqueuesOwnKey(handler) || predicates.Kind() != reflect.Slice {
		return false
	}
	for _, each := range predicates.Seq2() {
		// A zero value holds no function.
		if each = concrete(each); !each.IsValid() || each.Type().PkgPath() != controllerRuntime+"predicate" || !each.IsZero() {
			return false
		}
	}
	return true
}

func concrete(value reflect.Value) reflect.Value {
	for value.Kind() == reflect.Interface || value.Kind() == reflect.Pointer {
		value = value.Elem()
	}
	return value
}
