// Package seam declares the optional interfaces through which Tenure's packages find one another
// by type assertion, so that none has to import another.
package seam

import (
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"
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
	// Departure says why the namespace is not selected, and is [NotDeparted] exactly when Selected is
	// true. It also answers for a namespace that was dropped, and is [CacheStopped] for an unknown one.
	Departure(namespace string) Departure
	// Exempts reports whether the kind is cached in namespaces of its own. Selected says nothing
	// of such a kind's objects, and they hold no namespace.
	Exempts(kind schema.GroupVersionKind) bool
	// AddHold keeps a deselected namespace watched while an object of this kind in it has the
	// finalizer. It may be called before or after the cache starts, and more than once.
	AddHold(kind client.Object, finalizer string) error
}

// NamespaceReporter is a cache that can say how a namespace is doing.
type NamespaceReporter interface {
	// ReportOn never blocks on the API server. A namespace is also degraded while it is not known whether it is selected.
	ReportOn(namespace string) NamespaceReport
}

// NamespaceReport is the part of nsselector.NamespaceStatus that explains why an object gets no work.
type NamespaceReport struct {
	Syncing, Draining bool
	// Left is true if the namespace was served, and is now neither selected nor draining.
	Left bool
	// Degraded is why the namespace is, or nil.
	Degraded error
}

// NamespaceHandler is nsselector.NamespaceHandler, which documents the calls.
type NamespaceHandler interface {
	OnNamespaceDeselected(namespace string)
	OnNamespaceReselected(namespace string)
	OnNamespaceDropped(namespace string)
}

// Filter is a cache that knows whether its selectors keep some objects out.
type Filter interface {
	// Filters reports whether an object of the kind can leave the cache without being deleted.
	Filters(kind schema.GroupVersionKind) bool
}

// Selecting is a cache that can say which namespaces it was set up for.
type Selecting interface {
	// Selection is the same text for the same options, in every release.
	Selection() string
}

// Server is a cache that may have started and still be unable to serve. Peering lets a replica
// outrank others only while it can.
type Server interface {
	// CanServe returns nil, or why not. It never blocks.
	CanServe() error
}

// ElectionMember is a cache that keeps state of its own in the cluster.
type ElectionMember interface {
	// JoinElection names the Lease of the cache's manager, and returns the work of whoever holds it.
	JoinElection(lock types.NamespacedName) []manager.Runnable
}

// HandlerWrapper is an event handler that a cache has put around the one that it was given.
type HandlerWrapper interface {
	Unwrap() toolscache.ResourceEventHandler
}

// Departure says why a namespace's objects have left a cache, or are leaving it.
type Departure string

const (
	// NotDeparted is for a namespace that is selected.
	NotDeparted Departure = ""
	// Deselected means that no deployment serves the namespace any more, so its finalizers must go.
	Deselected Departure = "Deselected"
	// Deleted means that the namespace is gone.
	Deleted Departure = "Deleted"
	// HandedOver means that another deployment serves the namespace, and owns its finalizers.
	HandedOver Departure = "HandedOver"
	// CacheStopped means that the watch has ended or was replaced. It says nothing of the selection.
	CacheStopped Departure = "CacheStopped"
)

// DepartureHandler is an event handler that is told why a namespace leaves, in place of the calls of a [NamespaceHandler].
type DepartureHandler interface {
	// OnNamespaceLeaving comes once Selected has turned false, and again if the reason changes
	// while the namespace is still watched.
	OnNamespaceLeaving(namespace string, why Departure)
	// OnNamespaceReselected comes when a namespace that was leaving is selected again.
	OnNamespaceReselected(namespace string)
	// OnNamespaceLeft comes when the watch has closed.
	OnNamespaceLeft(namespace string, why Departure)
}
