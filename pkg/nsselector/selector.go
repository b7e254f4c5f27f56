package nsselector

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/tenure-operator/tenure/internal/seam"
	"github.com/tenure-operator/tenure/pkg/nsselector/internal/logqueue"
	"github.com/tenure-operator/tenure/pkg/nsselector/internal/serial"
)

var (
	// ErrNotSelected is what a read of a namespace that is not watched matches. The error of a Get
	// is also a NotFound if the namespace does not exist. Otherwise it is retried, since the namespace
	// may join, so a reconciler should return nil if the Get of its own request's object gives it.
	ErrNotSelected = errors.New("the namespace is not selected")
	// ErrIncomplete is what a List across namespaces matches if it would lack some. The error
	// also wraps the cause. Check the error of every List: its items are then not an answer. See
	// [AllowPartial] and [Options.CompleteLists].
	ErrIncomplete = errors.New("the list would be incomplete")
)

// NamespaceHandler may be implemented by an informer's event handler that wants to know when a
// namespace leaves, since leaving sends no Delete events. The calls come in order with the
// handler's events, and hold no lock of the cache.
type NamespaceHandler interface {
	// OnNamespaceDeselected comes once [Selector.Selected] has turned false. Events for objects in
	// the namespace go on while it drains. A handler added during a drain gets no such call.
	OnNamespaceDeselected(namespace string)
	// OnNamespaceReselected comes when a draining namespace is selected again. Its watch never
	// closed, so objects that the handler has seen are not sent again.
	OnNamespaceReselected(namespace string)
	// OnNamespaceDropped comes when the watch has closed, for whatever reason. It follows the last
	// event of that watch, and precedes the first of any later watch on the same name.
	OnNamespaceDropped(namespace string)
}

// Selector decides which namespaces its cache watches. Its methods are safe for concurrent use,
// never wait for the API server and may be called from an event handler.
type Selector struct {
	opts    Options
	metrics *collector

	// These serve hot paths without mu. They are written under it.
	departures   *departures
	holds        atomic.Pointer[holds]
	knowledge    atomic.Pointer[knowledge]
	informerList atomic.Pointer[[]*informer]
	stopped      atomic.Bool
	blind        atomic.Bool // Namespaces could not be listed, so names are taken on trust.

	started    chan struct{} // closed by Start, once ctx and log are set
	known      chan struct{} // closed once the Namespaces and the record have answered or failed
	fixedReady chan struct{} // closed once the kinds that pass through have synced
	ctx        context.Context
	log        logqueue.Logger
	running    sync.WaitGroup
	wasReady   atomic.Bool
	matchers   matcherPool

	// mu guards what follows, and all members. It comes before the locks of informers and watches,
	// and is never held during a request, a call of the logger, or an adopter's code.
	mu            sync.Mutex
	api           *api // set once, by NewCache
	selection     *selection
	directory     directory
	record        recordState
	members       map[string]*member
	lastObjects   map[kindKey]sets.Set[client.ObjectKey] // nil while there are members
	informers     map[kindKey]*informer
	subscribers   map[*serial.Queue[NamespaceStatus]]struct{}
	setUp         bool
	recordBytes   int // of a record that lists all members
	selectedCount int
	overLimit     bool
	checkedNames  *selection
	reportedEmpty bool // the log says that nothing is selected
}

// New returns a Selector. Nothing is watched until the cache from [Selector.NewCache] starts.
func New(opts Options) (*Selector, error) {
	chosen, err := newSelection(opts.Patterns, opts.Labels, opts.MatchAny)
	if err != nil {
		return nil, fmt.Errorf("nsselector: Options.Patterns %w", err)
	}
	if opts, err = opts.withDefaults(); err != nil {
		return nil, err
	}
	opts.Hold = slices.Clone(opts.Hold)
	registered, err := registerMetrics()
	if err != nil {
		return nil, fmt.Errorf("nsselector: %w", err)
	}
	s := &Selector{
		opts:        opts,
		metrics:     registered,
		started:     make(chan struct{}),
		known:       make(chan struct{}),
		fixedReady:  make(chan struct{}),
		selection:   &chosen,
		directory:   directory{unmatched: map[string]error{}},
		record:      newRecordState(opts),
		members:     map[string]*member{},
		departures:  newDepartures(),
		informers:   map[kindKey]*informer{},
		subscribers: map[*serial.Queue[NamespaceStatus]]struct{}{},
	}
	s.holds.Store(&holds{})
	s.knowledge.Store(&knowledge{outdated: make(chan struct{})})
	s.informerList.Store(new([]*informer))
	return s, nil
}

