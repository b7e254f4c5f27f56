package nscache

import (
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// fieldIndex is the definition of an index. An informer's list of them only grows.
type fieldIndex struct {
	name    string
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

// buildIndexes makes sure that the store has the first count of the informer's indexes. It builds each
// from a snapshot, with no lock held, and starts again if a commit came in between. That ends, because
// the next commit builds the index itself.
func (s *namespaceStore) buildIndexes(count int) {
	for {
		s.mu.RLock()
		position, commits := len(s.indexes), s.commits
		if position >= count {
			s.mu.RUnlock()
			return
		}
		objects := maps.Collect(s.objects.all)
		s.mu.RUnlock()

		built, extract := index{}, (*s.informer.indexes.Load())[position].extract
		for name, obj := range objects {
			built.add(name, extract(obj))
		}

		s.mu.Lock()
		if len(s.indexes) == position && s.commits == commits {
			s.indexes = append(s.indexes, built)
			if !s.unindexed {
				s.informer.byValue.add(s, position, slices.Collect(maps.Keys(built))...)
			}
		}
		s.mu.Unlock()
	}
}

// leaveIndex keeps Lists across namespaces from finding a store that has left its informer.
func (s *namespaceStore) leaveIndex() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.unindexed = true
	for position, x := range s.indexes {
		s.informer.byValue.remove(s, position, slices.Collect(maps.Keys(x))...)
	}
}

// buildIndexes makes sure that every store has the first count indexes. A store that opens later
// builds them before it stores anything.
func (i *Informer) buildIndexes(count int) {
	if built := i.indexesBuilt.Load(); int64(count) > built {
		for _, s := range i.allStores() {
			s.buildIndexes(count)
		}
		i.indexesBuilt.CompareAndSwap(built, int64(count))
	}
}
