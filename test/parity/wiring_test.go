package parity

import (
	"net/http"
	"strings"
	"time"

	. "github.com/onsi/gomega"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	ctrlcluster "sigs.k8s.io/controller-runtime/pkg/cluster"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/tenure-operator/tenure/internal/testing/testapi"
	"github.com/tenure-operator/tenure/internal/testing/testkit"
)

// wiring is a way to put an operator together that is right on a stock manager. The zero value is the scaffold's.
type wiring struct {
	configure func(*rest.Config, *manager.Options)
	// wrap returns what the operator is added to.
	wrap func(*scene, *replica) manager.Manager
	// afterStart is how long main works on.
	afterStart time.Duration
	// byNew uses peering.New, and consumes adds a source that takes messages from a broker.
	byNew, consumes bool
	// startsCold is true if a standby must have no informer.
	startsCold bool
	// filters is true if the cache drops objects that the server lists.
	filters bool
	// needsStockCache leaves nsselector's out.
	needsStockCache bool
}

var wirings = map[string]wiring{
	"a client of its own": {wrap: func(_ *scene, r *replica) manager.Manager {
		mgr := r.Manager
		own := must(client.New(r.proxy.Config(), client.Options{Scheme: mgr.GetScheme(), Cache: &client.CacheOptions{Reader: mgr.GetCache()}}))
		return rewired{Manager: mgr, client: own, cache: mgr.GetCache()}
	}},
	"a second cluster": {startsCold: true, needsStockCache: true, wrap: func(s *scene, r *replica) manager.Manager {
		mgr := r.Manager
		second := must(ctrlcluster.New(r.proxy.Config(), func(o *ctrlcluster.Options) {
			o.Scheme, o.Cache.DefaultNamespaces = testapi.Scheme(), map[string]cache.Config{s.namespace: {}}
		}))
		Expect(mgr.Add(second)).To(Succeed())
		return rewired{Manager: mgr, client: second.GetClient(), cache: second.GetCache()}
	}},
	"a source that consumes messages": {consumes: true, needsStockCache: true},
	"a transform": {configure: func(_ *rest.Config, o *manager.Options) {
		o.Cache.DefaultTransform = cache.TransformStripManagedFields()
	}},
	"a NewInformer that filters": {filters: true, needsStockCache: true, configure: func(_ *rest.Config, o *manager.Options) {
		o.Cache.NewInformer = testkit.FilteringInformer(func(obj client.Object) bool { return served.AsSelector().Matches(labels.Set(obj.GetLabels())) })
	}},
	"a URL with a path": {configure: func(cfg *rest.Config, _ *manager.Options) {
		cfg.Host += memberPath
		cfg.Wrap(func(next http.RoundTripper) http.RoundTripper { return memberProxy{next} })
	}},
	"work after Start": {
		needsStockCache: true,
		configure:       func(_ *rest.Config, o *manager.Options) { o.LeaderElectionReleaseOnCancel = false },
		afterStart:      lag,
	},
	"peering.New": {byNew: true, startsCold: true},
}

type rewired struct {
	manager.Manager
	client client.Client
	cache  cache.Cache
}

func (m rewired) GetClient() client.Client { return m.client }
func (m rewired) GetCache() cache.Cache    { return m.cache }

// memberPath is where Karmada serves the API of a member cluster.
const memberPath = "/apis/cluster.karmada.io/v1alpha1/clusters/member/proxy"

type memberProxy struct{ next http.RoundTripper }

func (p memberProxy) RoundTrip(r *http.Request) (*http.Response, error) {
	r = r.Clone(r.Context())
	r.URL.Path = strings.TrimPrefix(r.URL.Path, memberPath)
	return p.next.RoundTrip(r)
}
