package statusedit

import (
	"maps"
	"slices"
)

// Fields is a decoded JSON object. A nil value is the same as an absent one.
type Fields = map[string]any

// Edit is a change of a status. The nil Edit changes nothing.
type Edit struct {
	before, after Fields
}

// Diff returns the edit that turns before into after, or nil if they are the same.
func Diff(before, after Fields) *Edit {
	if equalFields(before, after) {
		return nil
	}
	return &Edit{before: before, after: after}
}

// Rebase returns status with the edit made. Where both changed one value, the edit's stands. Making
// an edit twice is the same as making it once.
func (e *Edit) Rebase(status Fields, schema *Schema) Fields {
	switch {
	case e == nil:
		return status
	case status == nil && overwrites(e.before, e.after):
		return e.after
	default:
		return merger{}.objects(e.before, e.after, status, schema)
	}
}

// Then combines e with an edit that was made on top of it, so that any number of runs take the room of one.
func (e *Edit) Then(next *Edit, schema *Schema) *Edit {
	if e == nil {
		return next
	}
	if next == nil {
		return e
	}
	// next.before may also show other writers' changes. Undoing e there keeps them out of the result.
	undo := Edit{before: e.after, after: e.before}
	return Diff(undo.Rebase(next.before, schema), next.after)
}

// Contends reports whether status has another writer's change to an object or a list that the edit
// changes too. Only then does the result of Rebase depend on the schema.
func (e *Edit) Contends(status Fields) bool {
	return slices.ContainsFunc(e.Changed(), func(name string) bool {
		return (isComposite(e.before[name]) || isComposite(e.after[name])) && !equal(e.before[name], status[name])
	})
}

// Changed returns the sorted names of the top-level fields that the edit changes.
func (e *Edit) Changed() []string {
	if e == nil {
		return nil
	}
	return changedKeys(e.before, e.after)
}

// Fill says which of the fields that a Go type always shows are written with an edit.
type Fill uint8

const (
	// FillRequired writes those that the schema requires.
	FillRequired Fill = iota
	// FillAll writes them all.
	FillAll
)

// AsStored translates an edit of what a Go type shows of stored into an edit of stored itself. The
// type may lack some of its fields, which are kept, and add zero values, which are written only as
// fill says.
func (e *Edit) AsStored(stored Fields, schema *Schema, fill Fill) *Edit {
	after := merger{sameVersion: true}.objects(e.before, e.after, stored, schema)
	return Diff(stored, withRequiredNulls(filled(after, stored, e.after, schema, fill), schema).(Fields))
}

// withRequiredNulls returns value with a null for each absent field that needs one.
func withRequiredNulls(value any, schema *Schema) any {
	if schema == nil {
		return value
	}
	switch value := value.(type) {
	case Fields:
		result := make(Fields, len(value))
		for _, name := range schema.required {
			if schema.requiresNull(name) {
				result[name] = nil
			}
		}
		for name, field := range value {
			result[name] = withRequiredNulls(field, schema.field(name))
		}
		return result
	case []any:
		result := make([]any, len(value))
		for i, entry := range value {
			result[i] = withRequiredNulls(entry, schema.entry())
		}
		return result
	default:
		return value
	}
}

// filled adds fields of typed to each object of status that differs from the stored one.
func filled(status, stored, typed Fields, schema *Schema, fill Fill) Fields {
	result := make(Fields, len(status))
	maps.Copy(result, status)
	for name, value := range typed {
		written, isWritten := status[name]
		if !isWritten && (value == nil || fill != FillAll && !schema.requires(name)) {
			continue
		}
		object, storedObject, typedObject, ok := all[Fields](written, stored[name], value)
		switch {
		case ok && typedObject != nil && (!isWritten || !equal(written, stored[name])):
			result[name] = filled(object, storedObject, typedObject, schema.field(name), fill)
		case !isWritten:
			result[name] = value
		}
	}
	return result
}

// withFields returns a copy of into whose named fields are as in from.
func withFields(into, from Fields, names []string) Fields {
	result := make(Fields, len(into))
	maps.Copy(result, into)
	for _, name := range names {
		result[name] = from[name]
		if from[name] == nil {
			delete(result, name)
		}
	}
	return result
}

func changedKeys(before, after Fields) (keys []string) {
	for key, value := range after {
		if !equal(before[key], value) {
			keys = append(keys, key)
		}
	}
	for key, value := range before {
		if _, kept := after[key]; !kept && value != nil {
			keys = append(keys, key)
		}
	}
	slices.Sort(keys)
	return keys
}

func equal(a, b any) bool {
	switch a := a.(type) {
	case Fields:
		b, ok := b.(Fields)
		return ok && equalFields(a, b)
	case []any:
		b, ok := b.([]any)
		return ok && slices.EqualFunc(a, b, equal)
	default:
		return a == b
	}
}

func equalFields(a, b Fields) bool {
	for key, value := range a {
		if !equal(value, b[key]) {
			return false
		}
	}
	for key, value := range b {
		if _, shared := a[key]; !shared && value != nil {
			return false
		}
	}
	return true
}

func isComposite(value any) bool {
	switch value.(type) {
	case Fields, []any:
		return true
	default:
		return false
	}
}

// all converts three values that are each a V or absent.
func all[V Fields | []any](a, b, c any) (V, V, V, bool) {
	first, okFirst := a.(V)
	second, okSecond := b.(V)
	third, okThird := c.(V)
	return first, second, third, (okFirst || a == nil) && (okSecond || b == nil) && (okThird || c == nil)
}
