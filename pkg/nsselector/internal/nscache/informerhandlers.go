package nscache

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
	toolscache "k8s.io/client-go/tools/cache"
)

// minResync is client-go's.
const minResync = time.Second

// AddEventHandler implements cache.Informer.
func (i *Informer) AddEventHandler(handler toolscache.ResourceEventHandler) (toolscache.ResourceEventHandlerRegistration, error) {
	return i.AddEventHandlerWithOptions(handler, toolscache.HandlerOptions{})
}

// AddEventHandlerWithResyncPeriod implements cache.Informer.
func (i *Informer) AddEventHandlerWithResyncPeriod(handler toolscache.ResourceEventHandler, period time.Duration) (toolscache.ResourceEventHandlerRegistration, error) {
	return i.AddEventHandlerWithOptions(handler, toolscache.HandlerOptions{ResyncPeriod: &period})
}

// AddEventHandlerWithOptions implements cache.Informer.
func (i *Informer) AddEventHandlerWithOptions(handler toolscache.ResourceEventHandler, opts toolscache.HandlerOptions) (toolscache.ResourceEventHandlerRegistration, error) {
	if handler == nil {
		return nil, errors.New("nsselector: the event handler is nil")
	}
	if check := i.cache.config.CheckHandler; check != nil {
		if err := check(handler); err != nil {
			return nil, err
		}
	}
	l := &listener{informer: i, isFor: i.cache.NoteHandler(i.kind.GVK.GroupKind(), handler), synced: newLatch("%s, handler %T", i.synced.name, handler)}
	l.queue.Deliver = l.handle
	// The stock cache's spread, a tenth either way, keeps controllers from resyncing in step.
	l.period = wait.Jitter(i.kind.Resync*9/10, 2.0/9)
	if opts.ResyncPeriod != nil {
		l.period = *opts.ResyncPeriod
	}
	if l.period > 0 {
		l.period = max(l.period, minResync)
	}

	i.cache.mu.Lock()
	defer i.cache.mu.Unlock()
	if i.IsStopped() {
		return nil, i.StoppedError()
	}
	l.wrapped = i.cache.config.Redelivery.Wrap(handler)
	l.handler, l.unfollow = i.follow(l.wrapped)
	i.listeners = append(slices.Clone(i.listeners), l)
	for _, s := range i.stores {
		s.setListeners(i.listeners, l)
	}
	if i.HasSynced() {
		l.queue.Post(event{kind: caughtUp})
	}
	if i.cache.ctx != nil {
		l.startResyncLocked()
	}
	return l, nil
}

// RemoveEventHandler implements cache.Informer.
func (i *Informer) RemoveEventHandler(registration toolscache.ResourceEventHandlerRegistration) error {
	l, ok := registration.(*listener)
	if !ok {
		return fmt.Errorf("nsselector: a %T is not a registration with this cache", registration)
	}
	i.cache.mu.Lock()
	defer i.cache.mu.Unlock()
	if l.informer != i || l.removed.Swap(true) {
		return nil
	}
	l.stopLocked()
	i.listeners = slices.DeleteFunc(slices.Clone(i.listeners), func(other *listener) bool { return other == l })
	if !i.IsStopped() {
		for _, s := range i.stores {
			s.setListeners(i.listeners, nil)
		}
	}
	return nil
}
