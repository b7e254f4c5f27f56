package redeliver

import (
	"maps"
	"sync"
	"sync/atomic"

	"k8s.io/apimachinery/pkg/util/sets"
	toolscache "k8s.io/client-go/tools/cache"

	"github.com/tenure-operator/tenure/internal/seam"
	"github.com/tenure-operator/tenure/internal/usercode"
)

// maxKept bounds the memory that deletions take while a read fails for days. Other events are kept for
// every object, since the cache holds those anyway.
const maxKept = 100_000

// Handler passes events on, and keeps those during which a read failed.
type Handler struct {
	tracker      *Tracker
	next         toolscache.ResourceEventHandler
	due, removed atomic.Bool

	// mu keeps the calls of next apart.
	mu   sync.Mutex
	kept map[toolscache.ObjectName]change
}

var _ seam.HandlerWrapper = (*Handler)(nil)

// change sums up the events of one name. The handler is never taken back to an older state.
type change struct {
	// deletion is the argument of OnDelete, if there was one. old is nil if latest is new, and latest if it is gone.
	deletion, old, latest any
}

func (c change) then(next change) change {
	switch {
	case next.deletion != nil:
		return next
	case c.latest == nil:
		c.old = next.old
	}
	c.latest = next.latest
	return c
}

// Wrap returns the handler to register in place of next. Call Remove when it gets no more events.
func (t *Tracker) Wrap(next toolscache.ResourceEventHandler) *Handler {
	h := &Handler{tracker: t, next: next}
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.handlers == nil {
		t.handlers = sets.New[*Handler]()
	}
	t.handlers.Insert(h)
	return h
}

// Unwrap implements seam.HandlerWrapper.
func (h *Handler) Unwrap() toolscache.ResourceEventHandler { return h.next }

// Remove does not wait for a call that is under way.
func (h *Handler) Remove() {
	h.removed.Store(true)
	h.tracker.mu.Lock()
	defer h.tracker.mu.Unlock()
	h.tracker.handlers.Delete(h)
}

// Forget is for a namespace whose objects the handler must no longer hear of. It calls notify, apart from all events.
func (h *Handler) Forget(namespace string, notify func()) {
	h.mu.Lock()
	defer h.mu.Unlock()
	maps.DeleteFunc(h.kept, func(name toolscache.ObjectName, _ change) bool { return name.Namespace == namespace })
	notify()
}

// Notify calls notify, apart from all events.
func (h *Handler) Notify(notify func()) {
	h.mu.Lock()
	defer h.mu.Unlock()
	notify()
}

// OnAdd implements toolscache.ResourceEventHandler.
func (h *Handler) OnAdd(obj any, isInInitialList bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.deliverLocked(obj, change{latest: obj}, func() { h.next.OnAdd(obj, isInInitialList) })
}

// OnUpdate implements toolscache.ResourceEventHandler.
func (h *Handler) OnUpdate(old, obj any) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.deliverLocked(obj, change{old: old, latest: obj}, func() { h.next.OnUpdate(old, obj) })
}

// OnDelete implements toolscache.ResourceEventHandler.
func (h *Handler) OnDelete(deletion any) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.deliverLocked(deletion, change{deletion: deletion}, func() { h.next.OnDelete(deletion) })
}

func (h *Handler) deliverLocked(obj any, c change, call func()) {
	failed := h.tracker.failsDuring(call)
	if !failed && len(h.kept) == 0 {
		return
	}
	name, err := toolscache.DeletionHandlingObjectToName(obj)
	if err != nil {
		return
	}
	switch before, isKept := h.kept[name]; {
	case c.deletion != nil && len(h.kept) > maxKept:
		delete(h.kept, name)
	case isKept:
		h.kept[name] = before.then(c)
	case failed && h.kept == nil:
		h.kept = map[toolscache.ObjectName]change{name: c}
	case failed:
		h.kept[name] = c
	}
}

func (t *Tracker) failsDuring(call func()) bool {
	before := t.failures.Load()
	t.calls.Add(1)
	defer t.calls.Add(-1)
	call()
	return t.failures.Load() != before
}

func (h *Handler) redeliver() {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.due.Store(false)
	for name, c := range h.kept {
		if h.removed.Load() {
			return
		}
		failed := h.tracker.failsDuring(func() {
			if err := h.repeat(c); err != nil {
				h.tracker.OnPanic(err)
			}
		})
		if !failed {
			delete(h.kept, name)
		}
	}
}

func (h *Handler) repeat(c change) (err error) {
	defer usercode.Recover(&err)
	if c.deletion != nil {
		h.next.OnDelete(c.deletion)
	}
	switch {
	case c.old != nil:
		h.next.OnUpdate(c.old, c.latest)
	case c.latest != nil:
		h.next.OnAdd(c.latest, false)
	}
	return nil
}
