package task

import (
	"github.com/tenure-operator/tenure/internal/seam"
	"github.com/tenure-operator/tenure/pkg/timers/internal/writeback"
)

// Presence is where an object stands in the cache. Its finalizer may go only if nobody will run the object:
// leaving the cache is not deletion, and a hand-over is not deselection.
type Presence uint8

const (
	// gone means that the informer will say no more about the object, and its finalizer is still this timer's to remove.
	gone Presence = iota
	// released is gone for a reason that is not the object's, so the finalizer stays for whoever runs it next.
	released
	// unwanted means that the informer has the object, which does not match or is being deleted.
	unwanted
	// Wanted means that the informer has the object, which matches and is not being deleted.
	Wanted
)

// Observed returns the state of an object that the informer has sent.
func Observed(wanted bool) Presence {
	if wanted {
		return Wanted
	}
	return unwanted
}

// IsCached reports whether the informer will tell of the object's changes.
func (p Presence) IsCached() bool { return p == unwanted || p == Wanted }

// AfterDelete returns the state after a Delete event.
func (p Presence) AfterDelete() Presence {
	if p == released {
		return released
	}
	return gone
}

// AfterNamespaceLeft returns the state after the watch has closed because the namespace has left.
func AfterNamespaceLeft(why seam.Departure) Presence {
	if why == seam.HandedOver {
		return released
	}
	return gone
}

// AfterCacheStopped returns the state after the watch has closed with no word of the namespace. Only a removal
// that was decided before goes ahead. mayRun is true if the object had a task, or the cache is known to lag.
func (p Presence) AfterCacheStopped(namespace seam.Departure, mayRun bool) Presence {
	if mayRun || p.FinalizerGoal(namespace) == writeback.Leave {
		return released
	}
	return gone
}

// FinalizerGoal says what should become of the finalizer once the object's task has ended and its run has returned.
// namespace is why its namespace is not selected now, if it is not.
func (p Presence) FinalizerGoal(namespace seam.Departure) writeback.Goal {
	switch {
	case namespace == seam.HandedOver, p == released:
		return writeback.Leave
	case p == unwanted:
		return writeback.RemoveIfUnmatched
	case p == gone, namespace == seam.Deselected, namespace == seam.Deleted:
		return writeback.Remove
	default:
		return writeback.Leave
	}
}
