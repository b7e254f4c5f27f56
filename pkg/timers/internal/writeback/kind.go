package writeback

import (
	"context"
	"encoding/json"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/cluster"

	"github.com/tenure-operator/tenure/internal/kinds"
	"github.com/tenure-operator/tenure/pkg/timers/internal/statusedit"
)

// requestTimeout is how long a dead connection can hold up one object's write. The server gives a write up
// after 34 s, and may spend most of that on webhooks that hang and are then ignored.
const requestTimeout = 35 * time.Second

// Kind makes the requests for one kind. It outlives each [Dispatcher], and is safe for concurrent use.
type Kind[T client.Object] struct {
	codec[T]
	cluster cluster.Cluster
	empty   T
	gvk     schema.GroupVersionKind

	subresource *fact[bool]
	schema      *fact[*statusedit.Schema]
	// hidesFinalizers is true once a transform has been seen to strip them from the cache.
	hidesFinalizers atomic.Bool
	deletionChecks  *semaphore.Weighted
}

// NewKind returns the Kind of objects like this one. It makes no request.
func NewKind[T client.Object](cluster cluster.Cluster, like T, gvk schema.GroupVersionKind) *Kind[T] {
	k := &Kind[T]{codec: newCodec(like), cluster: cluster, empty: kinds.Empty(like), gvk: gvk, deletionChecks: semaphore.NewWeighted(maxDeletionChecks)}
	k.subresource, k.schema = newFact(k.discoverSubresource, subresourceInterval), newFact(k.discoverSchema, schemaInterval)
	return k
}

// read reads obj from the server. It fails with errGone if no object has its UID.
func (k *Kind[T]) read(ctx context.Context, obj T) (T, error) {
	return readAs(ctx, k.cluster, k.empty, obj)
}

// readStatus reads obj from the server, and its status exactly as that is stored.
func (k *Kind[T]) readStatus(ctx context.Context, obj T) (live T, stored fields, err error) {
	like := &unstructured.Unstructured{}
	like.SetGroupVersionKind(k.gvk)
	raw, err := readAs(ctx, k.cluster, like, obj)
	if err != nil {
		return live, nil, err
	}
	stored, _ = raw.Object["status"].(fields)
	live, err = decode(raw.Object, k.empty)
	return live, stored, err
}

// readAs returns obj represented as like is. It lists by name, which needs no permission beyond the informer's.
func readAs[O client.Object](ctx context.Context, cluster cluster.Cluster, like O, obj client.Object) (live O, err error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	list, err := kinds.EmptyList(cluster.GetScheme(), like)
	if err != nil {
		return live, err
	}
	err = cluster.GetAPIReader().List(ctx, list, client.InNamespace(obj.GetNamespace()), client.MatchingFields{"metadata.name": obj.GetName()})
	if err != nil {
		return live, err
	}
	items, err := meta.ExtractList(list)
	if err != nil {
		return live, err
	}
	for _, item := range items {
		if found, ok := item.(O); ok && found.GetUID() == obj.GetUID() {
			return found, nil
		}
	}
	return live, errGone
}

// patch returns the server's reply. It uses the cache's own Go type, because a client that reads its
// own writes starts an informer for each representation that is written.
func (k *Kind[T]) patch(ctx context.Context, obj T, patch client.Patch, toSubresource bool) (T, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	target := kinds.Empty(k.empty)
	target.SetNamespace(obj.GetNamespace())
	target.SetName(obj.GetName())
	if toSubresource {
		return target, k.cluster.GetClient().Status().Patch(ctx, target, patch)
	}
	return target, k.cluster.GetClient().Patch(ctx, target, patch)
}

// rateLimit returns the client's limit in requests a second, or zero if it has none. The client has
// a limiter for each kind, unless the config brings one for all; limiter is then the zero value.
func (k *Kind[T]) rateLimit() (perSecond float64, limiter schema.GroupVersionKind) {
	config := k.cluster.GetConfig()
	switch {
	case config.RateLimiter != nil:
		return float64(config.RateLimiter.QPS()), limiter
	case config.QPS == 0:
		return float64(rest.DefaultQPS), k.gvk
	default:
		return max(float64(config.QPS), 0), k.gvk
	}
}

// jsonPatch applies only to the object with this UID. A merge patch cannot promise that:
// the status subresource ignores metadata.uid.
func jsonPatch(uid types.UID, operations []statusedit.Operation) client.Patch {
	return encodedPatch{types.JSONPatchType, append([]statusedit.Operation{{Op: "test", Path: "/metadata/uid", Value: uid}}, operations...)}
}

// encodedPatch is a patch whose data is the JSON encoding of body.
type encodedPatch struct {
	patchType types.PatchType
	body      any
}

func (p encodedPatch) Type() types.PatchType              { return p.patchType }
func (p encodedPatch) Data(client.Object) ([]byte, error) { return json.Marshal(p.body) }
