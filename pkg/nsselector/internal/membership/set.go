package membership

import (
	"context"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/tenure-operator/tenure/internal/seam"
	"github.com/tenure-operator/tenure/internal/serial"
	"github.com/tenure-operator/tenure/pkg/nsselector/internal/listwatch"
	"github.com/tenure-operator/tenure/pkg/nsselector/internal/nscache"
)

// Config is what membership and the drain need of a Selector. It never changes.
type Config struct {
	// These are the fields of nsselector.Options.
	HandOver       labels.Selector
	Record         types.NamespacedName
	Guard          string
	FollowShards   bool
	DrainLogPeriod time.Duration
	// SharedWatches is whether each kind has a cluster-wide watch, if it is permitted.
	SharedWatches bool
	// AllowsDormancy is whether the adopter has listed no holds. Timers may still add theirs.
	AllowsDormancy bool

	Holds *nscache.HoldRegistry
	Group *listwatch.Group
	// CheckRecordSize says whether that many namespaces fit in the record. textBytes is the length of
	// all their names and UIDs. It is called under the lock.
	CheckRecordSize func(count, textBytes int) error
	// OnNamespacesError counts a failure to list or watch Namespaces.
	OnNamespacesError func()
}

// HasRecord reports whether the adopter has named a record. Only such a one delays the start, or fails readiness.
func (c *Config) HasRecord() bool { return c.Record != types.NamespacedName{} }

// Drainer sees to it that a leaving namespace is dropped. Its methods must not block.
type Drainer interface {
	// Start makes it look at the namespace, whether or not it is running.
	Start()
	// Wake makes it look again if it is running.
	Wake()
}

// Set is the namespaces that are watched. Its methods are safe for concurrent use.
type Set struct {
	Config
	known   chan struct{}
	changed chan struct{}

	// kinds are those that may have finalizers, and finalized those that are known to. Both are empty unless dormancy is allowed.
	kinds, finalized nscache.HoldRegistry

	// These serve hot paths and the election without mu. They are written under it.
	departures           *departures
	readiness            atomic.Pointer[readiness]
	stopped, servesAll   atomic.Bool
	cannotListNamespaces atomic.Bool // so names are taken on trust

	// matching is held while label selectors run, so that mu need not be: the election takes mu, and must
	// wait for no adopter's code. Changing the selection or the directory's entries takes both, in this order.
	matching sync.Mutex

	// mu guards what follows, and all Namespaces.
	mu         sync.Mutex
	ctx        context.Context          // set once, by Start
	cache      *nscache.Cache           // likewise
	newDrainer func(*Namespace) Drainer // likewise
	selection  *Selection
	share      func(name string) bool // nil unless shards are followed
	directory  directory
	record     recordView
	members    map[string]*Namespace
	// unfinished are not members, but another process may have left finalizers in them.
	unfinished Entries
	// dropped were let go for having no finalizer on the kinds of that time.
	dropped     Entries
	totals      totals
	subscribers map[*serial.Queue[Status]]struct{}
}

// New returns a Set that admits nothing until Start is called.
func New(chosen *Selection, config Config) *Set {
	s := &Set{
		Config:      config,
		known:       make(chan struct{}),
		changed:     make(chan struct{}, 1),
		departures:  newDepartures(),
		unfinished:  Entries{},
		dropped:     Entries{},
		record:      recordView{answered: !config.HasRecord(), released: sets.New[string](), owed: Entries{}},
		members:     map[string]*Namespace{},
		subscribers: map[*serial.Queue[Status]]struct{}{},
	}
	if config.FollowShards {
		s.share = func(string) bool { return false }
	}
	s.setSelectionLocked(chosen)
	s.readiness.Store(&readiness{outdated: make(chan struct{})})
	return s
}

// Start begins to follow the Namespaces. All watches run under ctx. Call it once.
// newDrainer is called under the lock, for each namespace that is admitted.
func (s *Set) Start(ctx context.Context, cache *nscache.Cache, api *listwatch.Client, newDrainer func(*Namespace) Drainer) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.ctx, s.cache, s.newDrainer = ctx, cache, newDrainer
	cache.SetServesAll(s.ServesAll())
	watcher := s.Group.New(listwatch.Config{
		Client: api, Example: EmptyNamespace(), Sink: directorySink{s}, Urgent: true, AfterRefusal: listwatch.PauseWhile(s.isDirectoryOptional),
	})
	s.directory.watcher = watcher
	s.Group.Go(func() { watcher.Run(ctx) })
}

// Stop freezes the membership and the states, since a cache that stops deselects nothing.
func (s *Set) Stop() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.stopped.Store(true)
}

// Stopped reports whether Stop has been called.
func (s *Set) Stopped() bool { return s.stopped.Load() }

// Context is that of Start.
func (s *Set) Context() context.Context {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.ctx
}

// HasServed reports whether the namespace is watched, or has been recently. It takes no lock.
func (s *Set) HasServed(name string) bool { return s.departures.knows(name) }

// Known is closed once the Namespaces and the record have answered or failed.
func (s *Set) Known() <-chan struct{} { return s.known }

// CannotListNamespaces reports whether names are taken on trust.
func (s *Set) CannotListNamespaces() bool { return s.cannotListNamespaces.Load() }

// Departure says why the namespace is not selected. It takes no lock.
func (s *Set) Departure(name string) seam.Departure {
	why := s.departures.of(name)
	if why == seam.CacheStopped && s.ServesAll() {
		return seam.NotDeparted
	}
	return why
}

// Get returns nil if the namespace is not watched.
func (s *Set) Get(name string) *Namespace {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.members[name]
}

// Names returns those of the watched namespaces, sorted.
func (s *Set) Names() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.DeleteFunc(slices.Sorted(maps.Keys(s.members)), func(name string) bool { return s.members[name].state == StateDropped })
}

// Select replaces the selection.
func (s *Set) Select(chosen *Selection) {
	s.matching.Lock()
	defer s.matching.Unlock()
	entries := maps.Clone(s.directory.entries)
	for name, e := range entries {
		entries[name] = s.match(chosen, name, e)
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	s.directory.entries = entries
	s.setSelectionLocked(chosen)
	s.reviewAllLocked()
}

// onHoldAdded must follow each new hold. Every drain starts again, since more may hold it now.
func (s *Set) onHoldAdded() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, m := range s.members {
		m.cached.RevealHeld()
		m.restartDrainLocked()
	}
	clear(s.record.released)
	// A standby starts its informers only when it is elected, and there may be no record to tell it of these.
	maps.Copy(s.unfinished, s.dropped)
	clear(s.dropped)
	s.reviewAllLocked()
}
