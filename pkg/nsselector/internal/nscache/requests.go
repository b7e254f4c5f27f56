package nscache

import (
	"cmp"
	"context"

	"k8s.io/apimachinery/pkg/runtime/schema"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"

	"github.com/tenure-operator/tenure/internal/unexported"
)

// rememberedReconciles is far more than run at one time.
const rememberedReconciles = 2048

// NoteHandler must be told of every handler, also of the kinds that another cache has. It reports whether the
// handler is that of a controller for the kind.
func (c *Cache) NoteHandler(kind schema.GroupKind, handler toolscache.ResourceEventHandler) (isFor bool) {
	isFor = unexported.EnqueuesOwnKey(handler)
	if isFor {
		c.reconciled.Store(kind, nil)
	}
	return isFor
}

// request is the object that a reconcile is taken to be for.
type request struct {
	kind schema.GroupKind
	name client.ObjectKey
}

// mayBeRequest reports whether a reconcile reads a kind that a controller is for.
func (c *Cache) mayBeRequest(ctx context.Context, kind schema.GroupKind) bool {
	if controller.ReconcileIDFromContext(ctx) == "" {
		return false
	}
	_, isReconciled := c.reconciled.Load(kind)
	return isReconciled
}

// IsRequest must be told of every Get. It reports whether that reads the object of a reconcile's request, which
// is its first of any kind that a controller is for. A wrapper of the reconciler may have read it already.
func (c *Cache) IsRequest(ctx context.Context, kind schema.GroupKind, name client.ObjectKey) bool {
	if !c.mayBeRequest(ctx, kind) {
		return false
	}
	id, asked := controller.ReconcileIDFromContext(ctx), request{kind, name}
	if first, hasBegun := c.begun.Get(id); hasBegun {
		return first == asked
	}
	if c.cleansUpIn(ctx) != "" {
		return false
	}
	c.begun.Add(id, asked)
	return true
}

// worksIn returns the namespace of the caller's reconcile, if that is known. It may have turned dormant since that began.
func (c *Cache) worksIn(ctx context.Context) string {
	id := controller.ReconcileIDFromContext(ctx)
	if id == "" {
		return c.cleansUpIn(ctx)
	}
	first, _ := c.begun.Get(id)
	asked, _ := first.(request)
	return cmp.Or(c.cleansUpIn(ctx), asked.name.Namespace)
}

// ResyncControllers has each controller reconcile all its objects, as at the end of a SyncPeriod.
func (c *Cache) ResyncControllers() {
	for _, inf := range c.Informers() {
		c.mu.Lock()
		listeners := inf.listeners
		c.mu.Unlock()
		for _, l := range listeners {
			if enqueuesOwnKey(l) {
				l.resyncAll()
			}
		}
	}
}
