package membership

import (
	"context"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tenure-operator/tenure/internal/catchup"
	"github.com/tenure-operator/tenure/pkg/nsselector/internal/listwatch"
)

// NamespaceResource is what the view of the Namespaces watches.
var NamespaceResource = corev1.Resource("namespaces")

// Views returns the watch of Namespaces, which must catch up before a term begins. If that has never
// synced it is left out, and will accept only a first list that is newer than this call.
func (s *Set) Views(since time.Time) []catchup.View {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.directory.entries != nil {
		return []catchup.View{&directoryView{set: s, watcher: s.directory.watcher, since: since}}
	}
	if s.directory.watcher != nil {
		s.directory.watcher.OutdateLists()
	}
	return nil
}

// directoryView is the catchup.View of the Namespaces, for one wait.
type directoryView struct {
	set     *Set
	watcher *listwatch.ListWatcher
	since   time.Time
	// waived is set if the list was refused and the selection does not need it.
	waived atomic.Bool
}

func (*directoryView) Scope() catchup.Scope { return catchup.Scope{Resource: NamespaceResource} }
func (*directoryView) Synced() bool         { return true }
func (v *directoryView) Stopped() bool      { return v.waived.Load() || v.set.stopped.Load() }
func (v *directoryView) Version() string    { return v.watcher.Version() }
func (v *directoryView) Rewatch()           { v.watcher.Rewatch() }

func (v *directoryView) Objects() []client.Object {
	v.set.mu.Lock()
	defer v.set.mu.Unlock()
	objects := make([]client.Object, 0, len(v.set.directory.entries))
	for name, e := range v.set.directory.entries {
		objects = append(objects, &metav1.PartialObjectMetadata{ObjectMeta: metav1.ObjectMeta{Name: name, ResourceVersion: e.version}})
	}
	return objects
}

func (v *directoryView) List(ctx context.Context) (runtime.Object, error) {
	list, err := v.watcher.List(ctx, v.since)
	if apierrors.IsForbidden(err) {
		v.set.mu.Lock()
		defer v.set.mu.Unlock()
		v.waived.Store(v.set.ServesAll() || v.set.selection.onlyNames && v.set.config.HandOver == nil)
	}
	return list, err
}
