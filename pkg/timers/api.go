package timers

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
	"sync/atomic"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/discovery"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tenure-operator/tenure/internal/kinds"
)

// errGone means that the server has no object with this UID.
var errGone = errors.New("the object is gone")

// api makes a session's requests. Its methods need the lock released.
type api[T client.Object] struct {
	*engine[T]
	held func() bool
	// hasSubresource is nil until discovery has said whether status is a subresource.
	hasSubresource atomic.Pointer[bool]
}

// readLive reads obj from the server, represented as like is. It lists by name, which takes no right
// beyond the informer's.
func readLive[O, T client.Object](ctx context.Context, a *api[T], like O, obj T) (live O, err error) {
	list, err := kinds.EmptyList(a.mgr.GetScheme(), like)
	if err != nil {
		return live, err
	}
	err = a.mgr.GetAPIReader().List(ctx, list, client.InNamespace(obj.GetNamespace()), client.MatchingFields{"metadata.name": obj.GetName()})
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

// readStatus reads obj from the server, and its status exactly as that is stored.
func (a *api[T]) readStatus(ctx context.Context, obj T) (T, fields, error) {
	live, err := readLive(ctx, a, a.stub(obj, nil), obj)
	if err != nil {
		return obj, nil, err
	}
	stored, err := statusOf(live)
	if err != nil {
		return obj, nil, err
	}
	obj, err = a.fromContent(live.Object)
	return obj, stored, err
}

// stub returns an object that names obj and has only the given status.
func (a *api[T]) stub(obj client.Object, status fields) *unstructured.Unstructured {
	stub := &unstructured.Unstructured{Object: fields{}}
	if status != nil {
		stub.Object["status"] = status
	}
	stub.SetGroupVersionKind(a.gvk)
	stub.SetNamespace(obj.GetNamespace())
	stub.SetName(obj.GetName())
	stub.SetResourceVersion(obj.GetResourceVersion())
	return stub
}

// patchStatusAtVersion makes the edit if the object is still at obj's resourceVersion, which no
// replacement can have. It suits a status from the cache, whose Go type may omit or add fields.
func (a *api[T]) patchStatusAtVersion(ctx context.Context, obj client.Object, edit *statusEdit) (T, error) {
	if rewritesList(edit.before, edit.after) {
		// A list is sent whole, so it must be tested for parts that the cache's copy lacks.
		return a.patchStatusFields(ctx, obj, edit, operation{"add", "/metadata/resourceVersion", obj.GetResourceVersion()})
	}
	patch := client.MergeFromWithOptions(a.stub(obj, edit.before), client.MergeFromWithOptimisticLock{})
	return a.patchStatus(ctx, a.stub(obj, edit.after), patch)
}

// patchStatusFields makes the edit if the UID and the fields that it changes are still the same, so a writer
// who is busy with other fields cannot starve it. It fails unless they are exactly as in edit.before.
func (a *api[T]) patchStatusFields(ctx context.Context, obj client.Object, edit *statusEdit, also ...operation) (T, error) {
	patch := jsonPatch{uid: obj.GetUID(), ops: also}
	if edit.before == nil {
		patch.ops = append(patch.ops, swap("/status", nil, edit.after)...)
		return a.patchStatus(ctx, a.stub(obj, nil), patch)
	}
	keys := slices.AppendSeq(slices.Collect(maps.Keys(edit.before)), maps.Keys(edit.after))
	slices.Sort(keys)
	escape := strings.NewReplacer("~", "~0", "/", "~1")
	for _, key := range slices.Compact(keys) {
		if before, after := edit.before[key], edit.after[key]; !reflect.DeepEqual(before, after) {
			patch.ops = append(patch.ops, swap("/status/"+escape.Replace(key), before, after)...)
		}
	}
	return a.patchStatus(ctx, a.stub(obj, nil), patch)
}

func (a *api[T]) patchStatus(ctx context.Context, target *unstructured.Unstructured, patch client.Patch) (written T, err error) {
	subresource, err := a.statusIsSubresource(ctx)
	switch {
	case err != nil:
		return written, fmt.Errorf("discovering the status subresource: %w", err)
	case !a.held():
		return written, ErrLeaseLost
	case subresource:
		err = a.mgr.GetClient().Status().Patch(ctx, target, patch)
	default:
		err = a.mgr.GetClient().Patch(ctx, target, patch)
	}
	if err != nil {
		return written, err
	}
	return a.fromContent(target.Object)
}

// statusIsSubresource asks discovery, because trying would not tell: the wrong path gives a 403 or a 404,
// or drops the status without a word.
func (a *api[T]) statusIsSubresource(ctx context.Context) (bool, error) {
	if known := a.hasSubresource.Load(); known != nil {
		return *known, nil
	}
	mapping, err := a.mgr.GetRESTMapper().RESTMapping(a.gvk.GroupKind(), a.gvk.Version)
	if err != nil {
		return false, err
	}
	discoverer, err := discovery.NewDiscoveryClientForConfigAndClient(a.mgr.GetConfig(), a.mgr.GetHTTPClient())
	if err != nil {
		return false, err
	}
	resources, err := discoverer.ServerResourcesForGroupVersionWithContext(ctx, a.typeMeta.APIVersion)
	if err != nil {
		return false, err
	}
	has := slices.ContainsFunc(resources.APIResources, func(resource metav1.APIResource) bool {
		return resource.Name == mapping.Resource.Resource+"/status"
	})
	a.hasSubresource.Store(&has)
	return has, nil
}

// patchFinalizer adds or removes the finalizer, and touches no other.
func (a *api[T]) patchFinalizer(ctx context.Context, obj T, add bool) (T, error) {
	const path = "/metadata/finalizers"
	finalizers := obj.GetFinalizers()
	patch := jsonPatch{uid: obj.GetUID()}
	switch {
	case !add:
		for i, finalizer := range slices.Backward(finalizers) {
			if finalizer == a.opts.Finalizer {
				patch.ops = append(patch.ops, swap(fmt.Sprint(path, "/", i), finalizer, nil)...)
			}
		}
	case len(finalizers) == 0:
		patch.ops = swap(path, nil, []string{a.opts.Finalizer})
	default:
		patch.ops = swap(path, finalizers, append(slices.Clip(finalizers), a.opts.Finalizer))
	}

	target := kinds.Empty(a.kind)
	target.SetNamespace(obj.GetNamespace())
	target.SetName(obj.GetName())
	if !a.held() {
		return target, ErrLeaseLost
	}
	return target, a.mgr.GetClient().Patch(ctx, target, patch)
}

// jsonPatch applies only to the object with this UID. A merge patch cannot promise that:
// the status subresource ignores metadata.uid.
type jsonPatch struct {
	uid types.UID
	ops []operation
}

type operation struct {
	Op    string `json:"op"`
	Path  string `json:"path"`
	Value any    `json:"value"`
}

func (jsonPatch) Type() types.PatchType { return types.JSONPatchType }

func (p jsonPatch) Data(client.Object) ([]byte, error) {
	return json.Marshal(append([]operation{{"test", "/metadata/uid", p.uid}}, p.ops...))
}

// swap compares and sets one value. nil is an absent one.
func swap(path string, before, after any) []operation {
	if after == nil {
		return []operation{{"test", path, before}, {"remove", path, nil}}
	}
	return []operation{{"test", path, before}, {"add", path, after}}
}

// isRefused reports whether the server found the content of a write invalid. A failed test in a JSON patch
// has the same code and reason, but blames no field.
func isRefused(err error) bool {
	status, ok := errors.AsType[*apierrors.StatusError](err)
	if ok && apierrors.IsInvalid(err) {
		return status.ErrStatus.Details != nil && len(status.ErrStatus.Details.Causes) > 0
	}
	return apierrors.IsRequestEntityTooLargeError(err)
}

// isOutdated reports whether a write may have failed for being based on an old state of the object.
func isOutdated(err error) bool {
	return apierrors.IsConflict(err) || apierrors.IsInvalid(err) || apierrors.IsNotFound(err)
}
