package peering

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/tenure-operator/tenure/internal/shard"
)

// report publishes one Status for all of a replica's terms: that of the ones that are furthest along.
func (l *shardLoop) report() {
	view := l.member.View(l.now())
	status := l.idleStatus(view, l.stalled)
	counts := shardCounts{unowned: l.member.Unowned(l.now())}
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
	case !l.member.HasListed():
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
