package feed

import (
	"reflect"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/cache"

	"github.com/tenure-operator/tenure/internal/seam"
)

// mayFilter is false only if the cache is known to have no label or field selector for the kind.
func mayFilter(c cache.Cache, kind schema.GroupVersionKind) bool {
	switch c := c.(type) {
	case seam.Filter:
		return c.Filters(kind)
	case seam.NamespaceScope:
		return false // it tells of namespaces that leave, and implements Filter if anything else can
	default:
		return stockCacheMayFilter(reflect.ValueOf(c), kind)
	}
}

// stockCacheMayFilter looks into a stock cache, which has no method that gives its selectors. Whatever
// it does not recognise may filter, so a change in controller-runtime costs reads and nothing else.
// It can go if the cache gets such a method. The fields are those of:
//   - https://github.com/kubernetes-sigs/controller-runtime/blob/v0.24.0/pkg/cache/delegating_by_gvk_cache.go#L36
//   - https://github.com/kubernetes-sigs/controller-runtime/blob/v0.24.0/pkg/cache/multi_namespace_cache.go#L73
//   - https://github.com/kubernetes-sigs/controller-runtime/blob/v0.24.0/pkg/cache/internal/informers.go#L196
func stockCacheMayFilter(c reflect.Value, kind schema.GroupVersionKind) bool {
	for c.Kind() == reflect.Interface || c.Kind() == reflect.Pointer {
		c = c.Elem()
	}
	if c.Kind() != reflect.Struct || c.Type().PkgPath() != reflect.TypeFor[cache.Options]().PkgPath() {
		return true
	}

	if byKind := c.FieldByName("caches"); byKind.Kind() == reflect.Map && byKind.Type().Key() == reflect.TypeOf(kind) {
		if own := byKind.MapIndex(reflect.ValueOf(kind)); own.IsValid() {
			return stockCacheMayFilter(own, kind)
		}
		return stockCacheMayFilter(c.FieldByName("defaultCache"), kind)
	}
	if byNamespace := c.FieldByName("namespaceToCache"); byNamespace.Kind() == reflect.Map {
		for _, part := range byNamespace.Seq2() {
			if stockCacheMayFilter(part, kind) {
				return true
			}
		}
		clusterScoped := c.FieldByName("clusterCache")
		return !clusterScoped.IsValid() || !clusterScoped.IsZero() && stockCacheMayFilter(clusterScoped, kind)
	}
	selector := c.FieldByName("selector")
	return !selector.IsValid() || !selector.IsZero()
}
