package nsselector

import "github.com/tenure-operator/tenure/internal/seam"

// situation is all that decides whether a namespace is watched.
type situation struct {
	exists, matches, terminating bool
	handedOver                   bool // another deployment serves it
	handOverUnknown              bool // HandOver is set, but the labels cannot be read
	served                       bool // this one has: it is watched now, or in the record
	holds, guarded               bool // whether any hold, and the guard, are configured
}

type verdict int

const (
	ignore verdict = iota // not watched, or dropped at once
	serve                 // watched and selected
	stay                  // deselected, but watched until it is gone
	drain                 // deselected, and watched until a live read finds that nothing holds it
	yield                 // deselected, and watched only until the guard has let go
	linger                // gone, and watched until its last Delete events have come
)

func (s situation) verdict() verdict {
	switch {
	case !s.exists && s.served:
		return linger
	case !s.exists:
		return ignore
	case s.matches:
		return serve
	case !s.served:
		return ignore
	case s.terminating && !s.handedOver:
		return stay
	case s.holds && !s.handedOver:
		return drain
	case s.guarded:
		return yield
	default:
		return ignore
	}
}

// departure says why the namespace is not selected.
func (s situation) departure() seam.Departure {
	switch {
	case !s.exists:
		return seam.Deleted
	case s.matches:
		return seam.NotDeparted
	case s.handedOver:
		return seam.HandedOver
	case s.handOverUnknown:
		return seam.CacheStopped // Deselected would remove finalizers that may be another deployment's.
	default:
		return seam.Deselected
	}
}

// condition is all that decides the state of a namespace that is watched.
type condition struct {
	selected, terminating bool
	syncing               bool  // some kind has not been listed yet
	failure               error // of a watch or a live read
	hadAccess             bool  // the request that fails worked once
	guardFailure          error
}

func (c condition) state() (State, Reason) {
	switch forbidden := captured(c.failure).forbidden; {
	case forbidden && (c.hadAccess || c.terminating || !c.selected):
		return StateDegraded, ReasonAccessLost
	case forbidden:
		return StateDegraded, ReasonForbidden
	case c.failure != nil:
		return StateDegraded, ReasonUnavailable
	case c.guardFailure != nil:
		return StateDegraded, ReasonUnguarded
	case c.terminating:
		return StateDraining, ReasonTerminating
	case !c.selected:
		return StateDraining, ReasonDeselected
	case c.syncing:
		return StateSyncing, ReasonSelected
	default:
		return StateActive, ReasonSelected
	}
}
