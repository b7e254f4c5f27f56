package feed

import (
	"context"
	"sync/atomic"

	"github.com/go-logr/logr"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tenure-operator/tenure/internal/kinds"
	"github.com/tenure-operator/tenure/internal/seam"
)

// Manager is the part of a manager that a [View] needs.
type Manager interface {
	GetCache() cache.Cache
}

// View is what a timer knows of its kind through the cache. It lasts from one Start to the next, and is safe
// for concurrent use.
type View struct {
	mgr      Manager
	empty    client.Object
	typeMeta metav1.TypeMeta
	// scope is nil unless the namespaces in which the kind is cached change at run time.
	scope    seam.NamespaceScope
	filtered bool

	log        logr.Logger
	countError func()
	err        atomic.Pointer[error]
}

// NewView returns the View of objects like this one. It starts no informer. countError is called for each
// failure to get or keep one.
func NewView(mgr Manager, like client.Object, gvk schema.GroupVersionKind, log logr.Logger, countError func()) *View {
	c := mgr.GetCache()
	v := &View{mgr: mgr, empty: kinds.Empty(like), filtered: mayFilter(c, gvk), log: log, countError: countError}
	v.typeMeta.SetGroupVersionKind(gvk)
	if scope, ok := c.(seam.NamespaceScope); ok && !scope.Exempts(gvk) {
		v.scope = scope
	}
	return v
}

// TypeMeta returns the kind in the form that typed objects hold.
func (v *View) TypeMeta() metav1.TypeMeta { return v.typeMeta }

// Get returns the cache's own object.
func (v *View) Get(ctx context.Context, key types.NamespacedName) (client.Object, error) {
	obj := kinds.Empty(v.empty)
	return obj, v.mgr.GetCache().Get(ctx, key, obj, client.UnsafeDisableDeepCopy)
}

// Version returns the resourceVersion that the cache has of an object.
func (v *View) Version(ctx context.Context, key types.NamespacedName) (string, error) {
	obj, err := v.Get(ctx, key)
	return obj.GetResourceVersion(), err
}

// Selection tells this cache from one that is set up for other namespaces or labels, as far as that is known.
func (v *View) Selection() string {
	return selectionOf(v.mgr.GetCache(), v.typeMeta.GroupVersionKind())
}

// MayFilter is false if the cache is known to drop an object only when that is deleted.
func (v *View) MayFilter() bool { return v.filtered }

// Selected reports whether the cache serves the namespace.
func (v *View) Selected(namespace string) bool {
	return v.scope == nil || v.scope.Selected(namespace)
}

// Departure says why the namespace is not selected, if it is not.
func (v *View) Departure(namespace string) seam.Departure {
	if v.scope == nil {
		return seam.NotDeparted
	}
	return v.scope.Departure(namespace)
}

// ReportOn says how the namespace is doing, if the cache can tell.
func (v *View) ReportOn(namespace string) seam.NamespaceReport {
	if reporter, ok := v.scope.(seam.NamespaceReporter); ok && namespace != "" {
		return reporter.ReportOn(namespace)
	}
	return seam.NamespaceReport{}
}

// AddHold keeps a deselected namespace watched while an object in it has the finalizer. It does nothing if the
// cache's namespaces are fixed.
func (v *View) AddHold(finalizer string) error {
	if v.scope == nil {
		return nil
	}
	return v.scope.AddHold(kinds.Empty(v.empty), finalizer)
}

// Warmup fills the informer on a standby, but only for a manager that checks its cache before a term.
// A warm cache may lag behind the last leader's writes.
func (v *View) Warmup(ctx context.Context) error {
	return seam.WarmUp(ctx, v.mgr.GetCache(), kinds.Empty(v.empty))
}
