package nsselector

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

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/wait"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tenure-operator/tenure/internal/seam"
	"github.com/tenure-operator/tenure/internal/usercode"
	"github.com/tenure-operator/tenure/pkg/nsselector/internal/listwatch"
)

const (
	// minResync is client-go's.
	minResync = time.Second
	// fieldPrefix starts the name of an indexer that the stock cache uses for a field selector.
	fieldPrefix = "field:"
)

// informer is the cache.Informer of one kind in one form. It outlives the watches behind it.
type informer struct {
	selector *Selector
	gvk      schema.GroupVersionKind
	resource schema.GroupResource // empty without a tracker
	example  client.Object
	config   kindConfig
	indexes  atomic.Pointer[[]fieldIndex]

	// synced closes once every namespace of the time has synced or failed. It never reopens.
	synced  latch
	stopped chan struct{}

	// Selector.mu guards these.
	listeners  []*listener // copied on write
	indexNames sets.Set[string]
	unsettled  int

	// Reads take watchesMu alone. Changes take Selector.mu first.
	watchesMu sync.RWMutex
	watches   map[string]*watch
	unsynced  map[string]*watch // includes every watch that has no contents yet

	byValue valueIndex[*watch]
	// indexesBuilt is how many of the indexes every watch that has contents is known to have.
	indexesBuilt atomic.Int64
}

var _ cache.Informer = (*informer)(nil)

// addInformer needs mu.
func (s *Selector) addInformer(key kindKey, resource schema.GroupResource, example client.Object, config kindConfig) *informer {
	inf := &informer{
		selector:   s,
		gvk:        key.gvk,
		resource:   resource,
		example:    example,
		config:     config,
		synced:     newLatch("%s in the selected namespaces", key.gvk.Kind),
		stopped:    make(chan struct{}),
		indexNames: sets.New(toolscache.NamespaceIndex),
		watches:    map[string]*watch{},
		unsynced:   map[string]*watch{},
	}
	inf.indexes.Store(new([]fieldIndex))
	s.informers[key] = inf
	for _, m := range s.members {
		inf.open(m)
		s.refresh(m)
	}
	inf.checkSynced()
	s.publishInformersLocked()
	return inf
}

func (s *Selector) publishInformersLocked() {
	s.informerList.Store(new(slices.Collect(maps.Values(s.informers))))
}

// open starts the watch in one namespace. It needs Selector.mu.
func (i *informer) open(m *member) {
	s := i.selector
	ctx, cancel := context.WithCancelCause(m.ctx)
	w := &watch{
		informer: i, member: m, cancel: cancel, settled: make(chan struct{}), filled: make(chan struct{}),
		objects: map[string]client.Object{}, listeners: i.listeners, draining: !m.selected(),
	}
	w.feed = s.api.watchers.New(listwatch.Config{
		Client: s.api.objects, Example: i.example, Namespace: m.name, Scope: i.config.scope,
		Sink: w, OnError: s.api.opts.DefaultWatchErrorHandler,
	})
	m.watches[i] = w
	i.unsettled++
	i.watchesMu.Lock()
	w.isReplacement = i.watches[m.name] != nil
	i.watches[m.name], i.unsynced[m.name] = w, w
	i.watchesMu.Unlock()
	s.spawn(func() { w.feed.Run(ctx) })
}

// close ends the watch in one namespace. It needs Selector.mu.
func (i *informer) close(m *member) {
	w := m.watches[i]
	delete(m.watches, i)
	i.watchesMu.Lock()
	delete(i.watches, m.name)
	delete(i.unsynced, m.name)
	i.watchesMu.Unlock()
	w.close(m.departure)
	w.leaveIndex()
	i.settle(w)
}

// stop ends all events. What was cached can still be read, as in a stock cache. It needs Selector.mu.
func (i *informer) stop() {
	if i.IsStopped() {
		return
	}
	close(i.stopped)
	for _, l := range i.listeners {
		l.stopResync()
		l.unfollow()
	}
	for _, w := range i.watches {
		delete(w.member.watches, i)
		w.close(seam.CacheStopped)
		i.settle(w)
		i.selector.refresh(w.member)
	}
}

// settle releases those who wait for w. It needs Selector.mu.
func (i *informer) settle(w *watch) {
	if !isClosed(w.settled) {
		close(w.settled)
		i.unsettled--
		i.checkSynced()
	}
}

// checkSynced needs Selector.mu.
func (i *informer) checkSynced() {
	if i.unsettled > 0 || !isClosed(i.selector.known) || i.HasSynced() || i.IsStopped() {
		return
	}
	close(i.synced.done)
	for _, l := range i.listeners {
		l.queue.Post(event{kind: caughtUp})
	}
}

// noteSynced spares Lists a look at a watch that now has contents.
func (i *informer) noteSynced(w *watch) {
	i.watchesMu.Lock()
	defer i.watchesMu.Unlock()
	if i.unsynced[w.member.name] == w {
		delete(i.unsynced, w.member.name)
	}
}

func (i *informer) watchOf(namespace string) *watch {
	i.watchesMu.RLock()
	defer i.watchesMu.RUnlock()
	return i.watches[namespace]
}

