package listwatch

import (
	"cmp"
	"context"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client/apiutil"
)

// View is the part of a catchup.View that a ListWatcher can answer for, in a barrier that began at Since.
type View struct {
	*ListWatcher
	Since time.Time
}

// List gives the Sink nothing. The views of one kind's namespaces share a consistent read.
func (v View) List(ctx context.Context, opts metav1.ListOptions) (*metav1.PartialObjectMetadataList, error) {
	kind, err := apiutil.GVKForObject(v.Example, v.Client.Scheme())
	if err != nil {
		return nil, err
	}
	example := &metav1.PartialObjectMetadata{}
	example.SetGroupVersionKind(kind)
	lister := v.group.New(Config{Client: v.Client, Example: example, Namespace: v.Namespace, Scope: v.Scope})

	request := pageRequest{priority: v.priority(Normal), limit: opts.Limit, token: opts.Continue}
	if v.Namespace != "" && opts.Continue == "" { // A shared read has no pages.
		request.since = v.Since
	}
	got, err := lister.listPage(ctx, request)
	if err := cmp.Or(err, FirstError(got.objects...)); err != nil {
		return nil, err
	}
	list := &metav1.PartialObjectMetadataList{ListMeta: got.ListMeta, Items: make([]metav1.PartialObjectMetadata, len(got.objects))}
	for i, obj := range got.objects {
		list.Items[i] = *obj.(*metav1.PartialObjectMetadata)
	}
	return list, nil
}

// RequestBookmark implements catchup.View.
func (v View) RequestBookmark() {
	v.wantsBookmark.Store(true)
	v.rewatch()
}

// SkipTo implements catchup.View. It does not wait for a Sink that is busy.
func (v View) SkipTo(version string, matches func() bool) bool {
	if !v.storing.TryLock() {
		return false
	}
	defer v.storing.Unlock()
	if v.listing.Load() || !matches() {
		return false
	}
	v.OutdateLists()
	v.version.Store(&version)
	v.wantsBookmark.Store(false)
	v.rewatch()
	return true
}

// Relist implements catchup.View.
func (v View) Relist() {
	v.OutdateLists()
	v.ListWatcher.Relist()
}

// Relisted implements catchup.View.
func (v View) Relisted() bool {
	asOf := v.storedAsOf.Load()
	return asOf != nil && asOf.After(v.Since)
}

// Listing implements catchup.View.
func (v View) Listing() bool { return v.listing.Load() }
