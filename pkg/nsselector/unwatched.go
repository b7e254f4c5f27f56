package nsselector

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/tenure-operator/tenure/pkg/nsselector/internal/nscache"
)

// absencesPerSecond paces the reads that confirm that a namespace does not exist.
const absencesPerSecond = 100

// getUnwatched returns the result of a Get that failed with cause, which is an [ErrNotSelected].
func (c *selectorCache) getUnwatched(ctx context.Context, name client.ObjectKey, out client.Object, cause error) error {
	key, err := c.keyOf(out)
	switch {
	case err != nil:
		return err
	case c.isAbsent(ctx, name.Namespace):
		return fmt.Errorf("%w: %w", nscache.NotFound(key.GVK, name.Name), cause)
	case c.needsNoRetry(key, name):
		return reconcile.TerminalError(cause)
	default:
		return cause
	}
}

// isAbsent reports whether the namespace certainly does not exist. The watch of Namespaces cannot
// tell that from one whose event is still on the way, so the server confirms it for each read.
func (c *selectorCache) isAbsent(ctx context.Context, namespace string) bool {
	if len(validation.IsDNS1123Label(namespace)) > 0 {
		return true
	}
	if c.s.set.MayExist(namespace) {
		return false
	}

	ctx, cancel := context.WithTimeout(ctx, c.s.opts.SyncTimeout)
	defer cancel()
	if c.absences.Wait(ctx) != nil {
		return false
	}
	// The documented permissions have no get on Namespaces. The read skips the Group's queues, because a reader
	// should not wait behind thousands of first lists.
	found := &metav1.PartialObjectMetadataList{}
	found.SetGroupVersionKind(corev1.SchemeGroupVersion.WithKind("NamespaceList"))
	err := c.api.builtin.List(ctx, found, client.MatchingFields{"metadata.name": namespace})
	return err == nil && len(found.Items) == 0
}

// needsNoRetry reports whether a Get of this object may fail for good.
//
// A read does not say whose work it is, and work for an object that stays would never be resumed.
// So this is true only if no object stays: no namespace is watched, and no kind passes through to
// the stock cache. The object must also be one that handlers hear of again if its namespace returns.
func (c *selectorCache) needsNoRetry(key nscache.Key, name client.ObjectKey) bool {
	if c.furtherCaches.Load() > 0 {
		return false
	}
	for routed, inf := range c.routes.Range {
		if inf.(*nscache.Informer) == nil || len(c.api.always[routed.(nscache.Key).GVK]) > 0 {
			return false
		}
	}
	return c.stores.WasInLastNamespace(key, name)
}
