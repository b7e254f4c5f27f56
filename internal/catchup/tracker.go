package catchup

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"sync"
	"sync/atomic"

	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/features"
	"k8s.io/client-go/rest"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/tenure-operator/tenure/internal/channels"
)

// Tracker knows the informers of one manager's cache. Its methods are safe for concurrent use.
type Tracker struct {
	// intercept is set before the cache starts, or stays nil.
	intercept FollowFunc
	// termOver closes when the replica stops working. It is nil before the first term.
	termOver atomic.Pointer[<-chan struct{}]
	// rewound is set from VersionsWentBack until the next barrier.
	rewound atomic.Bool

	// turn has an item while a barrier runs, and guards lastPassed. Barriers are numbered from 1.
	turn          chan struct{}
	barriersBegun atomic.Uint64
	lastPassed    uint64
	progress      atomic.Pointer[Progress]

	// hooked is true once the cache is known to make its informers through the Tracker.
	hooked, probing atomic.Bool

	// cache is set by CheckCache.
	cache cache.Cache

	mu        sync.Mutex
	informers []*informer
	adopted   []func() []View
}

// Install changes opts so that the returned Tracker knows the cache of a manager that is made from them.
func Install(opts *manager.Options) *Tracker {
	t := &Tracker{turn: make(chan struct{}, 1)}
	newCache := opts.NewCache
	if newCache == nil {
		newCache = cache.New
		t.hooked.Store(true)
	}
	opts.NewCache = func(cfg *rest.Config, opts cache.Options) (cache.Cache, error) {
		hook := &informerHook{tracker: t, adopters: opts.NewInformer}
		opts.NewInformer = hook.newInformer
		// A cache may use either of these.
		cfg, opts.HTTPClient = configForMetadata(cfg), clientForMetadata(opts.HTTPClient)
		return newCache(cfg, opts)
	}
	return t
}

// From returns the Tracker that made these options, or nil, and the NewInformer that the adopter
// had set in them, if any. The cache asks, since Install could not tell its type once an adopter has wrapped it.
func From(opts cache.Options) (*Tracker, NewInformerFunc) {
	// Functions cannot be compared, but all values of one method share their code.
	if reflect.ValueOf(opts.NewInformer).Pointer() != reflect.ValueOf((&informerHook{}).newInformer).Pointer() {
		return nil, opts.NewInformer
	}
	var probe hookProbe
	opts.NewInformer(&probe, nil, 0, nil)
	return probe.hook.tracker, probe.hook.adopters
}

// hookProbe makes an informerHook name itself instead of making an informer.
type hookProbe struct {
	toolscache.ListerWatcher
	hook *informerHook
}

// Adopt adds the views of a cache that runs its own watches. views is called at the start of each
// barrier. A view that opens later must begin with a consistent list.
func (t *Tracker) Adopt(views func() []View) {
	t.hooked.Store(true)
	t.mu.Lock()
	defer t.mu.Unlock()
	t.adopted = append(t.adopted, views)
}

// FollowFunc returns the handler to register in place of handler. objects returns those that a new handler
// would be told of. unfollow must be called when the handler is removed or its informer stops.
type FollowFunc func(handler toolscache.ResourceEventHandler, objects func() []client.Object) (followed toolscache.ResourceEventHandler, unfollow func())

// Intercept has every event handler of the cache pass through follow. Call it before any is added.
func (t *Tracker) Intercept(follow FollowFunc) { t.intercept = follow }

// Follow is the [FollowFunc] that a cache calls for each event handler.
func (t *Tracker) Follow(handler toolscache.ResourceEventHandler, objects func() []client.Object) (followed toolscache.ResourceEventHandler, unfollow func()) {
	if t.intercept == nil {
		return handler, func() {}
	}
	return t.intercept(handler, objects)
}

// CheckCache says why the Tracker cannot see into the manager's cache, if it cannot. Call it before
// anything else uses that cache. To find out, it may make an informer and remove it again.
func (t *Tracker) CheckCache(ctx context.Context, c cache.Cache) error {
	t.cache = c
	if !features.FeatureGates().Enabled(features.AtomicFIFO) {
		return errors.New("client-go's feature AtomicFIFO is off, so a store does not tell its version; unset KUBE_FEATURE_AtomicFIFO")
	}
	if t.hooked.Load() {
		return nil
	}
	t.probing.Store(true)
	defer t.probing.Store(false)
	probe := &metav1.PartialObjectMetadata{}
	probe.SetGroupVersionKind(coordinationv1.SchemeGroupVersion.WithKind("Lease"))
	// With DefaultNamespaces, GetInformer would leave a goroutine waiting for it to sync.
	err := c.IndexField(ctx, probe, "probe", func(client.Object) []string { return nil })
	if err == nil {
		err = c.RemoveInformer(ctx, probe)
	}
	switch {
	case err != nil:
		return fmt.Errorf("asking the cache from NewCache for an informer: %w", err)
	case !t.hooked.Load():
		return errors.New("the manager's NewCache drops cache.Options.NewInformer; pass that on to the cache that it makes")
	default:
		return nil
	}
}

// CheckKind is CheckCache for one kind, whose informer has synced.
func (t *Tracker) CheckKind(obj client.Object) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	found := len(t.adopted) > 0
	for _, inf := range t.informers {
		if !inf.holds(obj) {
			continue
		}
		if inf.bypassesStream() {
			return fmt.Errorf("cache.Options.NewInformer drops the ListerWatcher of %s; use or wrap the one that it is given", kindOf(obj))
		}
		found = true
	}
	if !found {
		return fmt.Errorf("the manager's NewCache drops cache.Options.NewInformer for %s; pass that on to every cache that it makes", kindOf(obj))
	}
	return nil
}

// Require keeps the running informers of a kind from being isolated, so that a barrier stalls instead.
func (t *Tracker) Require(obj client.Object) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, inf := range t.informers {
		if inf.holds(obj) {
			inf.required.Store(true)
		}
	}
}

// BeginTerm says that the replica works until over closes.
func (t *Tracker) BeginTerm(over <-chan struct{}) { t.termOver.Store(&over) }

// remove takes the informers of a kind out of the cache. The next read makes new ones.
func (t *Tracker) remove(example runtime.Object) {
	if obj, ok := example.(client.Object); ok && t.cache != nil {
		_ = t.cache.RemoveInformer(context.Background(), obj) // an informer that stays is isolated
	}
}

func (t *Tracker) hasWorked() bool { return t.termOver.Load() != nil }

func (t *Tracker) inTerm() bool {
	over := t.termOver.Load()
	return over != nil && !channels.IsClosed(*over)
}

// VersionsWentBack says that the server was restored to an earlier state. It may have given the same
// versions out again since, so the next barrier has every view list again.
func (t *Tracker) VersionsWentBack() { t.rewound.Store(true) }

func (t *Tracker) views() (views []View) {
	t.mu.Lock()
	informers, adopted := slices.Clone(t.informers), t.adopted
	t.mu.Unlock()
	for _, inf := range informers {
		// CheckKind keeps such an informer from being warmer than a stock manager's.
		if !inf.bypassesStream() {
			views = append(views, &informerView{informer: inf})
		}
	}
	for _, own := range adopted {
		views = append(views, own()...)
	}
	return views
}
