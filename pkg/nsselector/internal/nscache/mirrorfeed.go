package nscache

import (
	"sync"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tenure-operator/tenure/internal/seam"
)

// feed is an event handler of the cache that gives one list, and is then the watch after it.
type feed struct {
	source       cache.Informer
	registration toolscache.ResourceEventHandlerRegistration
	events       chan watch.Event
	stopped      chan struct{}
	stopOnce     sync.Once
	watched      bool // guarded by listerWatcher.mu

	mu      sync.Mutex
	objects map[string]map[string]client.Object // by namespace and name
	listed  bool
}

var _ seam.NamespaceHandler = (*feed)(nil)

func (f *feed) ResultChan() <-chan watch.Event { return f.events }

func (f *feed) Stop() {
	f.stopOnce.Do(func() {
		close(f.stopped)
		_ = f.source.RemoveEventHandler(f.registration) // It fails only for another cache's registration.
	})
}

func (f *feed) list() runtime.Object {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.listed = true
	list := &metav1.List{}
	for _, named := range f.objects {
		for _, obj := range named {
			list.Items = append(list.Items, runtime.RawExtension{Object: obj})
		}
	}
	return list
}

func (f *feed) OnAdd(obj any, _ bool) { f.change(watch.Added, obj.(client.Object)) }
func (f *feed) OnUpdate(_, obj any)   { f.change(watch.Modified, obj.(client.Object)) }

func (f *feed) OnDelete(obj any) {
	if tombstone, ok := obj.(toolscache.DeletedFinalStateUnknown); ok {
		obj = tombstone.Obj
	}
	f.change(watch.Deleted, obj.(client.Object))
}

func (*feed) OnNamespaceDeselected(string) {}
func (*feed) OnNamespaceReselected(string) {}

// OnNamespaceDropped sends deletions, since an informer has no other way to forget objects.
func (f *feed) OnNamespaceDropped(namespace string) {
	f.mu.Lock()
	left, listed := f.objects[namespace], f.listed
	delete(f.objects, namespace)
	f.mu.Unlock()
	if listed {
		for _, obj := range left {
			f.send(watch.Deleted, obj)
		}
	}
}

func (f *feed) change(kind watch.EventType, obj client.Object) {
	f.mu.Lock()
	namespace, listed := obj.GetNamespace(), f.listed
	if f.objects[namespace] == nil {
		f.objects[namespace] = map[string]client.Object{}
	}
	f.objects[namespace][obj.GetName()] = obj
	if kind == watch.Deleted {
		delete(f.objects[namespace], obj.GetName())
	}
	f.mu.Unlock()
	if listed {
		f.send(kind, obj)
	}
}

func (f *feed) send(kind watch.EventType, obj client.Object) {
	select {
	case f.events <- watch.Event{Type: kind, Object: obj}:
	case <-f.stopped:
	}
}
