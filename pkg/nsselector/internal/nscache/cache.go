package nscache

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
	toolscache "k8s.io/client-go/tools/cache"
	"k8s.io/utils/lru"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tenure-operator/tenure/internal/catchup"
	"github.com/tenure-operator/tenure/internal/channels"
	"github.com/tenure-operator/tenure/pkg/nsselector/internal/fanout"
	"github.com/tenure-operator/tenure/pkg/nsselector/internal/listwatch"
	"github.com/tenure-operator/tenure/pkg/nsselector/internal/redeliver"
)

// ErrStopped is the error of a cache that has stopped.
var ErrStopped = errors.New("nsselector: the cache has stopped")

// Package nsselector exports and documents these errors of a read.
var (
	ErrNotSelected  = errors.New("the namespace is not selected")
	ErrIncomplete   = errors.New("the list would be incomplete")
	ErrOutsideShare = errors.New("this replica caches only the namespaces of its own shards")
)

// UnavailableError is that of a read which may work once a namespace has synced, joined or left.
type UnavailableError struct{ Err error }

func (e UnavailableError) Error() string { return e.Err.Error() }
func (e UnavailableError) Unwrap() error { return e.Err }

// Config is what a Cache needs from the rest of the Selector.
type Config struct {
	Selection Selection
	Holds     *HoldRegistry
	Tracker   *catchup.Tracker // nil unless the manager is peering's
	Group     *listwatch.Group
	// Redelivery wraps every handler.
	Redelivery *redeliver.Tracker
	// CheckHandler, if set, may refuse one.
	CheckHandler func(toolscache.ResourceEventHandler) error
	// OnFinalizerSeen is called once for each informer that has an object with an operator's finalizer. No lock is held.
	OnFinalizerSeen func(schema.GroupVersionKind)
	// OnWatchError and OnCallbackError count failures.
	OnWatchError, OnCallbackError func()
}

// Selection answers the questions of reads. No answer may reflect half of a change of the selection.
type Selection interface {
	// WhyNotWatched returns the error of a read in the namespace, or nil if that is open.
	WhyNotWatched(kind, namespace string) error
	// WhyUnknown says why there may be selected namespaces that were never seen, if there may.
	WhyUnknown() error
	// WhyIncomplete is like WhyUnknown, for every cause that can hide a namespace. The channel is
	// closed when the answer may have changed.
	WhyIncomplete() (changed <-chan struct{}, err error)
}

// Key identifies an informer. As in the stock cache, each form of a kind has its own.
type Key struct {
	GVK  schema.GroupVersionKind
	Form Form
	// Cache tells apart the caches of one Selector, whose options differ.
	Cache int
}

// Form is how the objects of a kind are represented.
type Form int

// These are the forms that controller-runtime knows.
const (
	Typed Form = iota
	Unstructured
	Metadata
)

// Kind configures an informer.
type Kind struct {
	Key
	// Transform, if set, is for the objects of events. The Source has transformed those of a list.
	Transform  func(client.Object) (client.Object, error)
	UnsafeRead bool
	Resync     time.Duration
	// NewSource must not block. It is called under the cache's lock.
	NewSource func(namespace string, store listwatch.Sink) Source
	// Stream, if set, is the cluster-wide watch that the Sources subscribe to. The informer runs it.
	Stream *fanout.Stream
	// Always are namespaces in which the kind is cached whether or not they are open.
	Always []string
	// NewInformer, if set, is the adopter's. It is called with a copy of Example.
	NewInformer catchup.NewInformerFunc
	Example     client.Object
}

// Cache has an informer for each kind, and a store for each of those in each open namespace.
type Cache struct {
	config Config
	known  chan struct{}
	// informerList serves readiness and the election without mu.
	informerList atomic.Pointer[[]*Informer]
	// reconciled has each schema.GroupKind that a controller is for.
	reconciled sync.Map
	// begun maps the IDs of the reconciles that have read their object to its request. cleanUps maps those that finalize it
	// in a dormant namespace to that namespace.
	begun, cleanUps *lru.Cache

	// mu guards what follows, and the fields of informers and namespaces that say so.
	mu         sync.Mutex
	ctx        context.Context // nil until Start
	stopped    bool
	informers  map[Key]*Informer
	namespaces map[string]*Namespace
}

