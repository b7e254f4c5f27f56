package peering

import (
	"errors"

	"github.com/tenure-operator/tenure/internal/term"
)

var (
	// ErrPaused is the cause of a work context that ended for an orderly hand-over.
	ErrPaused = term.ErrPaused
	// ErrShuttingDown is the cause of a work context that ended because the manager stops.
	ErrShuttingDown = term.ErrShuttingDown
	// ErrLeaseLost is the cause of a work context that was aborted because the Lease could not be
	// renewed, or was overwritten. The manager's Start returns an error that matches it whenever the end
	// of a term means that the process must exit. That error also matches [ErrPaused] after a freeze or a
	// higher priority.
	ErrLeaseLost = term.ErrLeaseLost
	// ErrNotActive is what a [Peer.FencedClient] returns for a write outside a term.
	ErrNotActive = errors.New("this replica is not active")
	// ErrNotFrozen is what [Resume] returns if there is no freeze to end.
	ErrNotFrozen = errors.New("the election is not frozen")
)
