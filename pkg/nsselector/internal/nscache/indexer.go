package nscache

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/sets"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tenure-operator/tenure/internal/versions"
)

// The stock cache's informers are SharedIndexInformers, and some operators rely on that.
var _ toolscache.SharedIndexInformer = (*Informer)(nil)

// allNamespaces starts the keys with which the stock cache finds a field's value in any namespace. See KeyToNamespacedKey in
// https://github.com/kubernetes-sigs/controller-runtime/blob/v0.24.0/pkg/cache/internal/cache_reader.go.
const allNamespaces = "__all_namespaces"

var (
	errReadOnly   = errors.New("nsselector: the informer's store is filled by the cache, and cannot be changed")
	errConfigured = errors.New("nsselector: the informer is configured by the cache; set this in cache.Options")
)

// GetStore implements toolscache.SharedIndexInformer.
func (i *Informer) GetStore() toolscache.Store { return indexer{i} }

// GetIndexer implements toolscache.SharedIndexInformer.
func (i *Informer) GetIndexer() toolscache.Indexer { return indexer{i} }

// GetController implements toolscache.SharedIndexInformer.
func (i *Informer) GetController() toolscache.Controller { return i }

// Run returns at once, as for any informer that runs already.
func (*Informer) Run(<-chan struct{}) {}

// RunWithContext is as Run.
func (*Informer) RunWithContext(context.Context) {}

// SetWatchErrorHandler fails, as for any informer that runs already.
func (*Informer) SetWatchErrorHandler(toolscache.WatchErrorHandler) error { return errConfigured }

// SetWatchErrorHandlerWithContext fails likewise.
func (*Informer) SetWatchErrorHandlerWithContext(toolscache.WatchErrorHandlerWithContext) error {
	return errConfigured
}

// SetTransform fails likewise.
func (*Informer) SetTransform(toolscache.TransformFunc) error { return errConfigured }

// LastSyncResourceVersion is one that every namespace with contents has reached.
func (i *Informer) LastSyncResourceVersion() (oldest string) {
	for _, s := range i.allStores() {
		if version := s.source.Version(); s.synced.Load() && (oldest == "" || versions.IsOlder(version, oldest)) {
			oldest = version
		}
	}
	return oldest
}

// indexer shows what a partial List would, without copying it.
type indexer struct{ *Informer }

func (indexer) Add(any) error               { return errReadOnly }
func (indexer) Update(any) error            { return errReadOnly }
func (indexer) Delete(any) error            { return errReadOnly }
func (indexer) Replace([]any, string) error { return errReadOnly }
func (indexer) Resync() error               { return nil }
func (indexer) Bookmark(string)             {}

func (x indexer) LastStoreSyncResourceVersion() string { return x.LastSyncResourceVersion() }
func (x indexer) List() []any                          { return x.collect(allNamespaces, nil) }
func (x indexer) ListKeys() []string                   { return keysOf(x.List()) }

func (x indexer) Get(obj any) (item any, exists bool, err error) {
	key, err := toolscache.DeletionHandlingMetaNamespaceKeyFunc(obj)
	if err != nil {
		return nil, false, err
	}
	return x.GetByKey(key)
}

func (x indexer) GetByKey(key string) (item any, exists bool, err error) {
	name, err := toolscache.ParseObjectName(key)
	s := x.storeOf(name.Namespace)
	if err != nil || s == nil {
		return nil, false, err
	}
	obj := s.get(name.Name)
	if obj == nil || s.namespace.dormant.Load() && !awaitsOperator(obj) {
		return nil, false, nil
	}
	return obj, true, nil
}

func (x indexer) GetIndexers() toolscache.Indexers {
	x.cache.mu.Lock()
	defer x.cache.mu.Unlock()
	return maps.Clone(x.indexers)
}

func (x indexer) ByIndex(name, key string) ([]any, error) {
	if name == toolscache.NamespaceIndex {
		return x.collect(key, nil), nil
	}
	position := x.positionOf(name)
	if position < 0 {
		return nil, fmt.Errorf("index with name %s does not exist", name)
	}
	namespace := allNamespaces
	if strings.HasPrefix(name, fieldPrefix) {
		namespace, key, _ = strings.Cut(key, "/")
	}
	return x.collect(namespace, []term{{position, key}}), nil
}

func (x indexer) IndexKeys(name, key string) ([]string, error) {
	items, err := x.ByIndex(name, key)
	return keysOf(items), err
}

func (x indexer) Index(name string, obj any) ([]any, error) {
	extract := x.GetIndexers()[name]
	if extract == nil {
		return nil, fmt.Errorf("index with name %s does not exist", name)
	}
	keys, err := extract(obj)
	found := sets.New[any]()
	for _, key := range keys {
		items, _ := x.ByIndex(name, key) // The index exists.
		found.Insert(items...)
	}
	return found.UnsortedList(), err
}

func (x indexer) ListIndexFuncValues(name string) []string {
	found := sets.New[string]()
	if extract := x.GetIndexers()[name]; extract != nil {
		for _, item := range x.List() {
			keys, _ := extract(item) // The failure was logged when the object was stored.
			found.Insert(keys...)
		}
	}
	return found.UnsortedList()
}

func (x indexer) collect(namespace string, terms []term) []any {
	stores := []*namespaceStore{x.storeOf(namespace)}
	if namespace == allNamespaces {
		stores, _ = x.storesFor(terms, func(*namespaceStore) bool { return false })
	}
	var objects []runtime.Object
	for _, s := range slices.DeleteFunc(stores, func(s *namespaceStore) bool { return s == nil }) {
		objects = s.appendMatches(objects, terms, nil, s.namespace.dormant.Load())
	}
	items := make([]any, len(objects))
	for n, obj := range objects {
		items[n] = obj
	}
	return items
}

func keysOf(items []any) []string {
	keys := make([]string, len(items))
	for n, item := range items {
		keys[n] = toolscache.MetaObjectToName(item.(client.Object)).String()
	}
	return keys
}
