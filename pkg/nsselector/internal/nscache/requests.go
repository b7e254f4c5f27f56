package nscache

import (
	"context"

	"k8s.io/apimachinery/pkg/runtime/schema"
	toolscache "k8s.io/client-go/tools/cache"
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

// IsRequest must be told of every Get. It reports whether that is a reconcile's first of any kind that a
// controller is for, and so reads the object of its request.
func (c *Cache) IsRequest(ctx context.Context, kind schema.GroupKind) bool {
	id := controller.ReconcileIDFromContext(ctx)
	if id == "" {
		return false
	}
	if _, isReconciled := c.reconciled.Load(kind); !isReconciled {
		return false
	}
	if _, hasBegun := c.begun.Get(id); hasBegun || c.cleansUpIn(ctx) != "" {
		return false
	}
	c.begun.Add(id, nil)
	return true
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
