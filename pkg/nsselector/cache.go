package nsselector

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/apiutil"

	"github.com/tenure-operator/tenure/internal/channels"
	"github.com/tenure-operator/tenure/internal/kinds"
	"github.com/tenure-operator/tenure/internal/seam"
	"github.com/tenure-operator/tenure/pkg/nsselector/internal/nscache"
)

// selectorCache is a cache.Cache of a Selector.
type selectorCache struct {
	*core
	api *api
	// number is 0 for the first, which is the manager's.
	number int
	// fixed is a stock cache for the kinds that do not follow the selection.
	fixed cache.Cache

	// routes spares reads the RESTMapper and a lock. It maps an nscache.Key to an *nscache.Informer,
	// which is nil for a kind in fixed. An entry whose informer was removed is ignored.
	routes sync.Map

	startCalled, wasReady atomic.Bool
	fixedReady            chan struct{} // closed once the kinds in fixed have synced
}

var (
	_ seam.NamespaceScope    = (*selectorCache)(nil)
	_ seam.NamespaceReporter = (*selectorCache)(nil)
	_ seam.Filter            = (*selectorCache)(nil)
	_ seam.Server            = (*selectorCache)(nil)
	_ seam.NamespaceHandler  = NamespaceHandler(nil)
	_ NamespaceHandler       = seam.NamespaceHandler(nil)
)

