package statusedit

import (
	"slices"
	"strconv"
	"strings"
)

const (
	// maxOperations is well below the 10,000 that the server accepts in one JSON patch.
	maxOperations = 2000
	// maxListOperations is how many are spent on the entries of one list before it is sent whole.
	maxListOperations = 200
)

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
		oldList, _ := before[key].([]any)
		list, _ := after[key].([]any)
		switch byEntry := entrySwaps(below, oldList, list, field); {
		case wasObject && isObject && field.strategy() != atomic && !isCondition(object):
			operations = append(operations, swaps(below, old, object, field)...)
		case byEntry != nil:
			operations = append(operations, byEntry...)
		case after[key] == nil && schema.requiresNull(key):
			operations = append(operations, Operation{"test", below, before[key]}, Operation{"add", below, nil})
		default:
			operations = append(operations, Swap(below, before[key], after[key])...)
		}
	}
	return operations
}

// entrySwaps changes, removes and appends single entries, so that a writer who is busy with the list's
// other entries cannot starve the patch. It returns nil if the list must be sent whole.
func entrySwaps(path string, before, after []any, schema *Schema) (operations []Operation) {
	keys := certainKeys(before, schema)
	if len(before) == 0 || len(after) == 0 || keys == nil {
		return nil
	}
	at := func(i int) string { return path + "/" + strconv.Itoa(i) }
	identify := byKeys(keys, schema.entry())
	inBefore, inAfter := index(before, identify), index(after, identify)

	kept := 0
	for i, id := range inBefore.ids {
		if !inAfter.has(id) {
			operations = append(operations, Swap(at(kept), before[i], nil)...)
			continue
		}
		if inAfter.ids[kept] != id {
			return nil
		}
		if !equal(before[i], after[kept]) {
			operations = append(operations, Operation{"test", at(kept), before[i]}, Operation{"replace", at(kept), after[kept]})
		}
		kept++
	}

	if kept < len(after) {
		// Nobody else may have added these keys: the entries have the keys that they had, and a marker
		// that is put at the end shows that there are no more.
		for i, entry := range after[:min(kept, maxListOperations)] {
			object, _ := entry.(Fields)
			for _, key := range keys {
				operations = append(operations, Operation{"test", at(i) + "/" + pointerEscaper.Replace(key), object[key]})
			}
		}
		operations = append(append(operations, Operation{"add", path + "/-", true}), Swap(at(kept), true, nil)...)
		for _, entry := range after[kept:] {
			operations = append(operations, Operation{"add", path + "/-", entry})
		}
	}
	if len(operations) > maxListOperations {
		return nil
	}
	return operations
}

// certainKeys returns the keys that the server has for a list, or that of conditions. Any other
// convention is too weak, since the schema may not have been read.
func certainKeys(list []any, schema *Schema) []string {
	switch {
	case schema.strategy() == keyed:
		return schema.keys
	case schema.strategy() == unspecified && slices.ContainsFunc(list, isConditionEntry) && isKeyedBy(list, "type", byKeys([]string{"type"}, nil)):
		return []string{"type"}
	default:
		return nil
	}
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
