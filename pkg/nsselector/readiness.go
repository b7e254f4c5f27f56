package nsselector

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"

	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/healthz"

	"github.com/tenure-operator/tenure/internal/channels"
	"github.com/tenure-operator/tenure/internal/conversion"
	"github.com/tenure-operator/tenure/pkg/nsselector/internal/nscache"
)

// ReadinessCheck passes once the cache knows its namespaces and has synced. It fails while some
// kind is refused, or has never been listed, in every namespace, and while there are more
// namespaces than are supported or than the record can hold. One degraded namespace among
// working ones does not fail it, and neither does an outage of the API server after the start.
//
// If the manager has a conversion webhook, it always passes: the cache may need that webhook, and a
// Service reaches only ready replicas.
func (s *Selector) ReadinessCheck() healthz.Checker {
	return conversion.Unless(s.servesConversion, func(*http.Request) error {
		if c := s.cache.Load(); c != nil {
			return c.canServe()
		}
		return errNotStarted
	})
}

func (s *Selector) servesConversion() bool {
	c := s.cache.Load()
	return c != nil && conversion.Served(c.api.opts.Scheme, ptr.Deref(s.manager.Load(), nil))
}

// canServe waits for no change of the membership, because the election's loop calls it.
func (c *selectorCache) canServe() error {
	switch {
	case !channels.IsClosed(c.started):
		return errNotStarted
	case c.s.set.Stopped():
		return nscache.ErrStopped
	}
	if err := cmp.Or(c.s.set.CheckReady(), c.drains.CheckReady()); err != nil {
		return fmt.Errorf("nsselector: %w", err)
	}
	if !channels.IsClosed(c.fixedReady) {
		return errors.New("nsselector: the cluster-scoped kinds have not synced")
	}
	for _, inf := range c.stores.Informers() {
		// A kind that is first read hours after the start must not make the replica unready.
		if !inf.HasSynced() && !c.wasReady.Load() {
			return fmt.Errorf("nsselector: %s has not synced", inf.GVK().Kind)
		}
		failure := inf.FailsEverywhere
		if c.s.opts.FollowShards {
			// A share may be one refused namespace, which would pass from replica to replica for ever.
			failure = inf.StreamFailure
		}
		if err := failure(); err != nil {
			return fmt.Errorf("nsselector: no namespace can be served: %w", err)
		}
	}
	c.wasReady.Store(true)
	return nil
}
