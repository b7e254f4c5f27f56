package statusedit

import (
	"slices"
	"strings"
)

// maxOperations is well below the 10,000 that the server accepts in one JSON patch.
const maxOperations = 2000

var pointerEscaper = strings.NewReplacer("~", "~0", "/", "~1")

// Operation is one step of a JSON patch.
type Operation struct {
	Op    string `json:"op"`
	Path  string `json:"path"`
	Value any    `json:"value"`
}

// Swap returns the operations that set a value only if it is still before. nil is an absent value.
func Swap(path string, before, after any) []Operation {
	if after == nil {
		return []Operation{{"test", path, before}, {"remove", path, nil}}
	}
	return []Operation{{"test", path, before}, {"add", path, after}}
}

// Operations returns a JSON patch for the whole object. It fails unless each value that the edit
// changes is stored exactly as the edit found it, and does not depend on any other.
func (e *Edit) Operations(schema *Schema) []Operation {
	if e.before == nil {
		return Swap("/status", nil, e.after)
	}
	if operations := swaps("/status", e.before, e.after, schema); len(operations) <= maxOperations {
		return operations
	}
	return Swap("/status", e.before, e.after)
}

func swaps(path string, before, after Fields, schema *Schema) (operations []Operation) {
	for _, key := range changedKeys(before, after) {
		below, field := path+"/"+pointerEscaper.Replace(key), schema.field(key)
		old, wasObject := before[key].(Fields)
		object, isObject := after[key].(Fields)
		if wasObject && isObject && field.strategy() != atomic && !isCondition(object) {
			operations = append(operations, swaps(below, old, object, field)...)
		} else {
			operations = append(operations, Swap(below, before[key], after[key])...)
		}
	}
	return operations
}

// MergePatch returns the edit as a JSON merge patch for the status.
func (e *Edit) MergePatch() Fields { return mergePatch(e.before, e.after) }

func mergePatch(before, after Fields) Fields {
	patch := Fields{}
	for _, key := range changedKeys(before, after) {
		patch[key] = after[key]
		if object, ok := after[key].(Fields); ok {
			old, _ := before[key].(Fields)
			patch[key] = mergePatch(old, object)
		}
	}
	return patch
}

// ChangesList reports whether the edit sets, changes or removes a list.
func (e *Edit) ChangesList() bool { return changesList(e.before, e.after) }

func changesList(before, after Fields) bool {
	return slices.ContainsFunc(changedKeys(before, after), func(key string) bool {
		_, wasList := before[key].([]any)
		_, isList := after[key].([]any)
		old, _ := before[key].(Fields)
		object, _ := after[key].(Fields)
		return wasList || isList || changesList(old, object)
	})
}
