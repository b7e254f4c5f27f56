package nsselector

import (
	"context"
	"maps"
	"slices"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tenure-operator/tenure/internal/catchup"
	"github.com/tenure-operator/tenure/internal/seam"
	"github.com/tenure-operator/tenure/pkg/nsselector/internal/listwatch"
)

var namespaceResource = corev1.Resource("namespaces")

// views returns the watches that must catch up before a term begins.
//
// A watch that has never synced is left out, so that a namespace that is refused or hangs delays
// no term. It has nothing stale to serve, and it will accept only a first list that is newer than this call.
func (s *Selector) views() (views []catchup.View) {
	now := time.Now()
	s.mu.Lock()
	if s.directory.entries != nil {
		views = append(views, &directoryView{feedView: feedView{s.directory.feed, now}, s: s})
	} else if s.directory.feed != nil {
		s.directory.feed.OutdateLists()
	}
	s.mu.Unlock()

	for _, inf := range *s.informerList.Load() {
		for _, w := range inf.allWatches() {
			w.mu.RLock()
			if w.synced.Load() {
				views = append(views, watchView{feedView{w.feed, now}, w})
			} else {
				w.feed.OutdateLists()
			}
			w.mu.RUnlock()
		}
	}
	return views
}

// expect tells the tracker, if there is one, of a kind that is about to be watched. It may ask the API server.
func (a *api) expect(gvk schema.GroupVersionKind) (resource schema.GroupResource, err error) {
	if a.tracker == nil {
		return resource, nil
	}
	mapping, err := a.opts.Mapper.RESTMapping(gvk.GroupKind(), gvk.Version)
	if err != nil {
		return resource, err
	}
	resource = mapping.Resource.GroupResource()
	a.tracker.Expect(resource)
	return resource, nil
}

// follow lets the tracker, if there is one, announce the informer's objects to a controller again.
func (i *informer) follow(handler toolscache.ResourceEventHandler) (followed toolscache.ResourceEventHandler, unfollow func()) {
	tracker := i.selector.api.tracker
	if tracker == nil {
		return handler, func() {}
	}
	return tracker.Follow(handler, func() (objects []client.Object) {
		for _, w := range i.allWatches() {
			objects = append(objects, w.seen()...)
		}
		return objects
	})
}

// feedView is the part of a catchup.View that a feed which has synced provides.
type feedView struct {
	feed *listwatch.ListWatcher
	// since is when the wait began. All its lists of one kind can share a consistent read that is newer.
	since time.Time
}

func (feedView) Synced() bool      { return true }
func (v feedView) Version() string { return v.feed.Version() }
func (v feedView) Rewatch()        { v.feed.Rewatch() }

func (v feedView) List(ctx context.Context) (runtime.Object, error) {
	return v.feed.List(ctx, v.since)
}

// watchView is the catchup.View of one kind in one namespace.
type watchView struct {
	feedView
	w *watch
}

var _ catchup.Isolatable = watchView{}

func (v watchView) Scope() catchup.Scope {
	return catchup.Scope{Resource: v.w.informer.resource, Namespace: v.w.member.name}
}

func (v watchView) Stopped() bool {
	v.w.mu.RLock()
	defer v.w.mu.RUnlock()
	return v.w.closed
}

func (v watchView) Objects() []client.Object {
	v.w.mu.RLock()
	defer v.w.mu.RUnlock()
	return slices.Collect(maps.Values(v.w.objects))
}

// Isolate replaces the watch with one that has not synced, so reads wait or fail and are never stale.
func (v watchView) Isolate() {
	inf, m := v.w.informer, v.w.member
	s := inf.selector
	s.mu.Lock()
	defer s.mu.Unlock()
	if m.watches[inf] != v.w {
		return
	}
	// The new watch takes the old one's place in one step, or a List could miss the namespace.
	v.w.close(seam.CacheStopped)
	inf.settle(v.w)
	inf.open(m)
	v.w.leaveIndex()
	// The cache no longer knows of the finalizers here, so the record speaks for them, as after a restart.
	m.recalled = s.record.recalls(m.name, m.uid)
	m.wake.send()
	s.refresh(m)
}

// directoryView is the catchup.View of the Namespaces, for one wait.
type directoryView struct {
	feedView
	s *Selector
	// waived is set if the list was refused and the selection does not need it.
	waived atomic.Bool
}

func (*directoryView) Scope() catchup.Scope { return catchup.Scope{Resource: namespaceResource} }
func (v *directoryView) Stopped() bool      { return v.waived.Load() || v.s.stopped.Load() }

func (v *directoryView) Objects() []client.Object {
	v.s.mu.Lock()
	defer v.s.mu.Unlock()
	objects := make([]client.Object, 0, len(v.s.directory.entries))
	for name, e := range v.s.directory.entries {
		objects = append(objects, &metav1.PartialObjectMetadata{ObjectMeta: metav1.ObjectMeta{Name: name, ResourceVersion: e.version}})
	}
	return objects
}

func (v *directoryView) List(ctx context.Context) (runtime.Object, error) {
	list, err := v.feedView.List(ctx)
	if apierrors.IsForbidden(err) {
		v.s.mu.Lock()
		defer v.s.mu.Unlock()
		v.waived.Store(v.s.selection.onlyNames && v.s.opts.HandOver == nil)
	}
	return list, err
}
