package catchup

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// metadataOnly asks for a list without the objects' contents, where the server can give one.
const metadataOnly = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json"

// foreignCache is an adopter's cache that makes its informers without cache.Options.NewInformer. Its
// watch requests say what it holds, and its List shows how far it has come.
type foreignCache struct {
	mu      sync.Mutex
	reader  client.Reader
	opts    cache.Options
	watches map[foreignKey]*foreignView
}

// foreignKey tells apart the watches of one cache.
type foreignKey struct{ url, accept string }

func (c *foreignCache) set(reader client.Reader, opts cache.Options) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.reader, c.opts = reader, opts
}

func (c *foreignCache) sawWatch(watch *http.Request, target target, next http.RoundTripper) {
	list := watch.Clone(watch.Context())
	query := list.URL.Query()
	maps.DeleteFunc(query, func(key string, _ []string) bool { return key != "labelSelector" && key != "fieldSelector" })
	list.URL.RawQuery = query.Encode()
	key := foreignKey{list.URL.String(), watch.Header.Get("Accept")}
	list.Header.Set("Accept", metadataOnly)

	c.mu.Lock()
	defer c.mu.Unlock()
	if c.watches == nil {
		c.watches = map[foreignKey]*foreignView{}
	}
	maps.DeleteFunc(c.watches, func(_ foreignKey, v *foreignView) bool { return v.Stopped() })
	c.watches[key] = &foreignView{cache: c, target: target, accept: key.accept, list: list, transport: next}
}

func (c *foreignCache) views() (views []View) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, v := range c.watches {
		if !v.Stopped() {
			views = append(views, v)
		}
	}
	return views
}

// foreignView is one watch of a foreignCache.
type foreignView struct {
	cache  *foreignCache
	target target
	accept string
	// list is the watch request, turned into a list. Its context ends with the informer.
	list      *http.Request
	transport http.RoundTripper
	// unreadable is set if the cache does not serve what this watch brings.
	unreadable atomic.Bool
}

func (v *foreignView) Scope() Scope  { return v.target.Scope }
func (v *foreignView) Stopped() bool { return v.list.Context().Err() != nil || v.unreadable.Load() }
func (*foreignView) Rewatch()        {}

func (v *foreignView) Synced() bool {
	_, err := v.read()
	if err != nil && !apierrors.IsTimeout(err) && !errors.Is(err, context.DeadlineExceeded) {
		v.unreadable.Store(true)
	}
	return err == nil
}

// Version is that of the newest object, since a watch delivers in order.
func (v *foreignView) Version() string {
	return strconv.FormatUint(uint64(newestOf(v.Objects())), 10)
}

func (v *foreignView) Objects() []client.Object {
	objects, _ := v.read() // Synced reports the failure
	return objects
}

func (v *foreignView) read() ([]client.Object, error) {
	v.cache.mu.Lock()
	reader, opts := v.cache.reader, v.cache.opts
	v.cache.mu.Unlock()

	list, err := v.emptyList(opts)
	if err != nil {
		return nil, err
	}
	// A cache that has not synced would wait for that.
	ctx, cancel := context.WithTimeout(v.list.Context(), slowestPoll)
	defer cancel()
	if err := reader.List(ctx, list, client.InNamespace(v.target.Namespace), client.UnsafeDisableDeepCopy); err != nil {
		return nil, err
	}
	items, err := meta.ExtractList(list)
	return objectsOf(items), err
}

// emptyList must have the form that is being watched, or reading it would start another informer.
func (v *foreignView) emptyList(opts cache.Options) (client.ObjectList, error) {
	kind, err := opts.Mapper.KindFor(v.target.Resource.WithVersion(v.target.apiVersion))
	if err != nil {
		return nil, err
	}
	kind.Kind += "List"

	var list client.ObjectList = &unstructured.UnstructuredList{}
	if strings.Contains(v.accept, "as=PartialObjectMetadata") {
		list = &metav1.PartialObjectMetadataList{}
	} else if isTyped := slices.ContainsFunc([]string{"*/*", "protobuf"}, func(part string) bool { return strings.Contains(v.accept, part) }); isTyped {
		// The dynamic client asks for neither of those.
		if typed, err := opts.Scheme.New(kind); err == nil {
			list, _ = typed.(client.ObjectList)
		}
	}
	list.GetObjectKind().SetGroupVersionKind(kind)
	return list, nil
}

func (v *foreignView) List(ctx context.Context) (runtime.Object, error) {
	response, err := v.transport.RoundTrip(fromCache(v.list.Clone(ctx)))
	if err != nil {
		return nil, &url.Error{Op: http.MethodGet, URL: v.list.URL.Path, Err: err}
	}
	defer func() { _ = response.Body.Close() }()
	if response.StatusCode != http.StatusOK {
		text, _ := io.ReadAll(io.LimitReader(response.Body, 512))
		return nil, apierrors.NewGenericServerResponse(response.StatusCode, http.MethodGet, v.target.Resource, "", string(text), 0, true)
	}
	list := &metav1.PartialObjectMetadataList{}
	return list, json.NewDecoder(response.Body).Decode(list)
}
