package shardqueue

import (
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/tenure-operator/tenure/internal/term"
)

// Filter decides which requests enter one controller's queue. Its methods are safe for concurrent use.
type Filter struct {
	shards *term.Shards

	mu     sync.Mutex
	memory memory
	// filling has the shards whose keys are being collected.
	filling map[int]*Fill
}

// New returns a Filter that admits the keys whose term in shards is open.
func New(shards *term.Shards) *Filter { return &Filter{shards: shards, filling: map[int]*Fill{}} }

// admit reports whether a request goes into the queue now. Remembering it comes first, so that a
// term that begins at this moment gets it either way.
func (f *Filter) admit(req reconcile.Request, delayed bool) bool {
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

// SawObject says that the handler for the controller's own kind has had a change of an object.
func (f *Filter) SawObject(key types.NamespacedName, deleted bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.memory.sawObject(key, deleted)
}

// Announcing calls announce, which tells that handler of an object that has not changed. What it requests
// it will request again, and its predicates have no say in what others have requested. So the key is
// remembered as it was before.
func (f *Filter) Announcing(key types.NamespacedName, announce func()) {
	f.mu.Lock()
	before, known := f.memory.requests[key]
	f.mu.Unlock()
	announce()
	f.mu.Lock()
	defer f.mu.Unlock()
	f.memory.announced(key, before, known)
}

// Forgot reports whether there were more than [MaxLasting] keys to remember.
func (f *Filter) Forgot() bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.memory.forgot
}

// Fill collects the requests for shards whose terms are beginning, so that each key is queued once.
type Fill struct {
	filter  *Filter
	numbers sets.Set[int]
	// The Filter's lock guards these.
	requests []reconcile.Request
	has      sets.Set[reconcile.Request]
}

// BeginFill must be called before the shards' terms begin, and [Fill.End] after.
func (f *Filter) BeginFill(numbers []int) *Fill {
	fill := &Fill{filter: f, numbers: sets.New(numbers...), has: sets.New[reconcile.Request]()}
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, number := range numbers {
		f.filling[number] = fill
	}
	return fill
}

// Matches reports whether key is in one of the shards.
func (fill *Fill) Matches(key types.NamespacedName) bool {
	return fill.numbers.Has(fill.filter.shards.Layout().Of(key))
}

func (fill *Fill) addLocked(req reconcile.Request) {
	if !fill.has.Has(req) {
		fill.has.Insert(req)
		fill.requests = append(fill.requests, req)
	}
}

// End returns the requests that were collected, and then those that are remembered.
func (fill *Fill) End() []reconcile.Request {
	f := fill.filter
	f.mu.Lock()
	defer f.mu.Unlock()
	for key := range f.memory.keys(time.Now()) {
		if fill.Matches(key) {
			fill.addLocked(reconcile.Request{NamespacedName: key})
		}
	}
	for number := range fill.numbers {
		if f.filling[number] == fill {
			delete(f.filling, number)
		}
	}
	return slices.Clip(fill.requests)
}
