package cacheview

import (
	"context"

	"github.com/go-logr/logr"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tenure-operator/tenure/internal/kinds"
	"github.com/tenure-operator/tenure/internal/seam"
	"github.com/tenure-operator/tenure/pkg/timers/internal/informers"
)

// Manager is the part of a manager that a [View] needs.
type Manager interface {
	GetCache() cache.Cache
	Elected() <-chan struct{}
}

// View is one timer's view of one kind. It lasts from one Start to the next.
type View[T client.Object] struct {
	*informers.Source

	mgr      Manager
	empty    T
	typeMeta metav1.TypeMeta
	// scope is nil unless the namespaces in which the kind is cached change at run time.
	scope    seam.NamespaceScope
	filtered bool
}

// New returns the View of objects like this one. It starts no informer. countError is called for each
// failure to get or keep one.
func New[T client.Object](mgr Manager, like T, gvk schema.GroupVersionKind, log logr.Logger, countError func()) *View[T] {
	c := mgr.GetCache()
	v := &View[T]{mgr: mgr, empty: kinds.Empty(like), filtered: informers.MayFilter(c, gvk)}
	v.typeMeta.SetGroupVersionKind(gvk)
	v.Source = informers.NewSource(informers.Options{Cache: c, Object: v.empty, Kind: gvk.Kind, Log: log, CountError: countError})
	if scope, ok := c.(seam.NamespaceScope); ok && !scope.Exempts(gvk) {
		v.scope = scope
	}
	return v
}

// TypeMeta returns the kind in the form that typed objects hold.
func (v *View[T]) TypeMeta() metav1.TypeMeta { return v.typeMeta }

// Copy returns a deep copy with its kind set, as a read from the cache does.
func (v *View[T]) Copy(obj T) T {
	obj = obj.DeepCopyObject().(T)
	if typeMeta, ok := obj.GetObjectKind().(*metav1.TypeMeta); ok {
		*typeMeta = v.typeMeta
	}
	return obj
}

// Version returns the resourceVersion that the cache has of an object.
func (v *View[T]) Version(ctx context.Context, key types.NamespacedName) (string, error) {
	obj := kinds.Empty(v.empty)
	if err := v.mgr.GetCache().Get(ctx, key, obj, client.UnsafeDisableDeepCopy); err != nil {
		return "", err
	}
	return obj.GetResourceVersion(), nil
}

// MayFilter is false if the cache is known to drop an object only when that is deleted.
func (v *View[T]) MayFilter() bool { return v.filtered }

// Selected reports whether the cache serves the namespace.
func (v *View[T]) Selected(namespace string) bool {
	return v.scope == nil || v.scope.Selected(namespace)
}

// Departure says why the namespace is not selected, if it is not.
func (v *View[T]) Departure(namespace string) seam.Departure {
	if scope, ok := v.scope.(seam.DepartureScope); ok {
		return scope.Departure(namespace)
	}
	if v.Selected(namespace) {
		return seam.NotDeparted
	}
	return seam.Deselected
}

// AddHold keeps a deselected namespace watched while an object in it has the finalizer. It does nothing if the
// cache's namespaces are fixed.
func (v *View[T]) AddHold(finalizer string) error {
	if v.scope == nil {
		return nil
	}
	return v.scope.AddHold(kinds.Empty(v.empty), finalizer)
}
