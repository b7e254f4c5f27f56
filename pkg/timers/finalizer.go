package timers

import (
	"slices"

	"k8s.io/utils/ptr"

	"github.com/tenure-operator/tenure/internal/seam"
)

func (s *session[T]) hasFinalizer(obj T) bool {
	return s.opts.Finalizer != "" && slices.Contains(obj.GetFinalizers(), s.opts.Finalizer)
}

// finalizerChange says whether the finalizer needs a write, and which.
func (s *session[T]) finalizerChange(t *task[T]) (needed, add bool) {
	if s.opts.Finalizer == "" {
		return false, false
	}
	obj := t.state().obj
	has, unsure := s.hasFinalizer(obj), t.writes != nil && t.writes.unsure
	if t.live {
		return (!has || unsure) && obj.GetDeletionTimestamp() == nil && s.ctx.Err() == nil, true
	}
	return (has || unsure) && t.run == nil && s.mayRemoveFinalizer(t), false
}

// mayRemoveFinalizer reports whether nobody will run an object whose task has ended here.
func (s *session[T]) mayRemoveFinalizer(t *task[T]) bool {
	switch why := s.departure(t.obj.GetNamespace()); {
	case why == seam.HandedOver, t.keepsFinalizer:
		return false
	case !t.cached:
		return true
	case t.wanted:
		return why == seam.Deselected || why == seam.Deleted
	default:
		return t.writes == nil || !t.writes.behind
	}
}

// The rest of this file is for a cache whose transform strips finalizers.

// learnFinalizer compares a state from the server with the cache's.
func (s *session[T]) learnFinalizer(t *task[T], stored T) {
	has := s.hasFinalizer(stored)
	if stored.GetResourceVersion() == t.obj.GetResourceVersion() && has != s.hasFinalizer(t.obj) {
		t.obj, t.finalizerHidden = stored, has
		s.hidesFinalizers.Store(true)
	} else if !has && !isNewer(t.obj, stored) {
		t.finalizerHidden = false
	}
}

// withHiddenFinalizer returns obj, or a copy with the finalizer if only the cache lacks that.
func (s *session[T]) withHiddenFinalizer(t *task[T], obj T) T {
	if s.opts.Finalizer == "" || s.hasFinalizer(obj) {
		return obj
	}
	if w := t.writes; w != nil && w.isAhead && w.ahead.GetResourceVersion() == obj.GetResourceVersion() && s.hasFinalizer(w.ahead) {
		t.finalizerHidden = true
		s.hidesFinalizers.Store(true)
	}
	if t.finalizerHidden {
		obj = s.copyOf(obj)
		obj.SetFinalizers(append(obj.GetFinalizers(), s.opts.Finalizer))
	}
	return obj
}

// mayHideFinalizer reports whether an object that has no task should be read from the server: it waits
// to be deleted, and the cache shows nothing that it waits for.
func (s *session[T]) mayHideFinalizer(obj T, inInitialList bool) bool {
	return s.opts.Finalizer != "" && obj.GetDeletionTimestamp() != nil && len(obj.GetFinalizers()) == 0 &&
		ptr.Deref(obj.GetDeletionGracePeriodSeconds(), 0) == 0 && (inInitialList || s.hidesFinalizers.Load())
}
