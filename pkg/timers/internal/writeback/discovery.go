package writeback

import (
	"context"
	"encoding/json"
	"path"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"
	"golang.org/x/time/rate"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/discovery"

	"github.com/tenure-operator/tenure/pkg/timers/internal/statusedit"
)

const (
	// After a burst of factBurst, these are the shortest times between two requests for one fact.
	subresourceInterval = 2 * time.Second
	schemaInterval      = time.Minute
	factBurst           = 4
	// schemaMaxAge is how long a schema is used for merging before it is read again.
	schemaMaxAge = 10 * time.Minute
)

// fact is something that the server has said of a kind, and that changes with its CRD.
type fact[V any] struct {
	ask     func(context.Context) (V, error)
	asking  *semaphore.Weighted
	limiter *rate.Limiter
	latest  atomic.Pointer[answer[V]]
}

type answer[V any] struct {
	value V
	asked time.Time
}

func newFact[V any](ask func(context.Context) (V, error), interval time.Duration) *fact[V] {
	return &fact[V]{ask: ask, asking: semaphore.NewWeighted(1), limiter: rate.NewLimiter(rate.Every(interval), factBurst)}
}

// known returns the last answer, or the zero value.
func (f *fact[V]) known() (value V) {
	if latest := f.latest.Load(); latest != nil {
		return latest.value
	}
	return value
}

// get returns the last answer, and asks if there is none.
func (f *fact[V]) get(ctx context.Context) (V, error) {
	err := f.update(ctx, time.Time{}, func() bool { return true })
	return f.known(), err
}

// recheck asks again unless that was done after since, or the rate limit forbids it. If it cannot
// get a new answer it returns the last.
func (f *fact[V]) recheck(ctx context.Context, since time.Time) V {
	_ = f.update(ctx, since, f.limiter.Allow) // the caller has the outcome of its own request to report
	return f.known()
}

func (f *fact[V]) update(ctx context.Context, since time.Time, allowed func() bool) error {
	isCurrent := func() bool {
		latest := f.latest.Load()
		return latest != nil && latest.asked.After(since)
	}
	if isCurrent() {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	if err := f.asking.Acquire(ctx, 1); err != nil {
		return err
	}
	defer f.asking.Release(1)
	if isCurrent() || !allowed() {
		return nil
	}
	asked := time.Now()
	value, err := f.ask(ctx)
	if err == nil {
		f.latest.Store(&answer[V]{value, asked})
	}
	return err
}

// discoverSubresource asks discovery, because trying would not tell: the wrong path gives a 403 or a
// 404, or drops the status without an error.
func (k *Kind[T]) discoverSubresource(ctx context.Context) (bool, error) {
	mapping, err := k.cluster.GetRESTMapper().RESTMapping(k.gvk.GroupKind(), k.gvk.Version)
	if err != nil {
		return false, err
	}
	document, err := k.getDocument(ctx, "/")
	if err != nil {
		return false, err
	}
	var list metav1.APIResourceList
	if err := json.Unmarshal(document, &list); err != nil {
		return false, err
	}
	return slices.ContainsFunc(list.APIResources, func(resource metav1.APIResource) bool {
		return resource.Name == mapping.Resource.Resource+"/status"
	}), nil
}

func (k *Kind[T]) discoverSchema(ctx context.Context) (*statusedit.Schema, error) {
	document, err := k.getDocument(ctx, "/openapi/v3")
	if err != nil {
		return nil, err
	}
	return statusedit.FromOpenAPI(document, metav1.GroupVersionKind(k.gvk))
}

// getDocument reads what the server publishes under root for the kind's group and version. Every
// authenticated user may. client-go's openapi3 would do this too, but a stop cannot cancel its requests:
// https://github.com/kubernetes/client-go/blob/v0.36.0/openapi/client.go#L46
func (k *Kind[T]) getDocument(ctx context.Context, root string) ([]byte, error) {
	discoverer, err := discovery.NewDiscoveryClientForConfigAndClient(k.cluster.GetConfig(), k.cluster.GetHTTPClient())
	if err != nil {
		return nil, err
	}
	prefix := "apis"
	if k.gvk.Group == "" {
		prefix = "api"
	}
	return discoverer.RESTClient().Get().AbsPath(path.Join(root, prefix, k.gvk.Group, k.gvk.Version)).
		SetHeader("Accept", "application/json").Do(ctx).Raw()
}
