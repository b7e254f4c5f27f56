package nscache

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/cache"

	"github.com/tenure-operator/tenure/internal/channels"
	"github.com/tenure-operator/tenure/internal/seam"
	"github.com/tenure-operator/tenure/internal/usercode"
	"github.com/tenure-operator/tenure/pkg/nsselector/internal/fanout"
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

func (i *Informer) userCodeFailed(err error, message string) {
	i.cache.config.OnCallbackError()
	values := []any{"kind", i.kind.GVK.Kind}
	if panicked, ok := errors.AsType[*usercode.PanicError](err); ok {
		values = append(values, "stacktrace", panicked.Stack)
	}
	i.cache.config.Group.Log.Error(err, message, values...)
}