// SetupWithManager adds the leader-only Runnables that [Options.Record] and [Options.Guard] need,
// if any. Call it before the manager starts. It takes a manager, or a peering.Peer.
func (s *Selector) SetupWithManager(mgr interface{ Add(manager.Runnable) error }) error {
	s.mu.Lock()
	again, hasCache := s.setUp, s.api != nil
	s.setUp = hasCache
	s.publishKnowledgeLocked()
	s.mu.Unlock()
	if !hasCache {
		return errors.New("nsselector: no manager has this Selector's cache; set manager.Options.NewCache to the Selector's NewCache")
	}
	if again {
		return errors.New("nsselector: SetupWithManager was called before; call it once")
	}
	if s.opts.hasRecord() {
		if err := mgr.Add(&recordWriter{s}); err != nil {
			return fmt.Errorf("nsselector: adding the record writer: %w", err)
		}
	}
	if s.opts.Guard != "" {
		if err := mgr.Add(&guard{s}); err != nil {
			return fmt.Errorf("nsselector: adding the guard: %w", err)
		}
	}
	return nil
}

// Select replaces [Options.Patterns] and [Options.Labels], before or after the start. Namespaces
// join and drain as if their labels had changed. After an error the old selection stands.
func (s *Selector) Select(patterns []string, selector labels.Selector) error {
	chosen, err := newSelection(patterns, selector, s.opts.MatchAny)
	if err != nil {
		return fmt.Errorf("nsselector: the list of patterns %w", err)
	}
	// The labels are matched with no lock held, so those that change meanwhile need another round.
	for matched := map[string]entry{}; ; {
		unmatched := s.trySelect(&chosen, matched)
		if len(unmatched) == 0 {
			return nil
		}
		s.matchLabels(&chosen, unmatched, matchPatience)
		maps.Copy(matched, unmatched)
	}
}

// trySelect replaces the selection if matched has the present labels of every namespace. Otherwise it
// returns the namespaces that are missing.
func (s *Selector) trySelect(chosen *selection, matched map[string]entry) (unmatched map[string]entry) {
	s.mu.Lock()
	defer s.mu.Unlock()
	unmatched = maps.Clone(s.directory.entries)
	maps.DeleteFunc(unmatched, func(name string, now entry) bool {
		then, ok := matched[name]
		return ok && maps.Equal(then.labels, now.labels)
	})
	if len(unmatched) > 0 {
		return unmatched
	}
	for name, now := range s.directory.entries {
		now.match = matched[name].match
		s.directory.entries[name] = now
	}
	s.selection, s.reportedEmpty = chosen, false
	s.reviewAll()
	return nil
}

// Namespaces returns the namespaces watched now, draining and degraded ones included, sorted.
func (s *Selector) Namespaces() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Sorted(maps.Keys(s.members))
}

// Selected reports whether the namespace is watched and matches the selection. It is false while a
// deselected namespace drains. It is true for "", the namespace of cluster-scoped objects.
func (s *Selector) Selected(namespace string) bool {
	return s.departures.of(namespace) == seam.NotDeparted
}

// spawn runs fn in a goroutine that the cache's Start waits for. It needs mu.
func (s *Selector) spawn(fn func()) {
	if !s.stopped.Load() {
		s.running.Go(fn)
	}
}

func isClosed(ch <-chan struct{}) bool {
	select {
	case <-ch:
		return true
	default:
		return false
	}
}

// signal wakes one loop. Sends coalesce and never block.
type signal chan struct{}

func newSignal() signal { return make(signal, 1) }

func (s signal) send() {
	select {
	case s <- struct{}{}:
	default:
	}
}
