package await

import (
	"context"
	"path"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tenure-operator/tenure/internal/backoff"
)

// discoveryLag is how long an unknown kind is looked for. Discovery lists a kind a moment after its
// CRD becomes established.
const discoveryLag = 750 * time.Millisecond

// discovery maps kinds to resources. It is used in place of a RESTMapper, which takes no context and
// holds a lock while it waits for the server.
type discovery struct {
	server        *server
	resources     sync.Map // schema.GroupVersionKind to resource
	removedAt     sync.Map // schema.GroupVersionKind to the time.Time at which it was forgotten
	groupVersions sync.Map // schema.GroupVersion to *groupVersion
}

type resource struct {
	name       string
	namespaced bool
}

// groupVersion lets concurrent waits share the discovery requests for one API group and version.
type groupVersion struct {
	sent atomic.Int64 // counts the requests
	// lock is full while a wait holds it, and guards the fields below. It is a channel so that a
	// cancelled wait can stop waiting for it.
	lock     chan struct{}
	answered int64 // the number of the request that served comes from
	served   []metav1.APIResource
}

// resolve returns the resource of a kind. It asks the server only if the kind is not known yet.
func (d *discovery) resolve(ctx context.Context, gvk schema.GroupVersionKind, maxSilence time.Duration) (resource, error) {
	if known, ok := d.resources.Load(gvk); ok {
		return known.(resource), nil
	}
	return d.lookUp(ctx, gvk, maxSilence, true)
}

// resolvePatiently is resolve, but allows for discoveryLag unless the kind has just been removed.
func (d *discovery) resolvePatiently(ctx context.Context, gvk schema.GroupVersionKind, maxSilence time.Duration) (resource, error) {
	giveUp := time.Now().Add(discoveryLag)
	if at, ok := d.removedAt.Load(gvk); ok && time.Since(at.(time.Time)) < discoveryLag {
		return d.resolve(ctx, gvk, maxSilence)
	}
	for misses := 1; ; misses++ {
		last := !time.Now().Before(giveUp)
		found, err := d.resolve(ctx, gvk, maxSilence)
		if last || !meta.IsNoMatchError(err) {
			return found, err
		}
		if !backoff.Sleep(ctx, min(backoff.Quick.Delay(misses), time.Until(giveUp))) {
			return resource{}, ctx.Err()
		}
	}
}

// lookUp finds the kind in the answer to a request that was sent after the call began. With
// useKnown, it also accepts what another wait has learned in the meantime.
func (d *discovery) lookUp(ctx context.Context, gvk schema.GroupVersionKind, maxSilence time.Duration, useKnown bool) (resource, error) {
	stored, _ := d.groupVersions.LoadOrStore(gvk.GroupVersion(), &groupVersion{lock: make(chan struct{}, 1)})
	gv := stored.(*groupVersion)
	sentBefore := gv.sent.Load()
	select {
	case gv.lock <- struct{}{}:
		defer func() { <-gv.lock }()
	case <-ctx.Done():
		return resource{}, ctx.Err()
	}
	if known, ok := d.resources.Load(gvk); ok && useKnown {
		return known.(resource), nil
	}

	if gv.answered <= sentBefore {
		var list metav1.APIResourceList
		number := gv.sent.Add(1)
		err := d.server.read(ctx, request{path: apiPath(gvk.GroupVersion()), maxSilence: maxSilence}, &list)
		if err != nil && !apierrors.IsNotFound(err) {
			return resource{}, err
		}
		gv.answered, gv.served = number, list.APIResources
	}
	for _, candidate := range gv.served {
		if isSubresource := strings.Contains(candidate.Name, "/"); candidate.Kind == gvk.Kind && !isSubresource {
			found := resource{name: candidate.Name, namespaced: candidate.Namespaced}
			d.resources.Store(gvk, found)
			return found, nil
		}
	}
	return resource{}, noSuchKind(gvk)
}

// learnFrom records the kinds that obj defines, if it is an established CRD. A wait that follows
// [CRDEstablished] then does not depend on discovery at all.
func (d *discovery) learnFrom(obj client.Object) {
	crd, ok := as[apiextensionsv1.CustomResourceDefinition](obj, crdKind)
	if !ok || !isEstablished(crd) || crd.DeletionTimestamp != nil {
		return
	}
	names := crd.Status.AcceptedNames
	for _, version := range crd.Spec.Versions {
		if version.Served {
			gvk := schema.GroupVersionKind{Group: crd.Spec.Group, Version: version.Name, Kind: names.Kind}
			d.resources.Store(gvk, resource{name: names.Plural, namespaced: crd.Spec.Scope == apiextensionsv1.NamespaceScoped})
		}
	}
}

// forget records that the server no longer serves the kind.
func (d *discovery) forget(gvk schema.GroupVersionKind) {
	if _, known := d.resources.LoadAndDelete(gvk); known {
		d.removedAt.Store(gvk, time.Now())
	}
}

func noSuchKind(gvk schema.GroupVersionKind) error {
	return &meta.NoKindMatchError{GroupKind: gvk.GroupKind(), SearchedVersions: []string{gvk.Version}}
}

func apiPath(gv schema.GroupVersion) string {
	if gv.Group == "" {
		return path.Join("/api", gv.Version)
	}
	return path.Join("/apis", gv.Group, gv.Version)
}
