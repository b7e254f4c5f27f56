package nsselector

import (
	"context"
	"errors"
	"fmt"
	"sync"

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

	"github.com/tenure-operator/tenure/internal/kinds"
	"github.com/tenure-operator/tenure/internal/seam"
)

// selectorCache is the cache.Cache of a Selector.
type selectorCache struct {
	s   *Selector
	api *api
	// fixed is a stock cache for the kinds that do not follow the selection.
	fixed cache.Cache
	// routes spares reads the lock and the RESTMapper. It maps a kindKey to an *informer, which is
	// nil for a kind in fixed.
	routes sync.Map
}

var (
	_ seam.NamespaceScope   = (*selectorCache)(nil)
	_ seam.DepartureScope   = (*selectorCache)(nil)
	_ seam.Server           = (*selectorCache)(nil)
	_ seam.NamespaceHandler = NamespaceHandler(nil)
	_ NamespaceHandler      = seam.NamespaceHandler(nil)
)

// kindKey identifies an informer. As in the stock cache, each form of a kind has its own.
type kindKey struct {
	gvk  schema.GroupVersionKind
	form form
}

type form int

const (
	typedForm form = iota
	unstructuredForm
	metadataForm
)

// NewCache returns the Selector's cache; pass the method itself as manager.Options.NewCache. A
// Selector has one cache.
//
// It honours every field of opts except DefaultNamespaces and an adopter's NewInformer, which are errors.
// Cluster-scoped kinds, and kinds with their own ByObject.Namespaces, are cached as by a stock
// cache, whatever is selected.
func (s *Selector) NewCache(cfg *rest.Config, opts cache.Options) (cache.Cache, error) {
	a, err := newAPI(cfg, opts, &s.log, s.opts.SyncTimeout)
	if err != nil {
		return nil, fmt.Errorf("nsselector: %w", err)
	}
	fixed, err := cache.New(cfg, a.opts)
	if err != nil {
		return nil, fmt.Errorf("nsselector: %w", err)
	}
	for i, hold := range s.opts.Hold {
		if err := s.addHold(a, hold); err != nil {
			return nil, fmt.Errorf("nsselector: Options.Hold[%d]: %w", i, err)
		}
		// The scope of a kind whose CRD is still to come cannot be checked, and need not be.
		if namespaced, err := apiutil.IsObjectNamespaced(hold.Object, a.opts.Scheme, a.opts.Mapper); err == nil && !namespaced {
			return nil, fmt.Errorf("nsselector: Options.Hold[%d] is for a cluster-scoped kind, which is always watched; remove it", i)
		}
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	if s.api != nil {
		return nil, errors.New("nsselector: this Selector has a cache already; call New for each manager")
	}
	s.api = a
	if a.tracker != nil {
		a.tracker.Expect(namespaceResource)
		a.tracker.Adopt(s.views)
	}
	return &selectorCache{s: s, api: a, fixed: fixed}, nil
}

// Selected implements seam.NamespaceScope.
func (c *selectorCache) Selected(namespace string) bool { return c.s.Selected(namespace) }

// Departure implements seam.DepartureScope.
func (c *selectorCache) Departure(namespace string) seam.Departure {
	return c.s.departures.of(namespace)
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

// CanServe implements seam.Server.
func (c *selectorCache) CanServe() error { return c.s.canServe() }

// NeedLeaderElection is false: every replica has a cache.
func (*selectorCache) NeedLeaderElection() bool { return false }

func (c *selectorCache) keyOf(obj runtime.Object) (kindKey, error) {
	gvk, err := apiutil.GVKForObject(obj, c.api.opts.Scheme)
	key := kindKey{gvk: gvk}
	switch obj.(type) {
	case runtime.Unstructured:
		key.form = unstructuredForm
	case *metav1.PartialObjectMetadata, *metav1.PartialObjectMetadataList:
		key.form = metadataForm
	}
	return key, err
}

// route returns the kind's informer, or nil if the kind is in the fixed cache. It makes a missing one if it may.
func (c *selectorCache) route(key kindKey, mayCreate bool) (*informer, error) {
	if known, ok := c.routes.Load(key); ok {
		return known.(*informer), nil
	}
	follows, err := c.api.follows(key.gvk)
	if err != nil {
		return nil, err
	}
	if !follows {
		c.routes.Store(key, (*informer)(nil))
		return nil, nil
	}
	example, err := c.exampleOf(key)
	if err != nil {
		return nil, err
	}
	resource, err := c.api.expect(key.gvk)
	if err != nil {
		return nil, err
	}
	config := c.api.configFor(key.gvk) // It calls the adopter's selectors.

	c.s.mu.Lock()
	defer c.s.mu.Unlock()
	inf := c.s.informers[key]
	switch {
	case inf != nil:
	case !mayCreate:
		return nil, &cache.ErrResourceNotCached{GVK: key.gvk}
	case c.s.stopped.Load():
		return nil, errStopped
	default:
		inf = c.s.addInformer(key, resource, example, config)
		c.routes.Store(key, inf)
	}
	return inf, nil
}

func (c *selectorCache) exampleOf(key kindKey) (client.Object, error) {
	switch key.form {
	case metadataForm:
		return partial(key.gvk), nil
	case unstructuredForm:
		example := &unstructured.Unstructured{}
		example.SetGroupVersionKind(key.gvk)
		return example, nil
	}
	typed, err := c.api.opts.Scheme.New(key.gvk)
	if err != nil {
		return nil, err
	}
	example, ok := typed.(client.Object)
	if !ok {
		return nil, fmt.Errorf("nsselector: %s is registered as %T, which is not an object", key.gvk.Kind, typed)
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
		return c.fixed.GetInformer(ctx, obj, opts...)
	}

	var options cache.InformerGetOptions
	for _, apply := range opts {
		apply(&options)
	}
	if ptr.Deref(options.BlockUntilSynced, true) && isClosed(c.s.started) && !inf.waitForSync(ctx) {
		if inf.IsStopped() {
			return nil, inf.stoppedError()
		}
		return nil, apierrors.NewTimeoutError(fmt.Sprintf("the informer for %s has not synced", key.gvk.Kind), 0)
	}
	return inf, nil
}

func (c *selectorCache) GetInformerForKind(ctx context.Context, gvk schema.GroupVersionKind, opts ...cache.InformerGetOption) (cache.Informer, error) {
	example, err := c.exampleOf(kindKey{gvk: gvk})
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
	c.s.mu.Lock()
	if inf := c.s.informers[key]; inf != nil {
		delete(c.s.informers, key)
		c.s.publishInformersLocked()
		inf.stop()
	}
	c.routes.Delete(key)
	c.s.mu.Unlock()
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
	return inf.addIndexes(map[string]func(client.Object) ([]string, error){
		fieldPrefix + field: func(obj client.Object) ([]string, error) { return extract(obj), nil },
	})
}
