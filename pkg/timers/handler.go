package timers

import (
	"maps"
	"slices"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tenure-operator/tenure/internal/checkpoint"
	"github.com/tenure-operator/tenure/internal/kinds"
	"github.com/tenure-operator/tenure/internal/seam"
	"github.com/tenure-operator/tenure/pkg/timers/internal/task"
)

// handler feeds a scheduler from an informer. It may be called from several goroutines.
type handler[T client.Object] struct {
	s *scheduler[T]
}

func (h handler[T]) OnAdd(obj any, inInitialList bool) {
	switch obj, ok := obj.(T); {
	case ok && inInitialList:
		h.observe(obj, task.Change{}, listed)
	case ok:
		h.observe(obj, task.Change{}, added)
	}
}

func (h handler[T]) OnUpdate(oldObj, newObj any) {
	before, okBefore := oldObj.(T)
	after, okAfter := newObj.(T)
	if okBefore && okAfter {
		h.observe(after, task.ChangeBetween(before, after, h.s.opts.Controls), updated)
	}
}

func (h handler[T]) OnDelete(obj any) {
	deleted, ok := kinds.LastState[T](obj)
	if !ok {
		return
	}
	h.withLock(func(s *scheduler[T], now instant) {
		s.wakeLocked(deleted, true)
		if t := s.tasks[deleted.GetNamespace()][deleted.GetName()]; t != nil {
			s.deletedFromCacheLocked(t, now)
		}
	})
}

// OnNamespaceLeaving leaves the reason to finalizerGoalLocked, which asks for the newest.
func (h handler[T]) OnNamespaceLeaving(namespace string, _ seam.Departure) {
	h.eachIn(namespace, func(t *taskEntry[T], now instant) {
		h.s.endTaskLocked(t, ErrNamespaceLeft)
		h.s.advanceLocked(t, now)
	})
}

func (h handler[T]) OnNamespaceReselected(namespace string) {
	h.eachIn(namespace, func(t *taskEntry[T], now instant) {
		if t.presence == task.Wanted && !t.Live() && h.s.cache.Selected(namespace) {
			h.s.beginTaskLocked(t, now)
			h.s.resumeLocked(t, &checkpoint.Start{}, false, now)
			h.s.planLocked(t, now)
		}
	})
}

func (h handler[T]) OnNamespaceLeft(namespace string, why seam.Departure) {
	h.eachIn(namespace, func(t *taskEntry[T], now instant) { h.s.watchClosedLocked(t, why, now) })
}

// OnInformerStopped ends every task. The next informer brings back those whose objects still exist.
func (h handler[T]) OnInformerStopped(err error) {
	h.s.setLastError(err)
	h.s.mu.Lock()
	namespaces := slices.Collect(maps.Keys(h.s.tasks))
	h.s.mu.Unlock()
	for _, namespace := range namespaces {
		h.OnNamespaceLeft(namespace, seam.CacheStopped)
	}
}

func (h handler[T]) OnPoll() {
	h.s.followWallClock()
	h.s.knowsAllTasks()
}

func (h handler[T]) observe(obj T, c task.Change, how arrival) {
	v := h.s.evaluate(obj)
	if set := v.Settings.Windows; set != nil {
		set.At(h.s.clock.Now().Time) // the set remembers the answer, so the search is not made under the lock
	}
	h.withLock(func(s *scheduler[T], now instant) { s.observeLocked(obj, &v, c, how, now) })
}

func (h handler[T]) eachIn(namespace string, fn func(*taskEntry[T], instant)) {
	h.withLock(func(s *scheduler[T], now instant) {
		for _, t := range s.tasks[namespace] {
			fn(t, now)
		}
	})
}

// withLock calls fn under the lock. It drops the events that an informer delivers after its handler was removed.
func (h handler[T]) withLock(fn func(*scheduler[T], instant)) {
	h.s.mu.Lock()
	defer h.s.mu.Unlock()
	if h.s.state != StateInactive {
		fn(h.s, h.s.clock.Now())
	}
}
