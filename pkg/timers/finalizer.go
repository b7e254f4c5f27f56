package timers

import (
	"github.com/tenure-operator/tenure/internal/seam"
	"github.com/tenure-operator/tenure/pkg/timers/internal/writeback"
)

// finalizerGoal says what should become of the task's finalizer.
func (s *session[T]) finalizerGoal(t *task[T]) writeback.Goal {
	switch {
	case s.opts.Finalizer == "":
		return writeback.Leave
	case t.live && s.ctx.Err() == nil:
		return writeback.Add
	case t.live || t.run != nil || !s.mayRemoveFinalizer(t):
		return writeback.Leave
	case t.cached && !t.wanted:
		return writeback.RemoveIfUnmatched
	default:
		return writeback.Remove
	}
}

// mayRemoveFinalizer reports whether nobody will run an object whose task has ended here.
func (s *session[T]) mayRemoveFinalizer(t *task[T]) bool {
	switch why := s.departure(t.obj.GetNamespace()); {
	case why == seam.HandedOver, t.keepsFinalizer:
		return false
	case t.cached && t.wanted:
		return why == seam.Deselected || why == seam.Deleted
	default:
		return true
	}
}
