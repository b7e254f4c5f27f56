package gate

import (
	"context"

	"github.com/go-logr/logr"
	"sigs.k8s.io/controller-runtime/pkg/cache"

	"github.com/tenure-operator/tenure/internal/catchup"
	"github.com/tenure-operator/tenure/internal/shard"
	"github.com/tenure-operator/tenure/internal/term"
)

// Config is what a [Workload] knows of its replica.
type Config struct {
	Log logr.Logger
	// Terms are the leader's. Shards is nil if one replica is active.
	Terms  *term.Sequence
	Shards *term.Shards
	// Singletons names the controllers and timers that only the leader runs, although there are Shards.
	// Sharded names the controllers that the adopter has said may be sharded.
	Singletons, Sharded []string
	// Cache is the manager's. Tracker is nil unless it can check that before a term.
	Cache   cache.Cache
	Tracker *catchup.Tracker
	// Quitting ends when the peer must leave. Its cause is term.ErrShuttingDown or a failure.
	Quitting context.Context
	Quit     context.CancelCauseFunc
	// Standalone means that there is no election, and Pauses that a term can follow the leader's.
	Standalone, Pauses bool
	// StaysCold is true if the manager's EnableWarmup is false, and FollowsShards if the cache has only this replica's namespaces.
	StaysCold, FollowsShards bool
}

// Owner returns what admits work on a key.
func (w *Workload) Owner() term.Owner { return w.ownerOf(w.Shards != nil) }

// ownerOf returns what admits sharded work, or the leader's.
func (w *Workload) ownerOf(sharded bool) term.Owner {
	if sharded {
		return w.Shards
	}
	return w.Terms
}

// Sequence returns the terms of a shard, or of shard.Leader.
func (w *Workload) Sequence(number int) *term.Sequence {
	if number == shard.Leader {
		return w.Terms
	}
	return w.Shards.Sequence(number)
}

// outlivesTerms reports whether a term can begin in a process that has worked before.
func (w *Workload) outlivesTerms() bool { return w.Pauses || w.Shards != nil }
