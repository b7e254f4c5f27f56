package catchup

import (
	"maps"
	"net/http"
	"reflect"
	"slices"
	"sync"
	"sync/atomic"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/tenure-operator/tenure/internal/replay"
)

// Tracker follows the cache and the requests of one manager. The zero value is ready, and its
// methods are safe for concurrent use.
type Tracker struct {
	replay.Feeds
	// replies are those to requests that have no Replies of their own.
	replies Replies
	cached  sync.Map // of schema.GroupResource
	standby standby
	lists   sharedLists
	foreign foreignCache
	// rewound is set from VersionsWentBack until the next Wait.
	rewound atomic.Bool

	mu sync.Mutex
	// cooperates is true once the cache has called newInformer or Adopt.
	cooperates bool
	informers  map[*informer]struct{}
	adopted    []func() []View
}

// Install changes opts, and returns a copy of cfg, so that a manager made from them is tracked.
func (t *Tracker) Install(cfg *rest.Config, opts *manager.Options) *rest.Config {
	newCache := opts.NewCache
	if newCache == nil {
		newCache = cache.New
	}
	opts.NewCache = func(cfg *rest.Config, opts cache.Options) (cache.Cache, error) {
		hook := &informerHook{tracker: t, adopters: opts.NewInformer}
		opts.NewInformer = hook.newInformer
		// A cache may use either of these.
		cfg, opts.HTTPClient = wrapConfig(cfg, t.observeCache), wrapClient(opts.HTTPClient, t.observeCache)
		made, err := newCache(cfg, opts)
		t.foreign.set(made, opts)
		return made, err
	}
	opts.Client.HTTPClient = wrapClient(opts.Client.HTTPClient, t.observeReply)
	return wrapConfig(cfg, t.observeReply)
}

// From returns the Tracker that made these options, or nil, and the NewInformer that the adopter
// had set in them, if any.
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

// Adopt adds the views of a cache that runs its own watches. views returns those of the moment, and
// is called at the start and the end of each term. A view that opens later must begin with a
// consistent list.
func (t *Tracker) Adopt(views func() []View) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.cooperates, t.adopted = true, append(t.adopted, views)
}

// Expect must be called before an adopted view of the resource makes its first request.
func (t *Tracker) Expect(resource schema.GroupResource) { t.cached.Store(resource, nil) }

// VersionsWentBack says that the server was restored to an earlier state. A watch from a version
// that was lost stays silent, so the next [Tracker.Wait] first makes the views start over.
func (t *Tracker) VersionsWentBack() { t.rewound.Store(true) }

func (t *Tracker) restartViews() {
	for _, v := range t.views() {
		switch v := v.(type) {
		case informerView:
			v.relist()
		case Isolatable:
			v.Isolate()
		}
	}
}

// SeesCache reports whether the cache's watches have come to the Tracker's notice in any way.
func (t *Tracker) SeesCache() bool {
	return t.cacheCooperates() || len(t.foreign.views()) > 0
}

func (t *Tracker) cacheCooperates() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.cooperates
}

func (t *Tracker) views() []View {
	t.mu.Lock()
	cooperates, informers, adopted := t.cooperates, slices.Collect(maps.Keys(t.informers)), t.adopted
	t.mu.Unlock()
	if !cooperates {
		return t.foreign.views()
	}
	var views []View
	for _, inf := range informers {
		views = append(views, informerView{inf})
	}
	for _, own := range adopted {
		views = append(views, own()...)
	}
	return views
}

// observeCache learns from the cache's own requests what its views watch.
func (t *Tracker) observeCache(r *http.Request, next http.RoundTripper) (*http.Response, error) {
	target, ok := parseTarget(r.URL)
	if !ok || r.Method != http.MethodGet {
		return next.RoundTrip(r)
	}
	if inf, ok := r.Context().Value(informerKey{}).(*informer); ok {
		t.Expect(target.Resource)
		inf.scope.Store(&target.Scope)
	} else if target.watch && !t.cacheCooperates() {
		t.foreign.sawWatch(r, target, next)
	}
	return next.RoundTrip(fromCache(r))
}
