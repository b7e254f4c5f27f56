package await

import (
	"context"
	"path"
	"strings"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// discovery maps kinds to resources. A RESTMapper will not do: it takes no context, and holds a
// lock while it waits for the server.
type discovery struct {
	server    *server
	resources sync.Map // schema.GroupVersionKind to resource
	turns     sync.Map // schema.GroupVersion to a chan struct{} that is full while a wait asks
}

type resource struct {
	name       string
	namespaced bool
}

// resolve asks the server only about a kind that it has not found yet, one wait at a time.
func (d *discovery) resolve(ctx context.Context, gvk schema.GroupVersionKind, maxSilence time.Duration) (resource, error) {
	if known, ok := d.resources.Load(gvk); ok {
		return known.(resource), nil
	}
	stored, _ := d.turns.LoadOrStore(gvk.GroupVersion(), make(chan struct{}, 1))
	turn := stored.(chan struct{})
	select {
	case turn <- struct{}{}:
		defer func() { <-turn }()
	case <-ctx.Done():
		return resource{}, ctx.Err()
	}
	if known, ok := d.resources.Load(gvk); ok {
		return known.(resource), nil
	}

	var served metav1.APIResourceList
	err := d.server.read(ctx, request{path: apiPath(gvk.GroupVersion()), maxSilence: maxSilence}, &served)
	if err != nil && !apierrors.IsNotFound(err) {
		return resource{}, err
	}
	for _, candidate := range served.APIResources {
		if isSubresource := strings.Contains(candidate.Name, "/"); candidate.Kind == gvk.Kind && !isSubresource {
			found := resource{name: candidate.Name, namespaced: candidate.Namespaced}
			d.resources.Store(gvk, found)
			return found, nil
		}
	}
	return resource{}, noSuchKind(gvk)
}

func (d *discovery) forget(gvk schema.GroupVersionKind) { d.resources.Delete(gvk) }

func noSuchKind(gvk schema.GroupVersionKind) error {
	return &meta.NoKindMatchError{GroupKind: gvk.GroupKind(), SearchedVersions: []string{gvk.Version}}
}

func apiPath(gv schema.GroupVersion) string {
	if gv.Group == "" {
		return path.Join("/api", gv.Version)
	}
	return path.Join("/apis", gv.Group, gv.Version)
}
