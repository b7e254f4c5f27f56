package catchup

import (
	"cmp"
	"context"
	"strconv"

	"github.com/cespare/xxhash/v2"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// View is one watch of a cache, and the objects that it has stored. Its methods are safe for
// concurrent use, and still answer after it has stopped. It must be comparable, as a pointer is.
type View interface {
	// Scope is what the view watches, or the zero Scope if that is not known.
	Scope() Scope
	// Synced reports whether the first list has been stored.
	Synced() bool
	// Stopped reports whether the view has left its cache.
	Stopped() bool
	// Version is the resourceVersion of the last list, event or bookmark that Objects shows. It may
	// be older than the truth, or empty, but never newer.
	Version() string
	// Objects returns the stored objects, not copies. Only their namespace, name and
	// resourceVersion are read.
	Objects() []client.Object
	// List makes one consistent list, with the view's own namespace and selectors.
	List(ctx context.Context) (runtime.Object, error)
	// Rewatch ends the open watch request, if there is one, so that the view makes another.
	Rewatch()
}

// Isolatable is a [View] whose failure need not keep the rest of its cache from being used.
type Isolatable interface {
	View
	// Isolate discards the view's objects and starts it anew, as a restart of the process would.
	Isolate()
}

// Uneven is a [View] whose objects may be newer than its Version.
type Uneven interface {
	View
	// NewestVersion is one that nothing in the view has passed.
	NewestVersion() string
}

// Scope is a resource in one namespace or, if that is empty, in the whole cluster.
type Scope struct {
	Resource  schema.GroupResource
	Namespace string
}

func (s Scope) String() string {
	switch {
	case s.Resource.Empty():
		return "a cached kind"
	case s.Namespace == "":
		return s.Resource.String()
	default:
		return s.Resource.String() + " in " + s.Namespace
	}
}

func (s Scope) compare(other Scope) int {
	return cmp.Or(cmp.Compare(s.Resource.Group, other.Resource.Group), cmp.Compare(s.Resource.Resource, other.Resource.Resource), cmp.Compare(s.Namespace, other.Namespace))
}

// version is a resourceVersion that can be ordered. Zero is one that is not known.
type version uint64

func parseVersion(text string) version {
	number, err := strconv.ParseUint(text, 10, 64)
	if err != nil {
		return 0
	}
	return version(number)
}

// reaches reports whether v is known to be at least as new as other.
func (v version) reaches(other version) bool { return other != 0 && v >= other }

// fingerprint identifies one version of one object, the same in every process.
func fingerprint(obj client.Object) uint64 {
	var hash xxhash.Digest
	hash.Reset()
	for _, part := range [...]string{obj.GetNamespace(), "/", obj.GetName(), "/", obj.GetResourceVersion()} {
		_, _ = hash.WriteString(part)
	}
	return hash.Sum64()
}
