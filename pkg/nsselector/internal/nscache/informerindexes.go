package nscache

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tenure-operator/tenure/internal/usercode"
)

// fieldPrefix starts the name of an indexer that the stock cache uses for a field selector. See FieldIndexName in
// https://github.com/kubernetes-sigs/controller-runtime/blob/v0.24.0/pkg/cache/internal/cache_reader.go.
const fieldPrefix = "field:"

// AddIndexers follows the stock cache, where a List can use an indexer only if it is named for a field
// and its keys start with the namespace.
func (i *Informer) AddIndexers(indexers toolscache.Indexers) error {
	indexers = maps.Clone(indexers)
	return i.addIndexes(indexers, func(name string, obj client.Object) (values []string, err error) {
		keys, err := indexers[name](obj)
		if !strings.HasPrefix(name, fieldPrefix) {
			return keys, err
		}
		for _, key := range keys {
			if value, ok := strings.CutPrefix(key, obj.GetNamespace()+"/"); ok {
				values = append(values, value)
			}
		}
		return values, err
	})
}

// IndexField is client.FieldIndexer's.
func (i *Informer) IndexField(field string, extract client.IndexerFunc) error {
	asInStock := func(item any) (keys []string, _ error) {
		obj := item.(client.Object)
		for _, value := range extract(obj) {
			keys = append(keys, obj.GetNamespace()+"/"+value, allNamespaces+"/"+value)
		}
		return keys, nil
	}
	return i.addIndexes(toolscache.Indexers{fieldPrefix + field: asInStock}, func(_ string, obj client.Object) ([]string, error) { return extract(obj), nil })
}

// addIndexes only declares them. Each store builds its own when it is next written or read.
func (i *Informer) addIndexes(indexers toolscache.Indexers, extract func(name string, obj client.Object) ([]string, error)) error {
	i.cache.mu.Lock()
	defer i.cache.mu.Unlock()
	if i.IsStopped() {
		return i.StoppedError()
	}
	if taken := sets.KeySet(i.indexers).Intersection(sets.KeySet(indexers)); taken.Len() > 0 {
		return fmt.Errorf("indexer conflict: %s already has %q", i.kind.GVK.Kind, sets.List(taken))
	}
	maps.Copy(i.indexers, indexers)
	indexes := slices.Clone(*i.indexes.Load())
	for name := range indexers {
		indexes = append(indexes, fieldIndex{name: name, extract: func(obj client.Object) []string {
			values, err := usercode.Get(func() ([]string, error) { return extract(name, obj) })
			if err != nil {
				i.userCodeFailed(err, "Index function failed")
			}
			return values
		}})
	}
	i.indexes.Store(&indexes)
	return nil
}

// positionOf is negative if there is no such index.
func (i *Informer) positionOf(name string) int {
	return slices.IndexFunc(*i.indexes.Load(), func(x fieldIndex) bool { return x.name == name })
}
