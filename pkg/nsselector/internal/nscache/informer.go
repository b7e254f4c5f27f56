package nscache

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/wait"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tenure-operator/tenure/internal/channels"
	"github.com/tenure-operator/tenure/internal/seam"
	"github.com/tenure-operator/tenure/internal/usercode"
	"github.com/tenure-operator/tenure/pkg/nsselector/internal/fanout"
)

const (
	// minResync is client-go's.
	minResync = time.Second
	// fieldPrefix starts the name of an indexer that the stock cache uses for a field selector. See FieldIndexName in
	// https://github.com/kubernetes-sigs/controller-runtime/blob/v0.24.0/pkg/cache/internal/cache_reader.go.
	fieldPrefix = "field:"
)

// Informer is the cache.Informer of one kind in one form. It outlives the stores behind it.
type Informer struct {
	cache   *Cache
	kind    Kind
	indexes atomic.Pointer[[]fieldIndex]

	// synced closes once every namespace of the time has synced or failed. It never reopens.
	synced     latch
	stopped    chan struct{}
	errStopped error

	// Cache.mu guards these.
	listeners []*listener // copied on write
	indexers  toolscache.Indexers
	unsettled int
	always    map[string]*Namespace // for Kind.Always
	ctx       context.Context       // set once, when the cache has started
	cancel    context.CancelCauseFunc

	// Reads take storesMu alone. Changes take Cache.mu first.
	storesMu sync.RWMutex
	stores   map[string]*namespaceStore
	unsynced map[string]*namespaceStore // includes every store that has no contents yet

	byValue valueIndex[*namespaceStore]
	// indexesBuilt is how many of the indexes every store that has contents is known to have.
	indexesBuilt atomic.Int64
	sawFinalizer atomic.Bool
}

var _ cache.Informer = (*Informer)(nil)

func newInformer(c *Cache, kind Kind) *Informer {
	inf := &Informer{
		cache:      c,
		kind:       kind,
		synced:     newLatch("%s in the selected namespaces", kind.GVK.Kind),
		stopped:    make(chan struct{}),
		errStopped: fmt.Errorf("nsselector: the informer for %s has stopped", kind.GVK.Kind),
		indexers:   toolscache.Indexers{toolscache.NamespaceIndex: toolscache.MetaNamespaceIndexFunc},
		always:     map[string]*Namespace{},
		stores:     map[string]*namespaceStore{},
		unsynced:   map[string]*namespaceStore{},
	}
	inf.indexes.Store(new([]fieldIndex))
	return inf
}

// startLocked begins what needs no open namespace.
func (i *Informer) startLocked() {
	i.ctx, i.cancel = context.WithCancelCause(i.cache.ctx)
	for _, l := range i.listeners {
		l.startResyncLocked()
	}
	for _, name := range i.kind.Always {
		i.always[name] = i.cache.newUnownedLocked(name)
		i.openLocked(i.always[name])
	}
	if i.kind.NewInformer != nil {
		i.cache.config.Group.Go(func() {
			if err := i.mirror(i.ctx); err != nil {
				i.userCodeFailed(err, "The informer from cache.Options.NewInformer failed")
			}
		})
	}
}

// startStreamLocked comes once the namespaces of the start are open, so that one list serves them all.
func (i *Informer) startStreamLocked() {
	if i.kind.Stream != nil && !i.IsStopped() {
		i.cache.config.Group.Go(func() { i.kind.Stream.Run(i.ctx) })
	}
}

// includeLocked gives a namespace that has been opened its store.
func (i *Informer) includeLocked(ns *Namespace) {
	if always := i.always[ns.name]; always != nil {
		i.lendLocked(always)
	} else {
		i.openLocked(ns)
	}
}

