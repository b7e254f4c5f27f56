package membership

import (
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tenure-operator/tenure/internal/catchup"
	"github.com/tenure-operator/tenure/pkg/nsselector/internal/listwatch"
)

// Views returns the watch of Namespaces, which must catch up before a term begins. If that has never
// synced it is left out, and will accept only a first list that is newer than this call.
func (s *Set) Views(since time.Time) []catchup.View {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.directory.entries != nil {
		return []catchup.View{directoryView{listwatch.View{ListWatcher: s.directory.watcher, Since: since}, s}}
	}
	if s.directory.watcher != nil {
		s.directory.watcher.OutdateLists()
	}
	return nil
}

// directoryView is the catchup.View of the Namespaces.
type directoryView struct {
	listwatch.View
	set *Set
}

func (directoryView) Scope() catchup.Scope { return catchup.Scope{Kind: "Namespace"} }
func (v directoryView) Stopped() bool      { return v.set.stopped.Load() }

func (v directoryView) Objects() []client.Object {
	v.set.mu.Lock()
	defer v.set.mu.Unlock()
	objects := make([]client.Object, 0, len(v.set.directory.entries))
	for name, e := range v.set.directory.entries {
		objects = append(objects, &metav1.PartialObjectMetadata{ObjectMeta: metav1.ObjectMeta{Name: name, ResourceVersion: e.version}})
	}
	return objects
}

// Isolate is possible only for a selection that does without the Namespaces.
func (v directoryView) Isolate() bool {
	v.set.mu.Lock()
	defer v.set.mu.Unlock()
	return v.set.ServesAll() || v.set.selection.onlyNames && v.set.HandOver == nil
}
