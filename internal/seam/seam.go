// Package seam declares the optional interfaces through which Tenure's packages find one another
// by type assertion, so that none has to import another.
package seam

import (
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// Restartable is a Runnable whose Start may be called again after it has returned. Peering runs it
// once per term.
type Restartable interface {
	Restartable() bool
}

// NamespaceScope is a cache whose namespaces change at run time. Its methods never block on the
// API server and may be called from an event handler.
type NamespaceScope interface {
	// Selected is false for a namespace that is not served, or only drains. It is true for "",
	// the namespace of cluster-scoped objects.
	Selected(namespace string) bool
	// Exempts reports whether the kind is cached in namespaces of its own. Selected says nothing
	// of such a kind's objects, and they hold no namespace.
	Exempts(kind schema.GroupVersionKind) bool
	// AddHold keeps a deselected namespace watched while an object of this kind in it has the
	// finalizer. It may be called before or after the cache starts, and more than once.
	AddHold(kind client.Object, finalizer string) error
}

// NamespaceHandler is an informer event handler that wants to know when a namespace leaves, since
// leaving sends no Delete events. Calls for one namespace come in order and hold no lock of the cache.
type NamespaceHandler interface {
	// OnNamespaceDeselected comes once Selected has turned false. Events for objects in the
	// namespace go on while it drains. A handler added during a drain gets no such call.
	OnNamespaceDeselected(namespace string)
	// OnNamespaceReselected comes when a draining namespace is selected again. Its watch never
	// closed, so objects that the handler has seen are not sent again.
	OnNamespaceReselected(namespace string)
	// OnNamespaceDropped comes when the watch has closed, for whatever reason. It follows the last
	// event of that watch, and precedes the first of any later watch on the same name.
	OnNamespaceDropped(namespace string)
}

// Server is a cache that may have started and still be unable to serve. Peering lets a replica
// outrank others only while it can.
type Server interface {
	// CanServe returns nil, or why not. It never blocks.
	CanServe() error
}
