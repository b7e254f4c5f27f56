package peering

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/tenure-operator/tenure/internal/election"
	"github.com/tenure-operator/tenure/internal/shard"
)

// report publishes one Status for all of a replica's terms: that of the ones that are furthest along.
func (l *loop) report() {
	view := l.protocol.View(l.now())
	status := l.idleStatus(view, l.stalled)
	counts := shardCounts{unowned: l.protocol.Unowned(l.now())}
	var aborted, ending *shardTerm
	for number, t := range l.terms {
		var count *int
		switch {
		case t.closed:
			count, counts.longestMove = &counts.draining, max(counts.longestMove, t.ClosedFor())
			if t.aborted {
				aborted = t
			} else if t.began {
				ending = t
			}
		case !t.began:
			count, counts.longestMove = &counts.catchingUp, max(counts.longestMove, time.Since(t.arrival.at))
		case number == shard.Leader:
			status.Leader = true
		default:
			count, status.Shards = &counts.active, append(status.Shards, number)
		}
		if number == shard.Leader {
			status.Term = t.Number()
		} else {
			*count++
		}
	}
	slices.Sort(status.Shards)

	waiting := l.stalled
	if len(l.arrivals) > 0 {
		waiting = l.arrivals[0].cacheWait
	}
	if len(l.arrivals) > 0 || waiting.stalled() {
		status.LastError = cmp.Or(waiting.state().Err, status.LastError)
	}
	switch {
	case !l.protocol.HasListed():
		status.State = StateStarting // so that a rollout does not replace working replicas with this one
	case status.Leader || counts.active > 0:
		status.State, status.Reason = StateActive, ""
	case aborted != nil:
		status.State, status.Reason = StateFenced, ErrLeaseLost.Error()
	case ending != nil:
		status.State, status.Reason = StateDraining, context.Cause(ending.Open()).Error()
	case len(l.arrivals) > 0:
		status.State, status.Reason = StateCatchingUp, waiting.state().Reason
	}
	l.peer.reporter.shards.set(counts)
	l.peer.reporter.publish(status, view.Lock)
}

// idleStatus returns the Status of a peer that has no term. last is its last wait for the cache, or nil.
func (c *campaign) idleStatus(view election.View, last *cacheWait) Status {
	status := Status{State: StateStandby, Reason: view.Why, LastError: c.problems.last()}
	if view.Best != nil {
		status.OutrankedBy = view.Best.Identity
	}
	if view.Lock == nil {
		status.State = StateStarting
		return status
	}
	status.Holder = view.Lock.Holder
	switch {
	case view.Lock.Frozen:
		status.State = StateFrozen
	case c.machine.Stopping():
		status.Reason = "leaving the election"
	case last.stalled() && view.Best == nil:
		status.Reason = "not ready: the cache cannot catch up: " + last.state().Reason
	}
	return status
}
