package nsselector

import (
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/cache"

	"github.com/tenure-operator/tenure/pkg/nsselector/internal/redeliver"
)

// fixedInformer is an informer of the stock cache. Its handlers may read the selected namespaces too, and so need
// their events again after a read has failed.
type fixedInformer struct {
	cache.Informer
	core *core
	kind schema.GroupKind
}

// sharedFixedInformer is for one that is a SharedIndexInformer, as all are that have a single watch.
type sharedFixedInformer struct {
	fixedInformer
	furtherMethods
}

// furtherMethods embeds its methods deeper than fixedInformer does, so that those of fixedInformer come first.
type furtherMethods struct{ sharedInformer }

type sharedInformer struct{ toolscache.SharedIndexInformer }

type fixedRegistration struct {
	toolscache.ResourceEventHandlerRegistration
	handler *redeliver.Handler
}

func (c *core) wrapFixed(informer cache.Informer, kind schema.GroupKind) cache.Informer {
	wrapped := fixedInformer{Informer: informer, core: c, kind: kind}
	if shared, ok := informer.(toolscache.SharedIndexInformer); ok {
		return sharedFixedInformer{wrapped, furtherMethods{sharedInformer{shared}}}
	}
	return wrapped
}

func (i fixedInformer) AddEventHandler(handler toolscache.ResourceEventHandler) (toolscache.ResourceEventHandlerRegistration, error) {
	return i.AddEventHandlerWithOptions(handler, toolscache.HandlerOptions{})
}

func (i fixedInformer) AddEventHandlerWithResyncPeriod(handler toolscache.ResourceEventHandler, period time.Duration) (toolscache.ResourceEventHandlerRegistration, error) {
	return i.AddEventHandlerWithOptions(handler, toolscache.HandlerOptions{ResyncPeriod: &period})
}

func (i fixedInformer) AddEventHandlerWithOptions(handler toolscache.ResourceEventHandler, opts toolscache.HandlerOptions) (toolscache.ResourceEventHandlerRegistration, error) {
	i.core.stores.NoteHandler(i.kind, handler)
	wrapped := i.core.s.redelivery.Wrap(handler)
	registration, err := i.Informer.AddEventHandlerWithOptions(wrapped, opts)
	if err != nil {
		wrapped.Remove()
		return nil, err
	}
	return fixedRegistration{registration, wrapped}, nil
}

func (i fixedInformer) RemoveEventHandler(registration toolscache.ResourceEventHandlerRegistration) error {
	if own, ok := registration.(fixedRegistration); ok {
		own.handler.Remove()
		registration = own.ResourceEventHandlerRegistration
	}
	return i.Informer.RemoveEventHandler(registration)
}
