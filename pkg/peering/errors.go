package peering

import (
	"errors"

	"github.com/tenure-operator/tenure/internal/stop"
)

var (
	// ErrPaused is the cause of a work context that ended for an orderly hand-over.
	ErrPaused = stop.ErrPaused
	// ErrShuttingDown is the cause of a work context that ended because the manager stops.
	ErrShuttingDown = stop.ErrShuttingDown
	// ErrLeaseLost is the cause of a work context that was aborted because the Lease could not be
	// renewed, or was overwritten. [Manager.Start] and [Peer.Start] return it if a term ends under
	// [TermEndExit], or with work that ignores that or cannot be restarted. The process must then exit.
	ErrLeaseLost = stop.ErrLeaseLost
	// ErrNotActive is what a [Peer.FencedClient] returns for a write outside a term.
	ErrNotActive = errors.New("this replica is not active")
	// ErrNotFrozen is what [Resume] returns if there is no freeze to end.
	ErrNotFrozen = errors.New("the election is not frozen")
)
