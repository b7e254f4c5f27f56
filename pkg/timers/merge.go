package timers

import (
	"encoding/json"
	"fmt"
	"maps"
	"reflect"
	"slices"
)

// fields is a JSON object. Once made, none is ever modified.
type fields = map[string]any

// statusEdit is a change of a status that can be replayed onto a later one. The nil edit changes nothing.
type statusEdit struct {
	before, after fields
}

func newStatusEdit(before, after fields) *statusEdit {
	if sameFields(before, after) {
		return nil
	}
	return &statusEdit{before: before, after: after}
}

func sameFields(a, b fields) bool { return len(a)+len(b) == 0 || reflect.DeepEqual(a, b) }

// onto returns status with the edit made. Making it twice is the same as once.
func (e *statusEdit) onto(status fields) fields {
	if e == nil {
		return status
	}
	if status == nil && overwrites(e.before, e.after) {
		return e.after
	}
	return mergeObjects(e.before, e.after, status)
}

// then combines e with an edit that was made on top of it, so that any number of runs take the room of one.
func (e *statusEdit) then(next *statusEdit) *statusEdit {
	if e == nil {
		return next
	}
	undo := statusEdit{before: e.after, after: e.before}
	return &statusEdit{before: undo.onto(next.before), after: next.after}
}

// merge replays the change from base to ours onto theirs. Where both changed one value, ours wins.
// nil is an absent value.
func merge(base, ours, theirs any) any {
	switch {
	case reflect.DeepEqual(base, ours):
		return theirs
	case reflect.DeepEqual(base, theirs):
		return ours
	}

	// A list or a map that they emptied is absent, and their elements must stay out of it.
	keepEmpty := ours != nil && theirs != nil
	if base, ours, theirs, ok := all[fields](base, ours, theirs); ok && (theirs != nil || !overwrites(base, ours)) {
		return orAbsent(mergeObjects(base, ours, theirs), keepEmpty)
	}
	if base, ours, theirs, ok := all[[]any](base, ours, theirs); ok {
		return orAbsent(mergeLists(base, ours, theirs), keepEmpty)
	}
	return ours
}

// all converts three values that are each a V or absent.
func all[V any](a, b, c any) (V, V, V, bool) {
	first, okFirst := a.(V)
	second, okSecond := b.(V)
	third, okThird := c.(V)
	return first, second, third, (okFirst || a == nil) && (okSecond || b == nil) && (okThird || c == nil)
}

func orAbsent[V fields | []any](value V, keepEmpty bool) any {
	if len(value) == 0 && !keepEmpty {
		return nil
	}
	return value
}

// overwrites reports whether ours has a new value for one of base's plain fields. If they removed such an
// object, both changed that value. It then comes back whole, since a part of it may not be valid.
func overwrites(base, ours fields) bool {
	for key, old := range base {
		switch value := ours[key].(type) {
		case nil, fields, []any:
		default:
			if old != nil && old != value {
				return true
			}
		}
	}
	return false
}

// completed gives each object that is not stored yet the fields that its Go type always has, which may be required.
func completed(status, stored, typed fields) fields {
	whole := fields{}
	if stored == nil {
		maps.Copy(whole, typed)
	}
	for key, value := range status {
		if object, storedObject, typedObject, ok := all[fields](value, stored[key], typed[key]); ok && object != nil {
			value = completed(object, storedObject, typedObject)
		}
		whole[key] = value
	}
	return whole
}

// rewritesList reports whether the change from before to after touches a list that has elements.
func rewritesList(before, after fields) bool {
	for key, old := range before {
		switch old := old.(type) {
		case []any:
			if len(old) > 0 && !reflect.DeepEqual(old, after[key]) {
				return true
			}
		case fields:
			if object, _ := after[key].(fields); rewritesList(old, object) {
				return true
			}
		}
	}
	return false
}

func mergeObjects(base, ours, theirs fields) fields {
	merged := make(fields, len(theirs))
	maps.Copy(merged, theirs)
	for _, side := range []fields{base, ours} {
		for key := range side {
			if value := merge(base[key], ours[key], theirs[key]); value != nil {
				merged[key] = value
			} else if !reflect.DeepEqual(base[key], ours[key]) {
				delete(merged, key)
			}
		}
	}
	return merged
}

// mergeLists merges element by element, so that two writers can share a list such as conditions.
func mergeLists(base, ours, theirs []any) []any {
	key := listKey(base, ours, theirs)
	_, inBase := identify(base, key)
	ourIDs, inOurs := identify(ours, key)
	theirIDs, inTheirs := identify(theirs, key)

	front, merged := []any{}, []any{}
	for _, id := range theirIDs {
		old, wasThere := inBase[id]
		if element, kept := inOurs[id]; kept {
			merged = append(merged, merge(old, element, inTheirs[id]))
		} else if !wasThere {
			merged = append(merged, inTheirs[id])
		}
	}

	// What we put before all the elements that we share stays in front: it may be a newest-first history.
	firstShared := slices.IndexFunc(ourIDs, func(id string) bool { _, shared := inTheirs[id]; return shared })
	for i, id := range ourIDs {
		old, wasThere := inBase[id]
		switch _, shared := inTheirs[id]; {
		case shared, wasThere && reflect.DeepEqual(old, inOurs[id]):
		case i < firstShared:
			front = append(front, inOurs[id])
		default:
			merged = append(merged, inOurs[id])
		}
	}
	return append(front, merged...)
}

// listKey returns the field that tells apart the elements of every list, or "".
func listKey(lists ...[]any) string {
	for _, key := range []string{"uid", "name", "type", "id", "key"} {
		if !slices.ContainsFunc(lists, func(list []any) bool { return !isKeyedBy(list, key) }) {
			return key
		}
	}
	return ""
}

func isKeyedBy(list []any, key string) bool {
	seen := map[string]bool{}
	for _, element := range list {
		object, _ := element.(fields)
		id := canonical(keyOf(object, key))
		if object[key] == nil || seen[id] {
			return false
		}
		seen[id] = true
	}
	return true
}

// keyOf also tells apart references to objects of one name.
func keyOf(element fields, key string) []any {
	return []any{element[key], element["kind"], element["namespace"]}
}

// identify names each element by its key, or else by its value and how many equal ones precede it.
func identify(list []any, key string) (ids []string, elements map[string]any) {
	elements = make(map[string]any, len(list))
	occurrences := map[string]int{}
	for _, element := range list {
		value := element
		if key != "" {
			value = keyOf(element.(fields), key)
		}
		text := canonical(value)
		occurrences[text]++
		id := fmt.Sprint(text, "#", occurrences[text])
		ids, elements[id] = append(ids, id), element
	}
	return ids, elements
}

func canonical(value any) string {
	text, _ := json.Marshal(value) // it was decoded from JSON
	return string(text)
}