// openLocked starts the store of one namespace, in the place of any that it has.
func (i *Informer) openLocked(ns *Namespace) {
	s := &namespaceStore{
		informer: i, namespace: ns, listeners: i.listeners, draining: ns.departure != seam.NotDeparted, isReplacement: ns.stores[i] != nil,
	}
	if ns.dormant.Load() {
		s.dormancy = &dormancy{inherited: ns.stillDormant}
	}
	s.source = i.kind.NewSource(ns.name, s)
	ns.stores[i] = s
	i.unsettled++
	i.storesMu.Lock()
	defer i.storesMu.Unlock()
	i.stores[ns.name], i.unsynced[ns.name] = s, s
	s.source.Start(ns.ctx)
}

func (i *Informer) closeLocked(ns *Namespace, why seam.Departure) {
	s := ns.stores[i]
	delete(ns.stores, i)
	if s.namespace != ns { // It was only lent.
		s.stopHiding()
		return
	}
	i.storesMu.Lock()
	delete(i.stores, ns.name)
	delete(i.unsynced, ns.name)
	i.storesMu.Unlock()
	s.close(why)
	s.leaveIndex()
	i.settleLocked(s)
}

// stopLocked ends all events. What was cached can still be read, as in a stock cache.
func (i *Informer) stopLocked() {
	if i.IsStopped() {
		return
	}
	close(i.stopped)
	if i.cancel != nil {
		i.cancel(i.errStopped)
	}
	for _, l := range i.listeners {
		l.stopLocked()
	}
	for name, s := range i.stores {
		if ns := i.cache.namespaces[name]; ns != nil {
			delete(ns.stores, i)
		}
		delete(s.namespace.stores, i)
		s.close(seam.CacheStopped)
		i.settleLocked(s)
	}
}

// settle releases those who wait for s.
func (i *Informer) settle(s *namespaceStore) {
	i.cache.mu.Lock()
	defer i.cache.mu.Unlock()
	i.settleLocked(s)
}

func (i *Informer) settleLocked(s *namespaceStore) {
	if s.settled.close() {
		i.unsettled--
		i.checkSyncedLocked()
	}
}

func (i *Informer) checkSyncedLocked() {
	if i.unsettled > 0 || !channels.IsClosed(i.cache.known) || i.HasSynced() || i.IsStopped() {
		return
	}
	close(i.synced.done)
	for _, l := range i.listeners {
		l.queue.Post(event{kind: caughtUp})
	}
}

// FailsEverywhere returns one failure if no store is of use. It does not take Cache.mu, because the
// election's loop calls it.
func (i *Informer) FailsEverywhere() (err error) {
	i.storesMu.RLock()
	defer i.storesMu.RUnlock()
	for name, s := range i.stores {
		failure := s.failure()
		switch works := failure == nil || s.synced.Load() && !apierrors.IsForbidden(failure); {
		case works && name != fanout.Rest && !slices.Contains(i.kind.Always, name):
			return nil
		case !works && !s.namespace.leaving.Load() && !slices.Contains(i.kind.Always, name):
			err = failure
		}
	}
	return err
}

// StreamFailure returns why the kind's cluster-wide watch is of no use, if it has one that is.
func (i *Informer) StreamFailure() error {
	if i.kind.Stream == nil {
		return nil
	}
	if err := i.kind.Stream.Failure(); apierrors.IsForbidden(err) || !i.kind.Stream.HasListed() {
		return err
	}
	return nil
}

// noteFinalizers says once that the kind has finalizers.
func (i *Informer) noteFinalizers(changes []change) {
	isFinalized := func(c change) bool { return c.next != nil && hasOperatorsFinalizer(c.next) }
	if !i.sawFinalizer.Load() && slices.ContainsFunc(changes, isFinalized) && !i.sawFinalizer.Swap(true) {
		i.cache.config.OnFinalizerSeen(i.kind.GVK)
	}
}

// noteSynced spares Lists a look at a store that now has contents.
func (i *Informer) noteSynced(s *namespaceStore) {
	i.storesMu.Lock()
	defer i.storesMu.Unlock()
	if i.unsynced[s.namespace.name] == s {
		delete(i.unsynced, s.namespace.name)
		if len(i.unsynced) == 0 {
			i.unsynced = map[string]*namespaceStore{} // A map keeps the size that it had at the start.
		}
	}
}

