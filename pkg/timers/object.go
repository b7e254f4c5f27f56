package timers

import (
	"fmt"
	"reflect"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/json"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tenure-operator/tenure/internal/kinds"
)

// objectState is the newest known state of an object, and the status edits that it may not show yet.
// Its parts are shared and never modified, so it can be used without the lock.
type objectState[T client.Object] struct {
	obj          T
	sent, queued *statusEdit
}

func (t *task[T]) state() objectState[T] {
	w := t.writes
	if w == nil {
		return objectState[T]{obj: t.obj}
	}
	state := objectState[T]{obj: t.obj, sent: w.sent, queued: w.queued}
	if w.isAhead {
		state.obj = w.ahead
	}
	return state
}

// resolve returns a private copy of the object with the edits made.
func (e *engine[T]) resolve(state objectState[T]) (T, error) {
	if state.sent == nil && state.queued == nil {
		return e.copyOf(state.obj), nil
	}
	content, err := contentOf(e.copyOf(state.obj))
	if err != nil {
		return state.obj, err
	}
	status, _ := content["status"].(fields)
	content["status"] = state.queued.onto(state.sent.onto(status))
	if len(content["status"].(fields)) == 0 {
		delete(content, "status")
	}
	return e.fromContent(content)
}

func (e *engine[T]) fromContent(content fields) (T, error) {
	obj := kinds.Empty(e.kind)
	data, err := json.Marshal(content)
	if err == nil {
		err = json.Unmarshal(data, obj)
	}
	if err != nil {
		return obj, fmt.Errorf("decoding a %s: %w", e.gvk.Kind, err)
	}
	return obj, nil
}

// contentOf goes through JSON, which also normalises whatever Go values were put in an unstructured object.
func contentOf(obj client.Object) (content fields, err error) {
	data, err := json.Marshal(obj)
	if err == nil {
		err = json.Unmarshal(data, &content)
	}
	if err != nil {
		return nil, fmt.Errorf("encoding the object: %w", err)
	}
	return content, nil
}

func statusOf(obj client.Object) (fields, error) {
	content, err := contentOf(obj)
	status, ok := content["status"].(fields)
	if !ok && content["status"] != nil {
		return nil, fmt.Errorf("the status is a %T; make it an object", content["status"])
	}
	return status, err
}

func hasStatus(kind client.Object) bool {
	if _, ok := kind.(runtime.Unstructured); ok {
		return true
	}
	return slices.ContainsFunc(reflect.VisibleFields(reflect.TypeOf(kind).Elem()), func(field reflect.StructField) bool {
		name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
		return name == "status"
	})
}
