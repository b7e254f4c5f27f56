package catchup

import (
	"cmp"
	"context"
	"sync"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/watch"
	toolscache "k8s.io/client-go/tools/cache"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// NewInformerFunc is the type of cache.Options.NewInformer.
type NewInformerFunc = func(toolscache.ListerWatcher, runtime.Object, time.Duration, toolscache.Indexers) toolscache.SharedIndexInformer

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
	if build == nil {
		build = toolscache.NewSharedIndexInformer
	}
	inf := &informer{tracker: t, source: toolscache.ToListerWatcherWithContext(source)}
	inf.SharedIndexInformer = build(toolscache.ToListWatcherWithWatchListSemantics(
		&toolscache.ListWatch{ListWithContextFunc: inf.listForReflector, WatchFuncWithContext: inf.watchForReflector}, source,
	), example, resync, indexers)

	t.mu.Lock()
	defer t.mu.Unlock()
	t.cooperates = true
	return inf
}

// informerKey carries an *informer in the context of its requests.
type informerKey struct{}

// informer is a stock informer that its Tracker knows of for as long as it runs.
type informer struct {
	toolscache.SharedIndexInformer
	tracker *Tracker
	source  toolscache.ListerWatcherWithContext
	// scope is read from the URL of its requests: nothing else tells its namespace.
	scope   atomic.Pointer[Scope]
	watcher atomic.Pointer[watch.Interface]
	// mustList makes watches fail until the next list. lost is a version that the server no longer has.
	mustList atomic.Bool
	lost     atomic.Pointer[string]
	// unfollow maps a handler's registration to the function from Follow.
	unfollow sync.Map
}

func (i *informer) list(ctx context.Context, opts metav1.ListOptions) (runtime.Object, error) {
	return i.source.ListWithContext(context.WithValue(ctx, informerKey{}, i), opts)
}

func (i *informer) listForReflector(ctx context.Context, opts metav1.ListOptions) (runtime.Object, error) {
	i.mustList.Store(false)
	return retryOnStandby(ctx, i, func() (runtime.Object, error) { return i.list(ctx, i.withoutLostVersion(opts)) })
}

// withoutLostVersion asks for the newest state instead of one that the server would wait for in vain.
func (i *informer) withoutLostVersion(opts metav1.ListOptions) metav1.ListOptions {
	if lost := i.lost.Load(); lost != nil && *lost == opts.ResourceVersion {
		opts.ResourceVersion = ""
	}
	return opts
}

func (i *informer) watchForReflector(ctx context.Context, opts metav1.ListOptions) (watch.Interface, error) {
	return retryOnStandby(ctx, i, func() (watch.Interface, error) { return i.watch(ctx, opts) })
}

func (i *informer) watch(ctx context.Context, opts metav1.ListOptions) (watch.Interface, error) {
	if ptr.Deref(opts.SendInitialEvents, false) {
		i.mustList.Store(false)
		opts = i.withoutLostVersion(opts)
	} else if i.mustList.Load() {
		return nil, apierrors.NewResourceExpired("the API server's resource versions went back")
	}
	watcher, err := i.source.WatchWithContext(context.WithValue(ctx, informerKey{}, i), opts)
	if err == nil {
		i.watcher.Store(&watcher)
	}
	return watcher, err
}

func (i *informer) Run(stop <-chan struct{}) { i.RunWithContext(wait.ContextForChannel(stop)) }

func (i *informer) RunWithContext(ctx context.Context) {
	t := i.tracker
	t.mu.Lock()
	if t.informers == nil {
		t.informers = map[*informer]struct{}{}
	}
	t.informers[i] = struct{}{}
	t.mu.Unlock()

	i.SharedIndexInformer.RunWithContext(ctx)

	t.mu.Lock()
	delete(t.informers, i)
	t.mu.Unlock()
	for registration := range i.unfollow.Range {
		i.forget(registration)
	}
}

func (i *informer) AddEventHandler(handler toolscache.ResourceEventHandler) (toolscache.ResourceEventHandlerRegistration, error) {
	return i.add(handler, i.SharedIndexInformer.AddEventHandler)
}

func (i *informer) AddEventHandlerWithOptions(handler toolscache.ResourceEventHandler, opts toolscache.HandlerOptions) (toolscache.ResourceEventHandlerRegistration, error) {
	return i.add(handler, func(handler toolscache.ResourceEventHandler) (toolscache.ResourceEventHandlerRegistration, error) {
		return i.SharedIndexInformer.AddEventHandlerWithOptions(handler, opts)
	})
}

func (i *informer) add(
	handler toolscache.ResourceEventHandler,
	add func(toolscache.ResourceEventHandler) (toolscache.ResourceEventHandlerRegistration, error),
) (toolscache.ResourceEventHandlerRegistration, error) {
	followed, unfollow := i.tracker.Follow(handler, informerView{i}.Objects)
	registration, err := add(followed)
	if err != nil {
		unfollow()
		return nil, err
	}
	i.unfollow.Store(registration, unfollow)
	return registration, nil
}

func (i *informer) RemoveEventHandler(registration toolscache.ResourceEventHandlerRegistration) error {
	i.forget(registration)
	return i.SharedIndexInformer.RemoveEventHandler(registration)
}

func (i *informer) forget(registration any) {
	if unfollow, ok := i.unfollow.LoadAndDelete(registration); ok {
		unfollow.(func())()
	}
}

// informerView is an informer as a [View].
type informerView struct{ informer *informer }

func (v informerView) Scope() Scope  { return ptr.Deref(v.informer.scope.Load(), Scope{}) }
func (v informerView) Synced() bool  { return v.informer.HasSynced() }
func (v informerView) Stopped() bool { return v.informer.IsStopped() }

// Version asks the store. That has no answer if a transform strips resourceVersions or client-go's
// AtomicFIFO is off, which leaves the reflector, whose queue may hold an event for a moment longer.
func (v informerView) Version() string {
	version := cmp.Or(v.informer.GetStore().LastStoreSyncResourceVersion(), v.informer.LastSyncResourceVersion())
	if version == ptr.Deref(v.informer.lost.Load(), "") {
		return ""
	}
	return version
}

// relist makes the informer list again. Until it has, its version counts as unknown.
func (v informerView) relist() {
	if version := v.Version(); version != "" {
		v.informer.lost.Store(&version)
	}
	v.informer.mustList.Store(true)
	v.Rewatch()
}

func (v informerView) Objects() []client.Object { return objectsOf(v.informer.GetStore().List()) }

func (v informerView) List(ctx context.Context) (runtime.Object, error) {
	return v.informer.list(ctx, metav1.ListOptions{})
}

func (v informerView) Rewatch() {
	if watcher := v.informer.watcher.Load(); watcher != nil {
		(*watcher).Stop()
	}
}

func objectsOf[Item any](items []Item) []client.Object {
	objects := make([]client.Object, 0, len(items))
	for _, item := range items {
		if obj, ok := any(item).(client.Object); ok {
			objects = append(objects, obj)
		}
	}
	return objects
}
