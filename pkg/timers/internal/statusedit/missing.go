package statusedit

import (
	"slices"
	"strconv"
)

// Missing returns the paths, such as "status.ports[2].ready", of the edit's changes that status does
// not show. Whatever else status has, such as a default, does not matter.
func (e *Edit) Missing(status Fields, schema *Schema) []string {
	if e == nil {
		return nil
	}
	return missing("status", e.before, e.after, status, schema)
}

func missing(path string, before, after, shown any, schema *Schema) (paths []string) {
	if equal(after, shown) || equal(before, after) {
		return nil
	}
	if before, after, shown, ok := all[Fields](before, after, shown); ok {
		for _, key := range changedKeys(before, after) {
			paths = append(paths, missing(path+"."+key, before[key], after[key], shown[key], schema.field(key))...)
		}
		return paths
	}
	if before, after, shown, ok := all[[]any](before, after, shown); ok {
		return missingEntries(path, before, after, shown, schema)
	}
	return []string{path}
}

func missingEntries(path string, before, after, shown []any, schema *Schema) (paths []string) {
	at := func(i int) string { return path + "[" + strconv.Itoa(i) + "]" }
	identify := identityOf(schema, before, after, shown)
	byPosition := func() (paths []string) {
		if len(after) != len(shown) {
			return []string{path}
		}
		for i := range after {
			paths = append(paths, missing(at(i), nil, after[i], shown[i], schema.entry())...)
		}
		return paths
	}
	if identify == nil {
		return byPosition()
	}

	inBefore, inAfter, inShown := index(before, identify), index(after, identify), index(shown, identify)
	// A default that the server has filled in may be part of an entry's identity.
	if !slices.Equal(inAfter.ids, inShown.ids) && len(byPosition()) == 0 {
		return nil
	}
	if slices.ContainsFunc(inBefore.ids, func(id string) bool { return !inAfter.has(id) && inShown.has(id) }) {
		return []string{path}
	}
	for i, id := range inAfter.ids {
		paths = append(paths, missing(at(i), inBefore.entries[id], inAfter.entries[id], inShown.entries[id], schema.entry())...)
	}
	return paths
}
