package nscache

import (
	"sync"

	"k8s.io/apimachinery/pkg/util/sets"
)

// term asks for one value in the index at one position.
type term struct {
	position int
	value    string
}

// valueIndex says which stores have an object with a given index value, so that an indexed List
// across namespaces visits only those. It calls no other code under its lock. The zero value is empty.
type valueIndex[Store comparable] struct {
	mu     sync.RWMutex
	stores map[term]sets.Set[Store]
}

func (x *valueIndex[Store]) add(store Store, position int, values ...string) {
	if len(values) == 0 {
		return
	}
	x.mu.Lock()
	defer x.mu.Unlock()
	if x.stores == nil {
		x.stores = map[term]sets.Set[Store]{}
	}
	for _, value := range values {
		key := term{position, value}
		if x.stores[key] == nil {
			x.stores[key] = sets.New[Store]()
		}
		x.stores[key].Insert(store)
	}
}

func (x *valueIndex[Store]) remove(store Store, position int, values ...string) {
	x.mu.Lock()
	defer x.mu.Unlock()
	for _, value := range values {
		if key := (term{position, value}); x.stores[key].Delete(store).Len() == 0 {
			delete(x.stores, key)
		}
	}
}

// candidates returns the stores that have the rarest of the terms, of which there must be one.
func (x *valueIndex[Store]) candidates(terms []term) []Store {
	x.mu.RLock()
	defer x.mu.RUnlock()
	rarest := x.stores[terms[0]]
	for _, t := range terms[1:] {
		if stores := x.stores[t]; len(stores) < len(rarest) {
			rarest = stores
		}
	}
	return rarest.UnsortedList()
}
