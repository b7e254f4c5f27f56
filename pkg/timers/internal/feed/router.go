package feed

import (
	"context"
	"sync"
	"sync/atomic"

	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tenure-operator/tenure/internal/kinds"
	"github.com/tenure-operator/tenure/internal/seam"
	"github.com/tenure-operator/tenure/internal/shard"
)

// Router is a [Handler] that passes each event on to the subscription for its shard, if there is one.
type Router struct {
	division *Division
	version  VersionFunc
	shards   []shardState
}

var _ Handler = (*Router)(nil)

// VersionFunc returns the resourceVersion that the cache has of an object.
type VersionFunc func(context.Context, types.NamespacedName) (string, error)

type shardState struct {
	subscription atomic.Pointer[Subscription]

	mu sync.Mutex
	// objects is indexed by namespace and name.
	objects map[string]map[string]*entry
	// subscriptions counts those that have begun.
	subscriptions uint32
}

// entry is the last state of one name.
type entry struct {
	// obj is the cache's own object.
	obj client.Object
	// sentTo is the serial number of the last subscription that was told of the object.
	sentTo uint32
	// initial is true if an earlier owner may have written to the object.
	initial bool
}

// NewRouter returns a Router with no subscription.
//
// A term begins when the cache has caught up, but the informer delivers events from a queue, so the router may
// still be behind. It could then repeat a slot that the last owner has recorded. So unless version is
// nil, an object is announced only once its events have reached the version that the cache has.
func NewRouter(division *Division, version VersionFunc) *Router {
	return &Router{division: division, version: version, shards: make([]shardState, division.Len())}
}

// OnAdd implements [Handler].
func (r *Router) OnAdd(obj any, inInitialList bool) {
	r.store(obj, inInitialList, func(h Handler) { h.OnAdd(obj, inInitialList) })
}

// OnUpdate implements [Handler].
func (r *Router) OnUpdate(old, obj any) {
	r.store(obj, false, func(h Handler) { h.OnUpdate(old, obj) })
}

func (r *Router) store(value any, initial bool, forward func(Handler)) {
	obj, ok := value.(client.Object)
	if !ok {
		return
	}
	key := client.ObjectKeyFromObject(obj)
	s := &r.shards[r.division.Of(key)]
	s.mu.Lock()
	defer s.mu.Unlock()
	e := s.ensureLocked(key)
	e.obj, e.initial = obj, e.initial || initial
	switch sub := s.subscription.Load(); {
	case sub == nil:
	case e.sentTo == sub.serial:
		forward(sub.handler)
	default:
		sub.offerLocked(e)
	}
}

func (s *shardState) ensureLocked(key types.NamespacedName) *entry {
	if s.objects == nil {
		s.objects = map[string]map[string]*entry{}
	}
	if s.objects[key.Namespace] == nil {
		s.objects[key.Namespace] = map[string]*entry{}
	}
	names := s.objects[key.Namespace]
	if names[key.Name] == nil {
		names[key.Name] = &entry{}
	}
	return names[key.Name]
}

// OnDelete implements [Handler].
func (r *Router) OnDelete(deletion any) {
	obj, ok := kinds.LastState[client.Object](deletion)
	if !ok {
		return
	}
	key := client.ObjectKeyFromObject(obj)
	s := &r.shards[r.division.Of(key)]
	s.mu.Lock()
	defer s.mu.Unlock()
	names := s.objects[key.Namespace]
	if sub, e := s.subscription.Load(), names[key.Name]; sub != nil && e != nil {
		delete(sub.waiting, e)
		if e.sentTo == sub.serial {
			sub.handler.OnDelete(deletion)
		}
	}
	delete(names, key.Name)
	if len(names) == 0 {
		delete(s.objects, key.Namespace)
	}
}

// OnNamespaceLeaving implements [Handler].
func (r *Router) OnNamespaceLeaving(namespace string, why seam.Departure) {
	tell(r.shardsOf(namespace), nil, func(h Handler) { h.OnNamespaceLeaving(namespace, why) })
}

// OnNamespaceReselected implements [Handler].
func (r *Router) OnNamespaceReselected(namespace string) {
	tell(r.shardsOf(namespace), nil, func(h Handler) { h.OnNamespaceReselected(namespace) })
}

// OnNamespaceLeft implements [Handler].
func (r *Router) OnNamespaceLeft(namespace string, why seam.Departure) {
	tell(r.shardsOf(namespace), func(s *shardState) { s.forgetLocked(namespace) }, func(h Handler) { h.OnNamespaceLeft(namespace, why) })
}

// OnInformerStopped implements [Handler].
func (r *Router) OnInformerStopped(err error) {
	forgetAll := func(s *shardState) {
		for namespace := range s.objects {
			s.forgetLocked(namespace)
		}
	}
	tell(r.shards, forgetAll, func(h Handler) { h.OnInformerStopped(err) })
}

// OnPoll implements [Handler].
func (r *Router) OnPoll() {
	for i := range r.shards {
		if sub := r.shards[i].subscription.Load(); sub != nil {
			sub.handler.OnPoll()
		}
	}
}

// shardsOf returns the shards that can have objects in a namespace.
func (r *Router) shardsOf(namespace string) []shardState {
	if r.division.layout.By != shard.ByNamespace {
		return r.shards
	}
	number := r.division.Of(types.NamespacedName{Namespace: namespace})
	return r.shards[number : number+1]
}

// tell applies change, which may be nil, to each shard, and passes the event on to its subscription.
func tell(shards []shardState, change func(*shardState), event func(Handler)) {
	for i := range shards {
		s := &shards[i]
		s.mu.Lock()
		if change != nil {
			change(s)
		}
		if sub := s.subscription.Load(); sub != nil {
			event(sub.handler)
		}
		s.mu.Unlock()
	}
}

func (s *shardState) forgetLocked(namespace string) {
	if sub := s.subscription.Load(); sub != nil {
		for _, e := range s.objects[namespace] {
			delete(sub.waiting, e)
		}
	}
	delete(s.objects, namespace)
}
