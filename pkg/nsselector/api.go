package nsselector

import (
	"errors"
	"fmt"
	"net/http"
	"time"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	clientgoscheme "k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	toolscache "k8s.io/client-go/tools/cache"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/apiutil"

	"github.com/tenure-operator/tenure/internal/catchup"
	"github.com/tenure-operator/tenure/internal/usercode"
	"github.com/tenure-operator/tenure/pkg/nsselector/internal/listwatch"
)

// defaultSyncPeriod is the stock cache's.
const defaultSyncPeriod = 10 * time.Hour

// api is the way to the API server, and the cache.Options that say what to ask it. Its fields
// never change.
type api struct {
	config   *rest.Config
	opts     cache.Options
	byObject map[schema.GroupVersionKind]cache.ByObject
	always   map[schema.GroupVersionKind][]string // the namespaces beside SelectedNamespaces
	objects  *listwatch.Client                    // the adopter's kinds
	builtin  *listwatch.Client                    // Namespaces, the record and RoleBindings, whatever the adopter's scheme has
	tracker  *catchup.Tracker                     // nil unless the manager is peering's
	// newInformer is the adopter's, or nil.
	newInformer catchup.NewInformerFunc
}

// kindConfig is ByObject with the defaults filled in.
type kindConfig struct {
	scope      listwatch.Scope
	transform  toolscache.TransformFunc
	unsafeRead bool
	resync     time.Duration
}

func newAPI(cfg *rest.Config, opts cache.Options, mode WatchMode) (*api, error) {
	// Peering's own NewInformer stays in opts, for the stock cache of the kinds that pass through.
	tracker, adopters := catchup.From(opts)
	switch {
	case cfg == nil:
		return nil, errors.New("the rest.Config is nil; pass the manager's")
	case len(opts.DefaultNamespaces) > 0:
		return nil, errors.New("cache.Options.DefaultNamespaces is set; remove it and put the names in Options.Patterns")
	case adopters != nil && mode == WatchPerNamespace:
		return nil, errors.New("cache.Options.NewInformer is set, but this cache runs no SharedIndexInformer per namespace; " +
			"set Options.Watch to WatchAuto or WatchShared, which make one for each kind, or remove it")
	}

	// The listwatch.Group bounds the load. A limit meant for one informer would make hundreds take minutes.
	cfg = rest.CopyConfig(cfg)
	cfg.QPS, cfg.RateLimiter = -1, nil
	if cfg.UserAgent == "" {
		cfg.UserAgent = rest.DefaultKubernetesUserAgent()
	}
	var err error
	if opts.HTTPClient == nil {
		opts.HTTPClient, err = rest.HTTPClientFor(cfg)
		if err != nil {
			return nil, fmt.Errorf("making an HTTP client: %w", err)
		}
	}
	if opts.Scheme == nil {
		opts.Scheme = clientgoscheme.Scheme
	}
	if opts.Mapper == nil {
		opts.Mapper, err = apiutil.NewDynamicRESTMapper(cfg, opts.HTTPClient)
		if err != nil {
			return nil, fmt.Errorf("making a RESTMapper: %w", err)
		}
	}

	a := &api{config: cfg, opts: opts, tracker: tracker, newInformer: adopters}
	if err := a.readByObject(); err != nil {
		return nil, err
	}
	a.objects, err = listwatch.NewClient(cfg, client.Options{HTTPClient: opts.HTTPClient, Scheme: opts.Scheme, Mapper: opts.Mapper})
	if err != nil {
		return nil, err
	}
	a.builtin, err = newBuiltinClient(cfg, opts.HTTPClient)
	return a, err
}

func newBuiltinClient(cfg *rest.Config, httpClient *http.Client) (*listwatch.Client, error) {
	scheme := runtime.NewScheme()
	if err := errors.Join(corev1.AddToScheme(scheme), rbacv1.AddToScheme(scheme)); err != nil {
		return nil, err
	}
	mapper := meta.NewDefaultRESTMapper(nil)
	mapper.Add(corev1.SchemeGroupVersion.WithKind("Namespace"), meta.RESTScopeRoot)
	mapper.Add(corev1.SchemeGroupVersion.WithKind("ConfigMap"), meta.RESTScopeNamespace)
	mapper.Add(rbacv1.SchemeGroupVersion.WithKind("RoleBinding"), meta.RESTScopeNamespace)
	return listwatch.NewClient(cfg, client.Options{HTTPClient: httpClient, Scheme: scheme, Mapper: mapper})
}

// follows reports whether the kind follows the selection. A cluster-scoped kind does not, nor one
// with its own ByObject.Namespaces. It may ask the API server.
func (a *api) follows(gvk schema.GroupVersionKind) (bool, error) {
	if a.hasOwnNamespaces(gvk) {
		return false, nil
	}
	return apiutil.IsGVKNamespaced(gvk, a.opts.Mapper)
}

// scopeOf is follows, with the kind's selectors.
func (a *api) scopeOf(gvk schema.GroupVersionKind) (scope listwatch.Scope, follows bool, err error) {
	follows, err = a.follows(gvk)
	return a.configFor(gvk).scope, follows, err
}

func (a *api) hasOwnNamespaces(gvk schema.GroupVersionKind) bool {
	return a.byObject[gvk].Namespaces != nil
}

func (a *api) configFor(gvk schema.GroupVersionKind) kindConfig {
	own, all := a.byObject[gvk], a.opts
	config := kindConfig{
		scope:      listwatch.Scope{NoBookmarks: !ptr.Deref(own.EnableWatchBookmarks, ptr.Deref(all.DefaultEnableWatchBookmarks, true))},
		transform:  own.Transform,
		unsafeRead: ptr.Deref(own.UnsafeDisableDeepCopy, ptr.Deref(all.DefaultUnsafeDisableDeepCopy, false)),
		resync:     ptr.Deref(own.SyncPeriod, ptr.Deref(all.SyncPeriod, defaultSyncPeriod)),
	}
	config.scope.Labels = firstText(own.Label, all.DefaultLabelSelector)
	config.scope.Fields = firstText(own.Field, all.DefaultFieldSelector)
	if config.transform == nil {
		config.transform = all.DefaultTransform
	}
	return config
}

// checked returns nil for no transform. Its result turns a panic, or a value that is no object, into an error.
func checked(transform toolscache.TransformFunc) func(client.Object) (client.Object, error) {
	if transform == nil {
		return nil
	}
	return func(obj client.Object) (client.Object, error) {
		name := obj.GetName()
		result, err := usercode.Get(func() (any, error) { return transform(obj) })
		if err != nil {
			return nil, fmt.Errorf("transforming %q: %w", name, err)
		}
		transformed, ok := result.(client.Object)
		if !ok {
			return nil, fmt.Errorf("transforming %q gave a %T, which is not an object", name, result)
		}
		return transformed, nil
	}
}

func firstText(selectors ...fmt.Stringer) string {
	for _, selector := range selectors {
		if selector != nil {
			return selector.String()
		}
	}
	return ""
}
