package nsselector

import (
	"context"
	"errors"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/tenure-operator/tenure/internal/backoff"
	"github.com/tenure-operator/tenure/internal/seam"
	"github.com/tenure-operator/tenure/pkg/nsselector/internal/nscache"
)

// failedRead is a read that failed for the sake of a namespace. namespace is empty for a List across them.
type failedRead struct {
	core      *core
	key       nscache.Key
	namespace string
}

// Recovered implements redeliver.Read.
func (r failedRead) Recovered() bool {
	set := r.core.s.set
	switch inf := r.core.stores.Informer(r.key); {
	case r.namespace != "" && !set.MayExist(r.namespace) && errors.Is(set.WhyNotWatched(r.key.GVK.Kind, r.namespace), ErrNotSelected):
		return true // The read now finds nothing.
	case inf == nil:
		return set.WhyNotWatched(r.key.GVK.Kind, r.namespace) == nil
	default:
		return inf.CanRead(r.namespace)
	}
}

// endedRequest is the read of a reconcile that was not retried, because the namespace had left.
type endedRequest struct {
	core      *core
	namespace string
}

// Recovered implements redeliver.Read.
func (r endedRequest) Recovered() bool {
	return r.core.s.Selected(r.namespace) || r.core.s.set.Departure(r.namespace) == seam.Deleted
}

// onReadFailed sees to it that no event is lost for the read. A reconcile is retried by its controller.
func (c *core) onReadFailed(ctx context.Context, key nscache.Key, namespace string, err error) {
	_, ofNamespace := errors.AsType[nscache.UnavailableError](err)
	if ofNamespace && controller.ReconcileIDFromContext(ctx) == "" {
		c.s.redelivery.OnReadFailed(c.ctx, failedRead{c, key, namespace})
	}
}

// endRequest keeps a controller from retrying for ever the request of an object whose namespace has left.
func (c *core) endRequest(namespace string, err error) error {
	if !errors.Is(err, ErrNotSelected) || !c.s.set.HasServed(namespace) {
		return err
	}
	// The namespace's own objects are announced when it returns. This is for a reconcile that was another object's after all.
	c.s.redelivery.AfterRecovery(c.ctx, endedRequest{c, namespace}, func() {
		if c.s.Selected(namespace) && !c.resyncDue.Swap(true) {
			c.s.group.Go(c.resyncSoon)
		}
	})
	return reconcile.TerminalError(err)
}

// resyncSoon waits first, so that the namespaces which return together share one resync of all objects.
func (c *core) resyncSoon() {
	if backoff.Sleep(c.ctx, time.Second) {
		c.resyncDue.Store(false)
		c.stores.ResyncControllers()
	}
}
