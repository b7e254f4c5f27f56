package presence

import (
	"github.com/tenure-operator/tenure/internal/seam"
	"github.com/tenure-operator/tenure/pkg/timers/internal/writeback"
)

// State is where an object stands in the cache.
type State uint8

const (
	// Gone means that the informer will say no more about the object, and its finalizer is still this timer's to remove.
	Gone State = iota
	// Released is Gone for a reason that is not the object's, so the finalizer stays for whoever runs it next.
	Released
	// Unwanted means that the informer has the object, which does not match or is being deleted.
	Unwanted
	// Wanted means that the informer has the object, which matches and is not being deleted.
	Wanted
)

// Observed returns the state of an object that the informer has sent.
func Observed(wanted bool) State {
	if wanted {
		return Wanted
	}
	return Unwanted
}

// AfterDelete returns the state after a Delete event.
func (s State) AfterDelete() State {
	if s == Released {
		return Released
	}
	return Gone
}

// AfterNamespaceLeft returns the state after the watch has closed because the namespace has left.
func AfterNamespaceLeft(why seam.Departure) State {
	if why == seam.HandedOver {
		return Released
	}
	return Gone
}

// AfterCacheStopped returns the state after the watch has closed with no word of the namespace. Only a removal
// that was decided before goes ahead. mayRun is true if the object had a task, or the cache is known to lag.
func (s State) AfterCacheStopped(namespace seam.Departure, mayRun bool) State {
	if mayRun || s.FinalizerGoal(namespace) == writeback.Leave {
		return Released
	}
	return Gone
}

// FinalizerGoal says what should become of the finalizer once the object's task has ended and its run has returned.
// namespace is why its namespace is not selected now, if it is not.
func (s State) FinalizerGoal(namespace seam.Departure) writeback.Goal {
	switch {
	case namespace == seam.HandedOver, s == Released:
		return writeback.Leave
	case s == Unwanted:
		return writeback.RemoveIfUnmatched
	case s == Gone, namespace == seam.Deselected, namespace == seam.Deleted:
		return writeback.Remove
	default:
		return writeback.Leave
	}
}
