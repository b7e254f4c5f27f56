package statusedit

import (
	"encoding/json"
	"slices"
	"strconv"
)

// conventionalKeys are tried in order for a list of which the server says nothing.
var conventionalKeys = []string{"uid", "name", "type", "id", "key"}

// identity returns what tells an entry from the others of its list.
type identity func(entry any) string

// indexed is a list with an identifier for each entry.
type indexed struct {
	ids     []string
	entries map[string]any
}

func (l indexed) has(id string) bool {
	_, ok := l.entries[id]
	return ok
}

// lists merges entry by entry if the entries have an identity. Any other list is one value, unless one
// of the writers has only added to it.
func (m merger) lists(base, ours, theirs []any, schema *Schema) []any {
	identify := identityOf(schema, base, ours, theirs)
	if identify == nil && !m.sameVersion && schema.strategy() == unspecified && (extends(base, ours) || extends(base, theirs) || len(ours) > 0 && isWithin(ours, theirs)) {
		identify = itself
	}
	if identify == nil {
		if m.sameVersion {
			return withStoredEntries(base, ours, theirs)
		}
		return orEmpty(ours)
	}
	inBase, inOurs, inTheirs := index(base, identify), index(ours, identify), index(theirs, identify)
	if schema.strategy() == unspecified && !slices.ContainsFunc(ours, isConditionEntry) && bothReplaced(inBase, inOurs, inTheirs) {
		return ours
	}

	kept := make([]any, 0, max(len(ours), len(theirs)))
	order := inTheirs.ids
	if m.sameVersion {
		order = inOurs.ids
	}
	for _, id := range order {
		switch {
		case inOurs.has(id) && inTheirs.has(id):
			kept = append(kept, m.value(inBase.entries[id], inOurs.entries[id], inTheirs.entries[id], schema.entry()))
		case m.sameVersion:
			kept = append(kept, inOurs.entries[id])
		case !inBase.has(id):
			kept = append(kept, inTheirs.entries[id])
		}
	}
	if m.sameVersion {
		return kept
	}

	// What we put before all the entries that we share stays in front: it may be a newest-first history.
	front := []any{}
	firstShared := slices.IndexFunc(inOurs.ids, inTheirs.has)
	for i, id := range inOurs.ids {
		switch entry := inOurs.entries[id]; {
		case inTheirs.has(id), inBase.has(id) && equal(inBase.entries[id], entry):
		case i < firstShared:
			front = append(front, entry)
		default:
			kept = append(kept, entry)
		}
	}
	return append(front, kept...)
}

// extends reports whether list is base with more entries at one end.
func extends(base, list []any) bool {
	return len(list) > len(base) && (equal(base, list[:len(base)]) || equal(base, list[len(list)-len(base):]))
}

// isWithin reports whether list has all of these entries in this order, as it does once they have been merged.
func isWithin(entries, list []any) bool {
	for _, entry := range list {
		if len(entries) > 0 && equal(entries[0], entry) {
			entries = entries[1:]
		}
	}
	return len(entries) == 0
}

// bothReplaced reports whether both writers put a different entry in the place of the same one. If
// its keys are only a convention, such a list is more likely one value that both rewrote.
func bothReplaced(base, ours, theirs indexed) bool {
	onlyIn := func(list, a, b indexed) bool {
		return slices.ContainsFunc(list.ids, func(id string) bool { return !a.has(id) && !b.has(id) })
	}
	return onlyIn(base, ours, theirs) && onlyIn(ours, base, theirs) && onlyIn(theirs, base, ours)
}

// withStoredEntries returns ours with each entry that it kept from typed as that is in stored.
func withStoredEntries(typed, ours, stored []any) []any {
	if len(typed) != len(stored) {
		return orEmpty(ours)
	}
	storedAs := make(map[string]any, len(typed))
	for i, id := range index(typed, itself).ids {
		storedAs[id] = stored[i]
	}
	result := orEmpty(slices.Clone(ours))
	for i, id := range index(ours, itself).ids {
		if entry, kept := storedAs[id]; kept {
			result[i] = entry
		}
	}
	return result
}

// identityOf returns nil if nothing identifies the entries of these versions of a list.
func identityOf(schema *Schema, lists ...[]any) identity {
	switch schema.strategy() {
	case atomic:
		return nil
	case set:
		return itself
	case keyed:
		return byKeys(schema.keys, schema.entry())
	}
	for _, key := range conventionalKeys {
		// Kind and namespace tell apart references to objects of one name.
		identify := byKeys([]string{key, "kind", "namespace"}, nil)
		if !slices.ContainsFunc(lists, func(list []any) bool { return !isKeyedBy(list, key, identify) }) {
			return identify
		}
	}
	return nil
}

func itself(entry any) string { return string(appendValue(nil, entry)) }

func byKeys(keys []string, schema *Schema) identity {
	return func(entry any) string {
		object, _ := entry.(Fields)
		id := make([]byte, 0, 64)
		for _, key := range keys {
			value := object[key]
			// The server fills in a key's default, so an entry without it is the same entry.
			if field := schema.field(key); value == nil && field != nil {
				value = field.defaultValue
			}
			id = append(appendValue(id, value), ',')
		}
		return string(id)
	}
}

func isKeyedBy(list []any, key string, identify identity) bool {
	seen := make(map[string]bool, len(list))
	for _, entry := range list {
		if object, _ := entry.(Fields); object[key] == nil {
			return false
		}
		id := identify(entry)
		if seen[id] {
			return false
		}
		seen[id] = true
	}
	return true
}

// index numbers entries that have the same identity, so that none is lost.
func index(list []any, identify identity) indexed {
	result := indexed{ids: make([]string, len(list)), entries: make(map[string]any, len(list))}
	repeats := map[string]int{}
	for i, entry := range list {
		id := identify(entry)
		if result.has(id) {
			repeats[id]++
			id += "#" + strconv.Itoa(repeats[id])
		}
		result.ids[i], result.entries[id] = id, entry
	}
	return result
}

func isConditionEntry(entry any) bool {
	object, _ := entry.(Fields)
	return isCondition(object)
}

// appendValue appends a text that only equal values share.
func appendValue(text []byte, value any) []byte {
	switch value := value.(type) {
	case nil:
		return text
	case string:
		return strconv.AppendQuote(text, value)
	case int64:
		return strconv.AppendInt(text, value, 10)
	default:
		data, _ := json.Marshal(value) // it was decoded from JSON
		return append(text, data...)
	}
}

// orEmpty keeps a list from being encoded as null.
func orEmpty(list []any) []any {
	if list == nil {
		return []any{}
	}
	return list
}