func (i *informer) allWatches() []*watch {
	i.watchesMu.RLock()
	defer i.watchesMu.RUnlock()
	return slices.AppendSeq(make([]*watch, 0, len(i.watches)), maps.Values(i.watches))
}

func (i *informer) HasSynced() bool                          { return isClosed(i.synced.done) }
func (i *informer) HasSyncedChecker() toolscache.DoneChecker { return i.synced }
func (i *informer) IsStopped() bool                          { return isClosed(i.stopped) }

func (i *informer) AddEventHandler(handler toolscache.ResourceEventHandler) (toolscache.ResourceEventHandlerRegistration, error) {
	return i.AddEventHandlerWithOptions(handler, toolscache.HandlerOptions{})
}

func (i *informer) AddEventHandlerWithResyncPeriod(handler toolscache.ResourceEventHandler, period time.Duration) (toolscache.ResourceEventHandlerRegistration, error) {
	return i.AddEventHandlerWithOptions(handler, toolscache.HandlerOptions{ResyncPeriod: &period})
}

func (i *informer) AddEventHandlerWithOptions(handler toolscache.ResourceEventHandler, opts toolscache.HandlerOptions) (toolscache.ResourceEventHandlerRegistration, error) {
	if handler == nil {
		return nil, errors.New("nsselector: the event handler is nil")
	}
	l := &listener{informer: i, synced: newLatch("%s, handler %T", i.synced.name, handler)}
	l.queue.Deliver = l.handle
	// The stock cache's spread, a tenth either way, keeps controllers from resyncing in step.
	if l.period = wait.Jitter(i.config.resync*9/10, 2.0/9); opts.ResyncPeriod != nil {
		l.period = *opts.ResyncPeriod
	}
	if l.period > 0 {
		l.period = max(l.period, minResync)
	}

	s := i.selector
	s.mu.Lock()
	defer s.mu.Unlock()
	if i.IsStopped() {
		return nil, i.stoppedError()
	}
	l.handler, l.unfollow = i.follow(handler)
	i.listeners = append(slices.Clone(i.listeners), l)
	for _, w := range i.watches {
		w.setListeners(i.listeners, l)
	}
	if i.HasSynced() {
		l.queue.Post(event{kind: caughtUp})
	}
	if isClosed(s.started) {
		l.startResync()
	}
	return l, nil
}

func (i *informer) RemoveEventHandler(registration toolscache.ResourceEventHandlerRegistration) error {
	l, ok := registration.(*listener)
	if !ok {
		return fmt.Errorf("nsselector: a %T is not a registration with this cache", registration)
	}
	i.selector.mu.Lock()
	defer i.selector.mu.Unlock()
	if l.informer != i || l.removed.Swap(true) {
		return nil
	}
	l.stopResync()
	l.unfollow()
	i.listeners = slices.DeleteFunc(slices.Clone(i.listeners), func(other *listener) bool { return other == l })
	if !i.IsStopped() {
		for _, w := range i.watches {
			w.setListeners(i.listeners, nil)
		}
	}
	return nil
}

// AddIndexers follows the stock cache, where an indexer can be read only if it is named for a field
// and its keys start with the namespace.
func (i *informer) AddIndexers(indexers toolscache.Indexers) error {
	extractors := map[string]func(client.Object) ([]string, error){}
	for name, indexer := range indexers {
		extractors[name] = func(obj client.Object) (values []string, err error) {
			keys, err := indexer(obj)
			for _, key := range keys {
				if value, ok := strings.CutPrefix(key, obj.GetNamespace()+"/"); ok {
					values = append(values, value)
				}
			}
			return values, err
		}
	}
	return i.addIndexes(extractors)
}

// addIndexes only declares them. Each watch builds its own when it is next written or read.
func (i *informer) addIndexes(extractors map[string]func(client.Object) ([]string, error)) error {
	s := i.selector
	s.mu.Lock()
	defer s.mu.Unlock()
	if i.IsStopped() {
		return i.stoppedError()
	}
	if taken := i.indexNames.Intersection(sets.KeySet(extractors)); taken.Len() > 0 {
		return fmt.Errorf("indexer conflict: %s already has %q", i.gvk.Kind, sets.List(taken))
	}
	indexes := slices.Clone(*i.indexes.Load())
	for name, extract := range extractors {
		i.indexNames.Insert(name)
		if field, ok := strings.CutPrefix(name, fieldPrefix); ok {
			indexes = append(indexes, fieldIndex{field: field, extract: func(obj client.Object) []string {
				values, err := usercode.Get(func() ([]string, error) { return extract(obj) })
				if err != nil {
					s.userCodeFailed(err, "Index function failed", i.gvk)
				}
				return values
			}})
		}
	}
	i.indexes.Store(&indexes)
	return nil
}

func (i *informer) stoppedError() error {
	return fmt.Errorf("nsselector: the informer for %s has stopped", i.gvk.Kind)
}

func (s *Selector) userCodeFailed(err error, message string, gvk schema.GroupVersionKind) {
	s.metrics.failed(operationCallback)
	values := []any{"kind", gvk.Kind}
	if panicked, ok := errors.AsType[*usercode.PanicError](err); ok {
		values = append(values, "stacktrace", panicked.Stack)
	}
	s.log.Error(err, message, values...)
}
