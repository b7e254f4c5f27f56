package gate

import (
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/tenure-operator/tenure/internal/term"
)

// shardFilter keeps the keys of other replicas' shards out of one controller's queue, and puts a shard's keys
// in when this replica gains it. Its methods are safe for concurrent use.
//
// Every replica sees every event, since only a handler knows which keys an event leads to. The cache can
// announce a shard's objects again, but not what other handlers and sources have requested. So the filter
// remembers those requests, and all recent ones.
type shardFilter struct {
	shards *term.Shards
	// hasLeft reports whether a namespace has left the cache.
	hasLeft func(namespace string) bool

	mu     sync.Mutex
	memory keyMemory
	// filling has the shards whose keys are being collected.
	filling map[int]*shardFill
	// gained has the keys of new shards that have yet to reach a worker. It is nil for a queue with no priorities.
	gained sets.Set[reconcile.Request]
}

// newShardFilter returns a shardFilter that admits the keys whose term in shards is open.
func newShardFilter(shards *term.Shards, hasLeft func(namespace string) bool) *shardFilter {
	return &shardFilter{shards: shards, hasLeft: hasLeft, filling: map[int]*shardFill{}}
}

// admit reports whether a request goes into the queue now. Remembering it comes first, so that a
// term that begins at this moment gets it either way.
func (f *shardFilter) admit(req reconcile.Request, delayed bool) bool {
	number, now := f.shards.Layout().Of(req.NamespacedName), time.Now()
	f.mu.Lock()
	defer f.mu.Unlock()
	f.memory.add(req.NamespacedName, now)
	if fill := f.filling[number]; fill != nil && !delayed {
		fill.addLocked(req)
		return false
	}
	return f.shards.Sequence(number).Current().Open().Err() == nil
}

// sawObject says that the handler for the controller's own kind has had a change of an object.
func (f *shardFilter) sawObject(key types.NamespacedName, deleted bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.memory.sawObject(key, deleted)
}

// announcing calls announce, which tells that handler of an object that has not changed. What it requests
// it will request again, and its predicates have no say in what others have requested. So the key is
// remembered as it was before.
func (f *shardFilter) announcing(key types.NamespacedName, announce func()) {
	f.mu.Lock()
	before, known := f.memory.requests[key]
	f.mu.Unlock()
	announce()
	f.mu.Lock()
	defer f.mu.Unlock()
	f.memory.announced(key, before, known)
}

// forgot reports whether there were more than [maxLasting] keys to remember.
func (f *shardFilter) forgot() bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.memory.forgot
}

// awaitTurnsOf must be called before the requests are queued.
func (f *shardFilter) awaitTurnsOf(requests []reconcile.Request) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.gained != nil {
		f.gained.Insert(requests...)
	}
}

func (f *shardFilter) gainedKeysWait() bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.gained.Len() > 0
}

func (f *shardFilter) hadTurn(req reconcile.Request) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.gained.Delete(req)
}

// shardFill collects the requests for shards whose terms are beginning, so that each key is queued once.
type shardFill struct {
	filter  *shardFilter
	numbers sets.Set[int]
	// The shardFilter's lock guards these.
	requests []reconcile.Request
	has      sets.Set[reconcile.Request]
}

// beginFill must be called before the shards' terms begin, and [shardFill.end] after.
func (f *shardFilter) beginFill(numbers []int) *shardFill {
	fill := &shardFill{filter: f, numbers: sets.New(numbers...), has: sets.New[reconcile.Request]()}
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, number := range numbers {
		f.filling[number] = fill
	}
	return fill
}

// matches reports whether key is in one of the shards.
func (fill *shardFill) matches(key types.NamespacedName) bool {
	return fill.numbers.Has(fill.filter.shards.Layout().Of(key))
}

func (fill *shardFill) addLocked(req reconcile.Request) {
	if !fill.has.Has(req) {
		fill.has.Insert(req)
		fill.requests = append(fill.requests, req)
	}
}

// end returns the requests that were collected, and then those that are remembered.
func (fill *shardFill) end() []reconcile.Request {
	var remembered []reconcile.Request
	f := fill.filter
	f.mu.Lock()
	for key := range f.memory.keys(time.Now()) {
		if req := (reconcile.Request{NamespacedName: key}); fill.matches(key) && !fill.has.Has(req) {
			remembered = append(remembered, req)
		}
	}
	for number := range fill.numbers {
		if f.filling[number] == fill {
			delete(f.filling, number)
		}
	}
	f.mu.Unlock()
	return slices.Concat(fill.requests, slices.DeleteFunc(remembered, func(req reconcile.Request) bool { return f.hasLeft(req.Namespace) }))
}
