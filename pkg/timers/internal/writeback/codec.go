package writeback

import (
	stdjson "encoding/json"
	"errors"
	"fmt"
	"reflect"
	"strings"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/json"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tenure-operator/tenure/internal/kinds"
	"github.com/tenure-operator/tenure/internal/usercode"
	"github.com/tenure-operator/tenure/pkg/timers/internal/statusedit"
)

type fields = statusedit.Fields

// codec converts between the status of a Go type and JSON values.
type codec[T client.Object] struct {
	// statusField is nil if the type has none, or is unstructured.
	statusField []int
	// exact is true if the type shows a status just as the server does. That of a custom resource
	// may add zero values and nulls.
	exact bool
}

func newCodec[T client.Object](kind T) codec[T] {
	switch client.Object(kind).(type) {
	case runtime.Unstructured:
		return codec[T]{exact: true}
	case interface{ Marshal() ([]byte, error) }: // only built-in kinds have a protobuf encoding
		return codec[T]{statusField: statusField(kind), exact: true}
	default:
		return codec[T]{statusField: statusField(kind)}
	}
}

func statusField(kind client.Object) []int {
	var found []int
	for _, field := range reflect.VisibleFields(reflect.TypeOf(kind).Elem()) {
		name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
		if name == "status" && (found == nil || len(field.Index) < len(found)) {
			found = field.Index
		}
	}
	return found
}

// HasStatus reports whether objects of kind's Go type can have a status.
func HasStatus(kind client.Object) bool {
	_, isUnstructured := kind.(runtime.Unstructured)
	return isUnstructured || statusField(kind) != nil
}

// statusOf returns a copy of obj's status. It goes through JSON, which also normalises whatever Go
// values were put in an unstructured object.
func (c codec[T]) statusOf(obj T) (fields, error) {
	source, err := c.statusValue(obj)
	var value any
	if err == nil {
		err = convert(source, &value)
	}
	if err != nil {
		return nil, fmt.Errorf("encoding the status: %w", err)
	}
	if !c.exact {
		dropNulls(value)
	}
	status, ok := value.(fields)
	if !ok && value != nil {
		return nil, fmt.Errorf("the status is a %T; make it an object", value)
	}
	return status, nil
}

// EditBy calls the adopter's change, and returns what that did to obj's status, also if it failed or panicked.
func (c codec[T]) EditBy(obj T, change func() error) (*statusedit.Edit, error) {
	before, err := c.statusOf(obj)
	if err != nil {
		return nil, err
	}
	err = usercode.Call(change)
	after, statusErr := c.statusOf(obj)
	if statusErr != nil {
		return nil, errors.Join(err, statusErr)
	}
	return statusedit.Diff(before, after), err
}

// statusValue returns something that encodes as obj's status, if it can without encoding the rest of obj.
func (c codec[T]) statusValue(obj T) (any, error) {
	if u, ok := client.Object(obj).(runtime.Unstructured); ok {
		return u.UnstructuredContent()["status"], nil
	}
	if field, ok := c.fieldOf(obj); ok {
		return field.Addr().Interface(), nil
	}
	var content fields
	err := convert(obj, &content)
	return content["status"], err
}

// fieldOf returns the status field of a type whose JSON encoding is that of its fields.
func (c codec[T]) fieldOf(obj T) (field reflect.Value, ok bool) {
	if _, custom := client.Object(obj).(stdjson.Marshaler); custom || c.statusField == nil {
		return field, false
	}
	field, err := reflect.ValueOf(obj).Elem().FieldByIndexErr(c.statusField)
	return field, err == nil && field.CanSet()
}

// withStatus returns obj, which it may modify, with this status.
func (c codec[T]) withStatus(obj T, status fields) (T, error) {
	if field, ok := c.fieldOf(obj); ok {
		field.SetZero()
		if len(status) == 0 {
			return obj, nil
		}
		if err := convert(status, field.Addr().Interface()); err != nil {
			return obj, fmt.Errorf("decoding the status: %w", err)
		}
		return obj, nil
	}
	var content fields
	if err := convert(obj, &content); err != nil {
		return obj, fmt.Errorf("encoding the object: %w", err)
	}
	content["status"] = status
	if len(status) == 0 {
		delete(content, "status")
	}
	return decode(content, obj)
}

// decode returns content as an object of like's Go type.
func decode[T client.Object](content fields, like T) (T, error) {
	obj := kinds.Empty(like)
	if err := convert(content, obj); err != nil {
		return like, fmt.Errorf("decoding a %T: %w", obj, err)
	}
	return obj, nil
}

func convert(from, into any) error {
	data, err := json.Marshal(from)
	if err != nil {
		return err
	}
	return json.Unmarshal(data, into)
}

// dropNulls removes null fields, as the server does from a custom resource.
func dropNulls(value any) {
	switch value := value.(type) {
	case fields:
		for key, field := range value {
			dropNulls(field)
			if field == nil {
				delete(value, key)
			}
		}
	case []any:
		for _, entry := range value {
			dropNulls(entry)
		}
	}
}
