package nsselector

import (
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/controller-runtime/pkg/client/apiutil"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/tenure-operator/tenure/internal/seam"
	"github.com/tenure-operator/tenure/pkg/nsselector/internal/listwatch"
	"github.com/tenure-operator/tenure/pkg/nsselector/internal/membership"
	"github.com/tenure-operator/tenure/pkg/nsselector/internal/nscache"
	"github.com/tenure-operator/tenure/pkg/nsselector/internal/redeliver"
)

var (
	// ErrNotSelected is what a read of a namespace that is not served matches. The error of a Get
	// is also a NotFound if the namespace does not exist. It is a reconcile.TerminalError for the Get of a
	// request's own object in a namespace that has left. Otherwise it is retried, since the namespace may join.
	ErrNotSelected = nscache.ErrNotSelected
	// ErrIncomplete is what a List across namespaces matches if it would lack some. The error
	// also wraps the cause. Check the error of every List: its items are then not an answer. See
	// [AllowPartial] and [Options.CompleteLists].
	ErrIncomplete = nscache.ErrIncomplete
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
	// OnNamespaceDropped comes when the watch has closed, for whatever reason, or the namespace has turned
	// dormant. The handler should forget its objects: any that it hears of later begins with an Add.
	OnNamespaceDropped(namespace string)
}

// Selector decides which namespaces its cache watches. Its methods are safe for concurrent use,
// never wait for the API server and may be called from an event handler.
type Selector struct {
	opts       Options
	metrics    *collector
	group      *listwatch.Group
	holds      nscache.HoldRegistry
	set        *membership.Set
	redelivery *redeliver.Tracker

	cache atomic.Pointer[selectorCache] // the first, set once by NewCache
	setUp atomic.Bool
	// manager is set by SetupWithManager, unless that is given a peer.
	manager atomic.Pointer[manager.Manager]
	// mu orders the making, starting and stopping of caches. It comes before all other locks.
	mu sync.Mutex
}

// New returns a Selector. Nothing is watched until the cache from [Selector.NewCache] starts.
func New(opts Options) (*Selector, error) {
	chosen, err := membership.NewSelection(opts.Patterns, opts.Labels, opts.MatchAny)
	if err != nil {
		return nil, fmt.Errorf("nsselector: Options.Patterns %w", err)
	}
	opts, err = opts.withDefaults()
	if err != nil {
		return nil, err
	}
	opts.Hold = slices.Clone(opts.Hold)
	registered, err := registerMetrics()
	if err != nil {
		return nil, fmt.Errorf("nsselector: %w", err)
	}
	s := &Selector{opts: opts, metrics: registered, group: listwatch.NewGroup(opts.SyncTimeout)}
	s.set = s.newSet(chosen)
	s.redelivery = &redeliver.Tracker{Go: s.group.Go, OnPanic: func(err error) {
		s.metrics.counter(operationCallback)()
		s.group.Log.Error(err, "Event handler failed")
	}}
	return s, nil
}

// SetupWithManager leaves the record, [Options.Guard] and [Options.DrainStranded] to the manager's leader, as
// peering does by itself. Otherwise every replica sees to them. Call it before the manager starts. It takes a
// manager, or a peering.Peer.
func (s *Selector) SetupWithManager(mgr interface{ Add(manager.Runnable) error }) error {
	c := s.cache.Load()
	if c == nil {
		return errors.New("nsselector: no manager has this Selector's cache; set manager.Options.NewCache to the Selector's NewCache")
	}
	if s.setUp.Swap(true) {
		return errors.New("nsselector: SetupWithManager was called before; call it once")
	}
	if whole, ok := mgr.(manager.Manager); ok {
		s.manager.Store(&whole)
		if isOfReadYourWrites(whole.GetClient()) {
			return errReadYourWrites
		}
	}
	for _, runnable := range c.drains.TakeRunnables() {
		if err := mgr.Add(runnable); err != nil {
			return fmt.Errorf("nsselector: adding the %v: %w", runnable, err)
		}
	}
	return nil
}

// Select replaces [Options.Patterns] and [Options.Labels], before or after the start. Namespaces
// join and drain as if their labels had changed. After an error the old selection stands.
func (s *Selector) Select(patterns []string, selector labels.Selector) error {
	chosen, err := membership.NewSelection(patterns, selector, s.opts.MatchAny)
	if err != nil {
		return fmt.Errorf("nsselector: the list of patterns %w", err)
	}
	s.set.Select(chosen)
	return nil
}

// Namespaces returns the namespaces watched now, draining, dormant and degraded ones included, sorted.
func (s *Selector) Namespaces() []string { return s.set.Names() }

// Selected reports whether the namespace is watched and matches the selection. It is false while a
// deselected namespace drains or is dormant. It is true for "", the namespace of cluster-scoped objects. With
// [Options.FollowShards] it is also true for a namespace that matches and that another replica watches.
func (s *Selector) Selected(namespace string) bool {
	return s.set.Departure(namespace) == seam.NotDeparted
}

func (s *Selector) addHold(a *api, hold Hold) error {
	if err := hold.validate(); err != nil {
		return err
	}
	gvk, err := apiutil.GVKForObject(hold.Object, a.opts.Scheme)
	if err != nil {
		return fmt.Errorf("its Object has no known kind; add it to the manager's scheme, or set its apiVersion and kind: %w", err)
	}
	// The objects of a kind with namespaces of its own stay watched whatever is selected.
	if !a.hasOwnNamespaces(gvk) {
		s.set.AddHold(gvk, hold.Finalizer)
	}
	return nil
}
