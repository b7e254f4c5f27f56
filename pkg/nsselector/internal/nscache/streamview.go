package nscache

import (
	"context"
	"sync/atomic"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tenure-operator/tenure/internal/catchup"
)

// streamView is the catchup.View of all the stores that one Stream feeds, for one wait.
type streamView struct {
	informer *Informer
	// listed tells the namespaces of the last List, so that Objects can be compared with it.
	listed atomic.Pointer[func(namespace string) bool]
}

var (
	_ catchup.Isolatable = (*streamView)(nil)
	_ catchup.Uneven     = (*streamView)(nil)
)

func (v *streamView) Scope() catchup.Scope  { return catchup.Scope{Resource: v.informer.kind.Resource} }
func (*streamView) Synced() bool            { return true }
func (v *streamView) Stopped() bool         { return v.informer.IsStopped() }
func (v *streamView) Version() string       { return v.informer.kind.Stream.Version() }
func (v *streamView) NewestVersion() string { return v.informer.kind.Stream.NewestVersion() }
func (v *streamView) Rewatch()              { v.informer.kind.Stream.Rewatch() }

func (v *streamView) List(ctx context.Context) (runtime.Object, error) {
	stream := v.informer.kind.Stream
	covers := stream.Coverage()
	listing, err := stream.List(ctx, covers)
	if err != nil {
		return nil, err
	}
	v.listed.Store(&covers)
	list := &metav1.List{ListMeta: metav1.ListMeta{ResourceVersion: listing.Version}}
	for _, obj := range listing.Objects {
		list.Items = append(list.Items, runtime.RawExtension{Object: obj})
	}
	return list, nil
}

func (v *streamView) Objects() (objects []client.Object) {
	covers := v.listed.Load()
	if covers == nil {
		covers = new(v.informer.kind.Stream.Coverage())
	}
	for _, s := range v.informer.allStores() {
		if (*covers)(s.namespace.name) {
			objects = append(objects, storeView{store: s}.Objects()...)
		}
	}
	return objects
}

// Isolate replaces every store that has contents, and has the Stream list again for the new ones.
func (v *streamView) Isolate() {
	stream := v.informer.kind.Stream
	stream.RequireFresh()
	stream.Relist()
	for _, s := range v.informer.allStores() {
		if s.synced.Load() {
			storeView{store: s}.Isolate()
		}
	}
}
