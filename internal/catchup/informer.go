package catchup

import (
	"cmp"
	"context"
	"reflect"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/wait"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tenure-operator/tenure/internal/kinds"
)

// NewInformerFunc is the type of cache.Options.NewInformer.
type NewInformerFunc = func(toolscache.ListerWatcher, runtime.Object, time.Duration, toolscache.Indexers) toolscache.SharedIndexInformer

type registration = toolscache.ResourceEventHandlerRegistration

// informerHook makes a cache's informers, by way of the adopter's own function if there is one.
type informerHook struct {
	tracker  *Tracker
	adopters NewInformerFunc
}

func (h *informerHook) newInformer(source toolscache.ListerWatcher, example runtime.Object, resync time.Duration, indexers toolscache.Indexers) toolscache.SharedIndexInformer {
	if probe, ok := source.(*hookProbe); ok {
		probe.hook = h
		return nil
	}
	t, build := h.tracker, h.adopters
	t.hooked.Store(true)
	if build == nil || t.probing.Load() {
		build = toolscache.NewSharedIndexInformer
	}
	// A cache passes the object of its first read, which the reader goes on using.
	s := &stream{source: toolscache.ToListerWatcherWithContext(source), example: kinds.Empty(example), inTerm: t.inTerm, stopped: make(chan struct{})}
	s.onError = toolscache.DefaultWatchErrorHandler
	lister := toolscache.ToListWatcherWithWatchListSemantics(&toolscache.ListWatch{
		ListWithContextFunc:  s.list,
		WatchFuncWithContext: s.watch,
	}, source)
	built := build(lister, example, resync, indexers)
	s.store = built.GetStore()
	return &informer{SharedIndexInformer: built, tracker: t, stream: s, unfollow: map[registration]func(){}}
}

// informer is a stock informer that its Tracker knows of for as long as it runs.
type informer struct {
	toolscache.SharedIndexInformer
	tracker *Tracker
	stream  *stream
	// isolatedUntil is the relist that must be stored before the informer counts as synced again, or 0.
	isolatedUntil atomic.Uint64
	// required is set by Tracker.Require.
	required atomic.Bool

	mu sync.Mutex
	// unfollow has the function from Follow for each handler.
	unfollow map[registration]func()
}

// HasSynced is what makes a cache's reads wait.
func (i *informer) HasSynced() bool {
	if relist := i.isolatedUntil.Load(); relist != 0 {
		if !i.stream.hasStored(relist) {
			return false
		}
		i.isolatedUntil.CompareAndSwap(relist, 0)
	}
	return i.SharedIndexInformer.HasSynced()
}

func (i *informer) HasSyncedChecker() toolscache.DoneChecker {
	return i.checkerFor(i.SharedIndexInformer.HasSyncedChecker(), i.HasSynced)
}

// SetWatchErrorHandlerWithContext is how a cache passes its DefaultWatchErrorHandler on.
func (i *informer) SetWatchErrorHandlerWithContext(handler toolscache.WatchErrorHandlerWithContext) error {
	err := i.SharedIndexInformer.SetWatchErrorHandlerWithContext(handler)
	if err == nil && handler != nil {
		i.stream.onError = handler
	}
	return err
}

func (i *informer) holds(obj client.Object) bool {
	example := i.stream.example
	kind := example.GetObjectKind().GroupVersionKind()
	return reflect.TypeOf(example) == reflect.TypeOf(obj) && kindOf(example) == kindOf(obj) &&
		(kind.Empty() || obj.GetObjectKind().GroupVersionKind().Empty() || kind == obj.GetObjectKind().GroupVersionKind())
}

// kindOf needs no scheme: a typed object that lacks its kind is named after it.
func kindOf(obj runtime.Object) string {
	return cmp.Or(obj.GetObjectKind().GroupVersionKind().Kind, reflect.TypeOf(obj).Elem().Name())
}

// bypassesStream reports whether the adopter's NewInformer has filled the store in some other way.
func (i *informer) bypassesStream() bool {
	return i.SharedIndexInformer.HasSynced() && !i.stream.hasListed.Load()
}

func (i *informer) Run(stop <-chan struct{}) { i.RunWithContext(wait.ContextForChannel(stop)) }

func (i *informer) RunWithContext(ctx context.Context) {
	t := i.tracker
	t.mu.Lock()
	t.informers = append(t.informers, i)
	t.mu.Unlock()

	i.SharedIndexInformer.RunWithContext(ctx)

	t.mu.Lock()
	t.informers = slices.DeleteFunc(t.informers, func(other *informer) bool { return other == i })
	t.mu.Unlock()
	i.mu.Lock()
	defer i.mu.Unlock()
	close(i.stream.stopped)
	for _, unfollow := range i.unfollow {
		unfollow()
	}
}

func (i *informer) AddEventHandler(handler toolscache.ResourceEventHandler) (registration, error) {
	return i.AddEventHandlerWithOptions(handler, toolscache.HandlerOptions{})
}

func (i *informer) AddEventHandlerWithResyncPeriod(handler toolscache.ResourceEventHandler, period time.Duration) (registration, error) {
	return i.AddEventHandlerWithOptions(handler, toolscache.HandlerOptions{ResyncPeriod: &period})
}

func (i *informer) AddEventHandlerWithOptions(handler toolscache.ResourceEventHandler, opts toolscache.HandlerOptions) (registration, error) {
	i.mu.Lock()
	defer i.mu.Unlock()
	followed, unfollow := i.tracker.Follow(handler, i.Objects)
	added, err := i.SharedIndexInformer.AddEventHandlerWithOptions(followed, opts)
	if err != nil {
		unfollow()
		return nil, err
	}
	i.unfollow[added] = unfollow
	if i.isolatedUntil.Load() != 0 {
		return &isolatedRegistration{registration: added, informer: i}, nil
	}
	return added, nil
}

func (i *informer) RemoveEventHandler(added registration) error {
	if isolated, ok := added.(*isolatedRegistration); ok {
		added = isolated.registration
	}
	i.mu.Lock()
	if unfollow := i.unfollow[added]; unfollow != nil {
		unfollow()
		delete(i.unfollow, added)
	}
	i.mu.Unlock()
	return i.SharedIndexInformer.RemoveEventHandler(added)
}

func (i *informer) Objects() []client.Object {
	items := i.stream.store.List()
	objects := make([]client.Object, 0, len(items))
	for _, item := range items {
		if obj, ok := item.(client.Object); ok {
			objects = append(objects, obj)
		}
	}
	return objects
}
