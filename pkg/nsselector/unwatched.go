package nsselector

import (
	"context"
	"fmt"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/validation"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
)

// getUnwatched returns the result of a Get that failed with cause, which is an [ErrNotSelected].
func (c *selectorCache) getUnwatched(ctx context.Context, name client.ObjectKey, out client.Object, cause error) error {
	key, err := c.keyOf(out)
	switch {
	case err != nil:
		return err
	case c.s.isAbsent(ctx, name.Namespace):
		return fmt.Errorf("%w: %w", notFound(key.gvk, name.Name), cause)
	case c.needsNoRetry(key, name):
		return reconcile.TerminalError(cause)
	default:
		return cause
	}
}

// isAbsent reports whether the namespace certainly does not exist. The watch of Namespaces cannot
// tell that from one whose event is still on the way, so the server confirms it for each read.
func (s *Selector) isAbsent(ctx context.Context, namespace string) bool {
	if len(validation.IsDNS1123Label(namespace)) > 0 {
		return true
	}
	s.mu.Lock()
	_, listed := s.directory.entries[namespace]
	s.mu.Unlock()
	if listed || s.blind.Load() {
		return false
	}

	ctx, cancel := context.WithTimeout(ctx, s.opts.SyncTimeout)
	defer cancel()
	if s.api.absences.Wait(ctx) != nil {
		return false
	}
	// The documented permissions have no get on Namespaces. The request limiter is left out, because a reader
	// should not wait behind thousands of first lists.
	found := &metav1.PartialObjectMetadataList{}
	found.SetGroupVersionKind(namespaceKind.GroupVersion().WithKind("NamespaceList"))
	err := s.api.builtin.List(ctx, found, client.MatchingFields{"metadata.name": namespace})
	return err == nil && len(found.Items) == 0
}

// needsNoRetry reports whether a Get of this object may fail for good.
//
// A read does not say whose work it is, and work for an object that stays would never be resumed.
// So this is true only if no object stays: no namespace is watched, and no kind passes through to
// the stock cache. The object must also be one that handlers hear of again if its namespace returns.
func (c *selectorCache) needsNoRetry(key kindKey, name client.ObjectKey) bool {
	for _, inf := range c.routes.Range {
		if inf.(*informer) == nil {
			return false
		}
	}
	c.s.mu.Lock()
	defer c.s.mu.Unlock()
	return c.s.lastObjects[key].Has(name)
}

// noteLastObjectsLocked remembers the objects that handlers knew, if m is the last namespace to leave.
func (s *Selector) noteLastObjectsLocked(m *member) {
	if len(s.members) > 1 {
		return
	}
	s.lastObjects = map[kindKey]sets.Set[client.ObjectKey]{}
	for key, inf := range s.informers {
		w := m.watches[inf]
		if w == nil || len(inf.listeners) == 0 {
			continue
		}
		names := sets.New[client.ObjectKey]()
		for _, obj := range w.seen() {
			names.Insert(client.ObjectKeyFromObject(obj))
		}
		s.lastObjects[key] = names
	}
}
