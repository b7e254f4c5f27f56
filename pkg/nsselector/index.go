package nsselector

import (
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// fieldIndex is the definition of an index. An informer's list of them only grows.
type fieldIndex struct {
	field   string
	extract func(client.Object) []string
}

// index holds, for each value of one field, the names of one namespace's objects that have it.
type index map[string]sets.Set[string]

func (x index) add(name string, values []string) {
	for _, value := range values {
		if x[value] == nil {
			x[value] = sets.New[string]()
		}
		x[value].Insert(name)
	}
}

func (x index) remove(name string, values []string) {
	for _, value := range values {
		if x[value].Delete(name).Len() == 0 {
			delete(x, value)
		}
	}
}

// valuesOf returns obj's values for each index, or nil if there is no object.
func valuesOf(indexes []fieldIndex, obj client.Object) [][]string {
	if obj == nil || len(indexes) == 0 {
		return nil
	}
	values := make([][]string, len(indexes))
	for i, definition := range indexes {
		values[i] = definition.extract(obj)
	}
	return values
}
