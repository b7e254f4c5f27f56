package gate

import (
	"reflect"
	"strings"

	toolscache "k8s.io/client-go/tools/cache"
)

// Nothing but its fields ties an event handler to its controller. A handler that this file does not recognise
// is left alone, and the gate then repeats the requests that it has seen instead.
// https://github.com/kubernetes-sigs/controller-runtime/blob/v0.24.0/pkg/internal/source/event_handler.go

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
	if wrapper := queue.Elem(); wrapper.Kind() == reflect.Struct && wrapper.Type().PkgPath() == controllerPackage {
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

// onlyEnqueues reports whether handler is sure to run none of the adopter's code: it is what For
// sets up, with no predicate but those like GenerationChangedPredicate.
func onlyEnqueues(handler toolscache.ResourceEventHandler) bool {
	predicates := sourceField(handler, "predicates")
	if !enqueuesOwnKey(handler) || predicates.Kind() != reflect.Slice {
		return false
	}
	for _, each := range predicates.Seq2() {
		// A zero value holds no function.
		each = concrete(each)
		if !each.IsValid() || each.Type().PkgPath() != controllerRuntime+"predicate" || !each.IsZero() {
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