func (i *Informer) storeOf(namespace string) *namespaceStore {
	i.storesMu.RLock()
	defer i.storesMu.RUnlock()
	return i.stores[namespace]
}

func (i *Informer) allStores() []*namespaceStore {
	i.storesMu.RLock()
	defer i.storesMu.RUnlock()
	return slices.AppendSeq(make([]*namespaceStore, 0, len(i.stores)), maps.Values(i.stores))
}

// GVK is the informer's kind.
func (i *Informer) GVK() schema.GroupVersionKind { return i.kind.GVK }

// HasSynced implements cache.Informer.
func (i *Informer) HasSynced() bool { return channels.IsClosed(i.synced.done) }

// HasSyncedChecker implements cache.Informer.
func (i *Informer) HasSyncedChecker() toolscache.DoneChecker { return i.synced }

// IsStopped implements cache.Informer.
func (i *Informer) IsStopped() bool { return channels.IsClosed(i.stopped) }

// StoppedError is the error of a call that needs an informer which has not stopped.
func (i *Informer) StoppedError() error { return i.errStopped }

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

// AddIndexers follows the stock cache, where a List can use an indexer only if it is named for a field
// and its keys start with the namespace.
func (i *Informer) AddIndexers(indexers toolscache.Indexers) error {
	indexers = maps.Clone(indexers)
	return i.addIndexes(indexers, func(name string, obj client.Object) (values []string, err error) {
		keys, err := indexers[name](obj)
		if !strings.HasPrefix(name, fieldPrefix) {
			return keys, err
		}
		for _, key := range keys {
			if value, ok := strings.CutPrefix(key, obj.GetNamespace()+"/"); ok {
				values = append(values, value)
			}
		}
		return values, err
	})
}

// IndexField is client.FieldIndexer's.
func (i *Informer) IndexField(field string, extract client.IndexerFunc) error {
	asInStock := func(item any) (keys []string, _ error) {
		obj := item.(client.Object)
		for _, value := range extract(obj) {
			keys = append(keys, obj.GetNamespace()+"/"+value, allNamespaces+"/"+value)
		}
		return keys, nil
	}
	return i.addIndexes(toolscache.Indexers{fieldPrefix + field: asInStock}, func(_ string, obj client.Object) ([]string, error) { return extract(obj), nil })
}

// addIndexes only declares them. Each store builds its own when it is next written or read.
func (i *Informer) addIndexes(indexers toolscache.Indexers, extract func(name string, obj client.Object) ([]string, error)) error {
	i.cache.mu.Lock()
	defer i.cache.mu.Unlock()
	if i.IsStopped() {
		return i.StoppedError()
	}
	if taken := sets.KeySet(i.indexers).Intersection(sets.KeySet(indexers)); taken.Len() > 0 {
		return fmt.Errorf("indexer conflict: %s already has %q", i.kind.GVK.Kind, sets.List(taken))
	}
	maps.Copy(i.indexers, indexers)
	indexes := slices.Clone(*i.indexes.Load())
	for name := range indexers {
		indexes = append(indexes, fieldIndex{name: name, extract: func(obj client.Object) []string {
			values, err := usercode.Get(func() ([]string, error) { return extract(name, obj) })
			if err != nil {
				i.userCodeFailed(err, "Index function failed")
			}
			return values
		}})
	}
	i.indexes.Store(&indexes)
	return nil
}

// positionOf is negative if there is no such index.
func (i *Informer) positionOf(name string) int {
	return slices.IndexFunc(*i.indexes.Load(), func(x fieldIndex) bool { return x.name == name })
}

func (i *Informer) userCodeFailed(err error, message string) {
	i.cache.config.OnCallbackError()
	values := []any{"kind", i.kind.GVK.Kind}
	if panicked, ok := errors.AsType[*usercode.PanicError](err); ok {
		values = append(values, "stacktrace", panicked.Stack)
	}
	i.cache.config.Group.Log.Error(err, message, values...)
}