// NewCache returns the Selector's cache; pass the method itself as manager.Options.NewCache. Until
// that manager starts, further calls return further caches of the same namespaces, each with its
// own options. Add those to the manager.
//
// It honours every field of opts except DefaultNamespaces, which is an error, as is NewInformer with
// [WatchPerNamespace]. Cluster-scoped kinds, and kinds with their own ByObject.Namespaces, are cached
// as by a stock cache, whatever is selected; but see [SelectedNamespaces].
//
// NewInformer is called once for each kind, and its informer is fed from the cache with no request of its own.
// Nothing reads from that informer, so it cannot filter the cache, and it must not change the objects. It sees a
// namespace that leaves as deletions. The informers that the cache returns are SharedIndexInformers with read-only stores.
func (s *Selector) NewCache(cfg *rest.Config, opts cache.Options) (cache.Cache, error) {
	a, err := newAPI(cfg, opts, s.opts.Watch)
	if err != nil {
		return nil, fmt.Errorf("nsselector: %w", err)
	}
	fixed, err := cache.New(cfg, a.opts)
	if err != nil {
		return nil, fmt.Errorf("nsselector: %w", err)
	}
	c := &selectorCache{api: a, fixed: fixed, fixedReady: make(chan struct{})}
	if s.cache.Load() == nil {
		if err := s.prepareFirstCache(a); err != nil {
			return nil, fmt.Errorf("nsselector: %w", err)
		}
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	switch first := s.cache.Load(); {
	case first == nil:
		c.core = s.newCore(a)
	case a.tracker != nil:
		return nil, errors.New("nsselector: this Selector has a cache already; call New for each manager, and make the manager before further caches")
	case channels.IsClosed(first.started):
		return nil, errors.New("nsselector: this Selector has a cache already, which has started; call New for each manager, " +
			"and make further caches before the manager starts")
	default:
		c.core = first.core
	}
	c.number = c.made
	c.made++
	s.cache.CompareAndSwap(nil, c)
	return c, nil
}

// prepareFirstCache checks the options that need the manager's scheme or its election.
func (s *Selector) prepareFirstCache(a *api) error {
	if s.opts.FollowShards && a.tracker == nil {
		return errNoShards
	}
	for i, hold := range s.opts.Hold {
		if err := s.addHold(a, hold); err != nil {
			return fmt.Errorf("Options.Hold[%d]: %w", i, err)
		}
		// The scope of a kind whose CRD is still to come cannot be checked, and need not be.
		if namespaced, err := apiutil.IsObjectNamespaced(hold.Object, a.opts.Scheme, a.opts.Mapper); err == nil && !namespaced {
			return fmt.Errorf("Options.Hold[%d] is for a cluster-scoped kind, which is always watched; remove it", i)
		}
	}
	return nil
}

// Selected implements seam.NamespaceScope.
func (c *selectorCache) Selected(namespace string) bool { return c.s.Selected(namespace) }

// Departure implements seam.NamespaceScope.
func (c *selectorCache) Departure(namespace string) seam.Departure {
	return c.s.set.Departure(namespace)
}

// ReportOn implements seam.NamespaceReporter.
func (c *selectorCache) ReportOn(namespace string) (report seam.NamespaceReport) {
	member, why := c.s.set.Get(namespace), c.Departure(namespace)
	departed := why != seam.NotDeparted && why != seam.CacheStopped
	if member == nil {
		report.Left = departed
		if !c.s.Selected(namespace) {
			report.Degraded = c.s.set.WhyUnknown()
		}
		return report
	}
	switch status := member.Status(); State(status.State) {
	case StateSyncing:
		report.Syncing = true
	case StateDraining:
		report.Draining = true
	case StateDegraded:
		report.Degraded = status.Err
	case StateDormant, StateDropped:
		report.Left = departed
	}
	return report
}

// Exempts implements seam.NamespaceScope.
func (c *selectorCache) Exempts(kind schema.GroupVersionKind) bool {
	return c.api.hasOwnNamespaces(kind)
}

// AddHold implements seam.NamespaceScope.
func (c *selectorCache) AddHold(kind client.Object, finalizer string) error {
	if err := c.s.addHold(c.api, Hold{Object: kind, Finalizer: finalizer}); err != nil {
		return fmt.Errorf("nsselector: adding a hold: %w", err)
	}
	return nil
}

// Filters implements seam.Filter.
func (c *selectorCache) Filters(kind schema.GroupVersionKind) bool {
	for _, own := range c.api.byObject[kind].Namespaces {
		if own.LabelSelector != nil || own.FieldSelector != nil {
			return true
		}
	}
	config := c.api.configFor(kind)
	return config.scope.Labels != "" || config.scope.Fields != ""
}

// CanServe implements seam.Server.
func (c *selectorCache) CanServe() error { return c.canServe() }

// NeedLeaderElection is false: every replica has a cache.
func (*selectorCache) NeedLeaderElection() bool { return false }

func (c *selectorCache) keyOf(obj runtime.Object) (nscache.Key, error) {
	gvk, err := apiutil.GVKForObject(obj, c.api.opts.Scheme)
	key := nscache.Key{GVK: gvk, Cache: c.number}
	switch obj.(type) {
	case runtime.Unstructured:
		key.Form = nscache.Unstructured
	case *metav1.PartialObjectMetadata, *metav1.PartialObjectMetadataList:
		key.Form = nscache.Metadata
	}
	return key, err
}

// route returns the kind's informer, or nil if the kind is in the fixed cache. It makes a missing one if it may.
func (c *selectorCache) route(key nscache.Key, mayCreate bool) (*nscache.Informer, error) {
	if known, ok := c.routes.Load(key); ok {
		if inf := known.(*nscache.Informer); inf == nil || !inf.IsStopped() || c.stores.Informer(key) == inf {
			return inf, nil
		}
	}
	follows, err := c.api.follows(key.GVK)
	if err != nil {
		return nil, err
	}
	if !follows {
		c.routes.Store(key, (*nscache.Informer)(nil))
		return nil, nil
	}
	example, err := c.exampleOf(key)
	if err != nil {
		return nil, err
	}
	if !mayCreate && c.stores.Informer(key) == nil {
		return nil, &cache.ErrResourceNotCached{GVK: key.GVK}
	}
	c.s.set.AddKind(key.GVK)
	inf, err := c.stores.AddInformer(c.kindFor(key, example))
	if err == nil {
		c.routes.Store(key, inf)
	}
	return inf, err
}

func (c *selectorCache) exampleOf(key nscache.Key) (client.Object, error) {
	switch key.Form {
	case nscache.Metadata:
		example := &metav1.PartialObjectMetadata{}
		example.SetGroupVersionKind(key.GVK)
		return example, nil
	case nscache.Unstructured:
		example := &unstructured.Unstructured{}
		example.SetGroupVersionKind(key.GVK)
		return example, nil
	}
	typed, err := c.api.opts.Scheme.New(key.GVK)
	if err != nil {
		return nil, err
	}
	example, ok := typed.(client.Object)
	if !ok {
		return nil, fmt.Errorf("nsselector: %s is registered as %T, which is not an object", key.GVK.Kind, typed)
	}
	_, err = kinds.EmptyList(c.api.opts.Scheme, example)
	return example, err
}

func (c *selectorCache) GetInformer(ctx context.Context, obj client.Object, opts ...cache.InformerGetOption) (cache.Informer, error) {
	key, err := c.keyOf(obj)
	if err != nil {
		return nil, err
	}
	inf, err := c.route(key, true)
	if err != nil {
		return nil, err
	}
	if inf == nil {
		stock, err := c.fixed.GetInformer(ctx, obj, opts...)
		if err != nil {
			return nil, err
		}
		return c.wrapFixed(stock, key.GVK.GroupKind()), nil
	}

	var options cache.InformerGetOptions
	for _, apply := range opts {
		apply(&options)
	}
	if ptr.Deref(options.BlockUntilSynced, true) && channels.IsClosed(c.started) && !inf.WaitForSync(ctx) {
		if inf.IsStopped() {
			return nil, inf.StoppedError()
		}
		return nil, apierrors.NewTimeoutError(fmt.Sprintf("the informer for %s has not synced", key.GVK.Kind), 0)
	}
	return inf, nil
}

func (c *selectorCache) GetInformerForKind(ctx context.Context, gvk schema.GroupVersionKind, opts ...cache.InformerGetOption) (cache.Informer, error) {
	example, err := c.exampleOf(nscache.Key{GVK: gvk})
	if err != nil {
		return nil, err
	}
	return c.GetInformer(ctx, example, opts...)
}

func (c *selectorCache) RemoveInformer(ctx context.Context, obj client.Object) error {
	key, err := c.keyOf(obj)
	if err != nil {
		return err
	}
	// No RESTMapper here: informers are often removed because their CRD is gone.
	c.stores.RemoveInformer(key)
	c.routes.Delete(key)
	return c.fixed.RemoveInformer(ctx, obj)
}

func (c *selectorCache) IndexField(ctx context.Context, obj client.Object, field string, extract client.IndexerFunc) error {
	key, err := c.keyOf(obj)
	if err != nil {
		return err
	}
	inf, err := c.route(key, true)
	if err != nil {
		return err
	}
	if inf == nil {
		return c.fixed.IndexField(ctx, obj, field, extract)
	}
	return inf.IndexField(field, extract)
}
