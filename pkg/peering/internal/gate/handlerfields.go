package gate

import (
	"reflect"

	toolscache "k8s.io/client-go/tools/cache"

	"github.com/tenure-operator/tenure/internal/unexported"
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

func queueFedBy(handler toolscache.ResourceEventHandler) queueID {
	return idOf(unexported.HandlerField(handler, "queue"))
}

// onlyEnqueues reports whether handler is sure to run none of the adopter's code: it is what For
// sets up, with no predicate but those like GenerationChangedPredicate.
func onlyEnqueues(handler toolscache.ResourceEventHandler) bool {
	predicates := unexported.HandlerField(handler, "predicates")
	if !unexported.EnqueuesOwnKey(handler) || predicates.Kind() != reflect.Slice {
		return false
	}
	for _, each := range predicates.Seq2() {
		// A zero value holds no function.
		each = unexported.Concrete(each)
		if !each.IsValid() || each.Type().PkgPath() != controllerRuntime+"predicate" || !each.IsZero() {
			return false
		}
	}
	return true
}