// New returns a cache with no informers and no namespaces.
func New(config Config) *Cache {
	return &Cache{
		config: config, known: make(chan struct{}), informers: map[Key]*Informer{}, namespaces: map[string]*Namespace{},
		begun: lru.New(rememberedReconciles), cleanUps: lru.New(rememberedReconciles),
	}
}

// Start begins what needs no open namespace, under ctx. Call it before Open.
func (c *Cache) Start(ctx context.Context) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.ctx = ctx
	for _, inf := range c.informers {
		inf.startLocked()
	}
}

// MarkKnown says that the namespaces of the start are all open. No informer syncs before. Call it once.
func (c *Cache) MarkKnown() {
	c.mu.Lock()
	defer c.mu.Unlock()
	close(c.known)
	for _, inf := range c.informers {
		inf.startStreamLocked()
		inf.checkSyncedLocked()
	}
}

// Stop ends all events. The function that it returns waits for the handlers that are still busy.
func (c *Cache) Stop() (waitForHandlers func(context.Context)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.stopped = true
	var listeners []*listener
	for _, inf := range c.informers {
		inf.stopLocked()
		listeners = append(listeners, inf.listeners...)
	}
	return func(ctx context.Context) {
		for _, l := range listeners {
			l.queue.Wait(ctx)
		}
	}
}

// Informers returns those of the moment. It takes no lock.
func (c *Cache) Informers() []*Informer { return ptr.Deref(c.informerList.Load(), nil) }

// Informer returns nil if the kind has none.
func (c *Cache) Informer(key Key) *Informer {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.informers[key]
}

// AddInformer returns the kind's informer. If there is none it starts one in every open namespace.
func (c *Cache) AddInformer(kind Kind) (*Informer, error) {
	inf, changed, err := c.addInformer(kind)
	notifyOwners(changed)
	return inf, err
}

func (c *Cache) addInformer(kind Kind) (inf *Informer, changed []*Namespace, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	inf = c.informers[kind.Key]
	if inf != nil {
		return inf, nil, nil
	}
	if c.stopped {
		return nil, nil, ErrStopped
	}
	inf = newInformer(c, kind)
	c.informers[kind.Key] = inf
	if c.ctx != nil {
		inf.startLocked()
	}
	for _, ns := range c.namespaces {
		inf.includeLocked(ns)
	}
	if channels.IsClosed(c.known) {
		inf.startStreamLocked()
	}
	inf.checkSyncedLocked()
	c.publishInformersLocked()
	return inf, slices.Collect(maps.Values(c.namespaces)), nil
}

// RemoveInformer stops the kind's informer, if it has one.
func (c *Cache) RemoveInformer(key Key) { notifyOwners(c.removeInformer(key)) }

func (c *Cache) removeInformer(key Key) (changed []*Namespace) {
	c.mu.Lock()
	defer c.mu.Unlock()
	inf := c.informers[key]
	if inf == nil {
		return nil
	}
	delete(c.informers, key)
	c.publishInformersLocked()
	inf.stopLocked()
	return slices.Collect(maps.Values(c.namespaces))
}

func (c *Cache) publishInformersLocked() {
	c.informerList.Store(new(slices.Collect(maps.Values(c.informers))))
}

func notifyOwners(namespaces []*Namespace) {
	for _, ns := range namespaces {
		ns.owner.OnHealthChanged()
	}
}

// RequireFresh makes the stores of each namespace that is opened from now on show every write before this call.
func (c *Cache) RequireFresh() {
	for _, inf := range c.Informers() {
		if inf.kind.Stream != nil { // A namespace's own watch always begins with a consistent list.
			inf.kind.Stream.RequireFresh()
		}
	}
}

// OpenWatches counts the Streams and the Sources that are open.
func (c *Cache) OpenWatches() (count int) {
	for _, inf := range c.Informers() {
		if inf.kind.Stream != nil && inf.kind.Stream.IsOpen() {
			count++
		}
		for _, s := range inf.allStores() {
			if s.source.IsOpen() {
				count++
			}
		}
	}
	return count
}
