package peering_test

import (
	"context"
	"sync/atomic"

	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// handlerCounter is a cache that counts the handlers on its informers.
type handlerCounter struct {
	cache.Cache
	count atomic.Int32
}

func (c *handlerCounter) GetInformer(ctx context.Context, obj client.Object, opts ...cache.InformerGetOption) (cache.Informer, error) {
	informer, err := c.Cache.GetInformer(ctx, obj, opts...)
	return countedInformer{informer, &c.count}, err
}

type countedInformer struct {
	cache.Informer
	count *atomic.Int32
}

func (i countedInformer) AddEventHandler(handler toolscache.ResourceEventHandler) (toolscache.ResourceEventHandlerRegistration, error) {
	return i.AddEventHandlerWithOptions(handler, toolscache.HandlerOptions{})
}

func (i countedInformer) AddEventHandlerWithOptions(handler toolscache.ResourceEventHandler, opts toolscache.HandlerOptions) (toolscache.ResourceEventHandlerRegistration, error) {
	i.count.Add(1)
	return i.Informer.AddEventHandlerWithOptions(handler, opts)
}

func (i countedInformer) RemoveEventHandler(handle toolscache.ResourceEventHandlerRegistration) error {
	i.count.Add(-1)
	return i.Informer.RemoveEventHandler(handle)
}
