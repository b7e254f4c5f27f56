package nscache

import (
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tenure-operator/tenure/internal/catchup"
	"github.com/tenure-operator/tenure/pkg/nsselector/internal/fanout"
)

// streamView is the catchup.View of all the stores that one Stream feeds.
type streamView struct {
	fanout.View
	informer *Informer
}

func (v *streamView) Scope() catchup.Scope { return catchup.Scope{Kind: v.informer.kind.GVK.Kind} }
func (v *streamView) Stopped() bool        { return v.informer.IsStopped() }

func (v *streamView) Objects() (objects []client.Object) {
	for _, s := range v.informer.allStores() {
		if v.Covers(s.namespace.name) {
			objects = append(objects, storeView{store: s}.Objects()...)
		}
	}
	return objects
}

// Isolate replaces every store that has contents, and has the Stream list again for the new ones.
func (v *streamView) Isolate() bool {
	v.informer.kind.Stream.RequireFresh()
	v.Relist()
	for _, s := range v.informer.allStores() {
		if s.synced.Load() {
			storeView{store: s}.Isolate()
		}
	}
	return true
}
