package nsselector

import (
	"fmt"
	"maps"
	"reflect"
	"slices"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/apiutil"
)

// SelectedNamespaces is a key for cache.ByObject.Namespaces that stands for the selection. The kind
// is then cached in the selected namespaces, and always in those that the other keys name.
// Timers run only in the selected ones.
const SelectedNamespaces = "(selected)"

// readByObject notes each kind's options. It takes SelectedNamespaces out of a.opts, since the stock
// cache would not understand it.
func (a *api) readByObject() error {
	a.byObject, a.always = map[schema.GroupVersionKind]cache.ByObject{}, map[schema.GroupVersionKind][]string{}
	all := a.opts.ByObject
	a.opts.ByObject = make(map[client.Object]cache.ByObject, len(all))
	for obj, byObject := range all {
		gvk, err := apiutil.GVKForObject(obj, a.opts.Scheme)
		if err != nil {
			return fmt.Errorf("cache.Options.ByObject: %w", err)
		}
		if _, follows := byObject.Namespaces[SelectedNamespaces]; follows {
			a.always[gvk], err = namesBesideSelection(byObject.Namespaces)
			if err != nil {
				return fmt.Errorf("cache.Options.ByObject for %s: %w", gvk.Kind, err)
			}
			byObject.Namespaces = nil
		}
		a.byObject[gvk], a.opts.ByObject[obj] = byObject, byObject
	}
	return nil
}

func namesBesideSelection(namespaces map[string]cache.Config) (names []string, err error) {
	for _, name := range slices.Sorted(maps.Keys(namespaces)) {
		switch {
		case !reflect.ValueOf(namespaces[name]).IsZero():
			return nil, fmt.Errorf("its Namespaces has SelectedNamespaces, so the Config of %q must be empty; set those fields in the ByObject", name)
		case name == SelectedNamespaces:
		case len(validation.IsDNS1123Label(name)) > 0:
			return nil, fmt.Errorf("its Namespaces has %q beside SelectedNamespaces; use the name of a namespace", name)
		default:
			names = append(names, name)
		}
	}
	return names, nil
}
