package membership

import (
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/tenure-operator/tenure/internal/seam"
)

// situation is all that decides whether a namespace is watched.
type situation struct {
	exists, matches, terminating bool
	handedOver                   bool // another deployment serves it
	handOverUnknown              bool // HandOver is set, but the labels cannot be read
	served                       bool // this deployment watches it now, or has it in the record
	holds, guarded               bool // whether any hold, and the guard, are configured
	mayBeDormant                 bool // the adopter has listed no holds, and its deletion did not begin while it was selected
}

// Plan is what is to become of a namespace.
type Plan int

const (
	// Ignore is not watched, or dropped at once.
	Ignore Plan = iota
	// Serve is watched and selected.
	Serve
	// KeepUntilDeleted is deselected, but watched until it is gone.
	KeepUntilDeleted
	// Drain is deselected, and watched until a live read finds that nothing holds it.
	Drain
	// Dormant is like Drain, but served for deletions only.
	Dormant
	// AwaitGuard is deselected, and watched only until the guard has let go.
	AwaitGuard
	// AwaitLastEvents is gone, and watched until its last Delete events have come.
	AwaitLastEvents
)

func (s situation) plan() Plan {
	switch {
	case !s.exists && s.served:
		return AwaitLastEvents
	case !s.exists:
		return Ignore
	case s.matches:
		return Serve
	case !s.served:
		return Ignore
	case s.mayBeDormant && !s.handedOver:
		return Dormant
	case s.terminating && !s.handedOver:
		return KeepUntilDeleted
	case s.holds && !s.handedOver:
		return Drain
	case s.guarded:
		return AwaitGuard
	default:
		return Ignore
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
	// dormant is served for deletions only. held is whether it is known to stay.
	dormant, held bool
}

func (c condition) state() (State, Reason) {
	switch forbidden := apierrors.IsForbidden(c.failure); {
	case c.dormant && !c.held:
		return StateDropped, ReasonDeselected // It is watched only until a live read confirms that.
	case forbidden && (c.hadAccess || c.terminating || !c.selected):
		return StateDegraded, ReasonAccessLost
	case forbidden:
		return StateDegraded, ReasonForbidden
	case c.failure != nil:
		return StateDegraded, ReasonUnavailable
	case c.guardFailure != nil:
		return StateDegraded, ReasonUnguarded
	case c.dormant:
		return StateDormant, ReasonDeselected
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

// explain adds to a failure what to do about it.
func (c condition) explain(reason Reason) error {
	switch {
	case reason == ReasonAccessLost && c.terminating:
		return fmt.Errorf("access was lost, since deleting a namespace deletes its RoleBindings; to finish, grant the rights "+
			"with a ClusterRoleBinding or remove the finalizers by hand, and to prevent it set Options.Guard: %w", c.failure)
	case reason == ReasonAccessLost:
		return fmt.Errorf("access was lost; restore the operator's RoleBinding, and if the namespace is being deleted "+
			"use a ClusterRoleBinding, which Options.Guard makes unnecessary: %w", c.failure)
	case reason == ReasonForbidden:
		return fmt.Errorf("grant list and watch in this namespace, or deselect it: %w", c.failure)
	case reason == ReasonDeselected:
		return nil
	case reason == ReasonUnguarded:
		return c.guardFailure
	default:
		return c.failure
	}
}
