package catchup

import (
	"context"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// BookmarkTimeout is the shortest timeout of a watch that brings a bookmark. The server sends one about
// two seconds before the end, and none if that moment has passed:
// https://github.com/kubernetes/apiserver/blob/v0.34.3/pkg/storage/cacher/cache_watcher.go (nextBookmarkTime).
const BookmarkTimeout = 3 * time.Second

// View is one watch of a cache and the objects that it has stored, as one barrier sees them. Its methods
// are safe for concurrent use, and still answer after it has stopped. Only List blocks.
type View interface {
	Scope() Scope
	// Stopped reports whether the view has left its cache.
	Stopped() bool
	// Version is the resourceVersion of the last list, event or bookmark that Objects shows. It may
	// be older than the truth, or empty, but never newer.
	Version() string
	// Objects returns the stored objects, not copies.
	Objects() []client.Object
	// List returns one page of a list, with the view's own namespace and selectors, that shows every
	// write before the barrier began. opts has only a limit and a continue token.
	List(ctx context.Context, opts metav1.ListOptions) (*metav1.PartialObjectMetadataList, error)

	// RequestBookmark opens the watch again, with [BookmarkTimeout].
	RequestBookmark()
	// SkipTo has the watch go on from version if matches returns true, and reports whether it did. No
	// event is on its way to the store while matches runs.
	SkipTo(version string, matches func() bool) bool

	// Relist has the view list again through its own lister, and Relisted reports whether Objects shows that list.
	Relist()
	Relisted() bool
	// Listing reports whether a list of its own lister is under way.
	Listing() bool
	// Isolate keeps the view's objects from every reader and handler until it has listed again. It
	// reports whether that was possible.
	Isolate() bool
}

// Scope names a view. Namespace is empty if it has several, or if that is not known.
type Scope struct {
	Kind, Namespace string
}

func (s Scope) String() string {
	if s.Namespace == "" {
		return s.Kind
	}
	return s.Kind + " in " + s.Namespace
}
