package nsselector

import (
	"maps"
	"slices"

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

// buildIndexes makes sure that the watch has the first count of the informer's indexes. It builds each
// from a snapshot, with no lock held, and starts again if a commit came in between. That ends, because
// the next commit builds the index itself.
func (w *watch) buildIndexes(count int) {
	for {
		w.mu.RLock()
		position, commits := len(w.indexes), w.commits
		if position >= count {
			w.mu.RUnlock()
			return
		}
		objects := maps.Clone(w.objects)
		w.mu.RUnlock()

		built, extract := index{}, (*w.informer.indexes.Load())[position].extract
		for name, obj := range objects {
			built.add(name, extract(obj))
		}

		w.mu.Lock()
		if len(w.indexes) == position && w.commits == commits {
			w.indexes = append(w.indexes, built)
			if !w.unindexed {
				w.informer.byValue.add(w, position, slices.Collect(maps.Keys(built))...)
			}
		}
		w.mu.Unlock()
	}
}

// leaveIndex keeps Lists across namespaces from finding a watch that has left its informer.
func (w *watch) leaveIndex() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.unindexed = true
	for position, x := range w.indexes {
		w.informer.byValue.remove(w, position, slices.Collect(maps.Keys(x))...)
	}
}

// buildIndexes makes sure that every watch has the first count indexes. A watch that opens later
// builds them before it stores anything.
func (i *informer) buildIndexes(count int) {
	if built := i.indexesBuilt.Load(); int64(count) > built {
		for _, w := range i.allWatches() {
			w.buildIndexes(count)
		}
		i.indexesBuilt.CompareAndSwap(built, int64(count))
	}
}
