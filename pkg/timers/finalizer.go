package timers

import (
	"github.com/tenure-operator/tenure/internal/seam"
	"github.com/tenure-operator/tenure/pkg/timers/internal/writeback"
)

// finalizerGoalLocked says what should become of the task's finalizer.
func (s *scheduler[T]) finalizerGoalLocked(t *task[T]) writeback.Goal {
	switch {
	case s.opts.Finalizer == "":
		return writeback.Leave
	case t.Live() && s.ctx.Err() == nil:
		return writeback.Add
	case t.Live() || t.run != nil || !s.mayRemoveFinalizerLocked(t):
		return writeback.Leave
	case t.cached && !t.wanted:
		return writeback.RemoveIfUnmatched
	default:
		return writeback.Remove
	}
}

// mayRemoveFinalizerLocked reports whether nobody will run an object whose task has ended here.
func (s *scheduler[T]) mayRemoveFinalizerLocked(t *task[T]) bool {
	switch why := s.cache.Departure(t.obj.GetNamespace()); {
	case why == seam.HandedOver, t.keepsFinalizer:
		return false
	case t.cached && t.wanted:
		return why == seam.Deselected || why == seam.Deleted
	default:
		return true
	}
}
