package feed

import (
	"fmt"
	"reflect"
	"slices"
	"strings"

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
		for _, selector := range stockSelectors(reflect.ValueOf(c), kind) {
			if !selector.IsValid() || !selector.IsZero() {
				return true
			}
		}
		return false
	}
}

// selectionOf is part of the name of a stored object, so it must stay the same for the same options.
func selectionOf(c cache.Cache, kind schema.GroupVersionKind) string {
	if selecting, ok := c.(seam.Selecting); ok {
		return selecting.Selection()
	}
	var parts []string
	for namespace, selector := range stockSelectors(reflect.ValueOf(c), kind) {
		if selector.Kind() == reflect.Struct && !selector.IsZero() {
			// No method of an unexported field can be called, but fmt can show its contents. Those of a field
			// selector have addresses.
			namespace += fmt.Sprint(selector.FieldByName("Label"))
		}
		parts = append(parts, namespace)
	}
	slices.Sort(parts)
	return strings.Join(parts, ",")
}

// stockSelectors looks into a stock cache, which has no method that gives its selectors. It returns one for each
// namespace, and the zero Value for what it does not recognise. So a change in controller-runtime costs reads
// and one checkpoint, and nothing else. It can go if the cache gets such a method. The fields are those of:
//   - https://github.com/kubernetes-sigs/controller-runtime/blob/v0.24.0/pkg/cache/delegating_by_gvk_cache.go#L36
//   - https://github.com/kubernetes-sigs/controller-runtime/blob/v0.24.0/pkg/cache/multi_namespace_cache.go#L73
//   - https://github.com/kubernetes-sigs/controller-runtime/blob/v0.24.0/pkg/cache/internal/informers.go#L196
func stockSelectors(c reflect.Value, kind schema.GroupVersionKind) map[string]reflect.Value {
	for c.Kind() == reflect.Interface || c.Kind() == reflect.Pointer {
		c = c.Elem()
	}
	if c.Kind() != reflect.Struct || c.Type().PkgPath() != reflect.TypeFor[cache.Options]().PkgPath() {
		return map[string]reflect.Value{"": {}}
	}
	if byKind := c.FieldByName("caches"); byKind.Kind() == reflect.Map && byKind.Type().Key() == reflect.TypeOf(kind) {
		if own := byKind.MapIndex(reflect.ValueOf(kind)); own.IsValid() {
			return stockSelectors(own, kind)
		}
		return stockSelectors(c.FieldByName("defaultCache"), kind)
	}
	byNamespace := c.FieldByName("namespaceToCache")
	if byNamespace.Kind() != reflect.Map {
		return map[string]reflect.Value{"": c.FieldByName("selector")}
	}
	selectors := map[string]reflect.Value{}
	for namespace, part := range byNamespace.Seq2() {
		selectors[namespace.String()] = stockSelectors(part, kind)[""]
	}
	if clusterScoped := c.FieldByName("clusterCache"); !clusterScoped.IsValid() || !clusterScoped.IsZero() {
		selectors["/"] = stockSelectors(clusterScoped, kind)[""]
	}
	return selectors
}
