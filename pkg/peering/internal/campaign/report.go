package campaign

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/tenure-operator/tenure/internal/election"
	"github.com/tenure-operator/tenure/internal/shard"
)

// Observer is told what a [Loop] does. None of its methods may block. Listed and CaughtUp are called from
// other goroutines than the rest.
type Observer interface {
	// Report is called after each turn.
	Report(Report)
	// Failed is called for each error, and says whether it repeats the one before from its source.
	Failed(from Source, err error, repeated bool)
	// Listed is called for each list that checks the cache, and then CaughtUp or GaveUp.
	Listed(err error)
	CaughtUp(took time.Duration)
	GaveUp(why error)
	ShardTermBegan()
	Drained(took time.Duration)
	CouldNotLeave(why error)
}

// Report is what a replica is doing at one instant.
type Report struct {
	election.View
	// HasListed is false while a sharded replica has not seen the others.
	HasListed, Stopping bool
	LastError           error

	// LeaderTerm is the number of the leader's term until that has settled, and Leads is true while work may start in it.
	LeaderTerm int64
	Leads      bool
	// Active has the shards in which work may start, in order.
	Active []int
	// These count shards. LongestMove is for how long the slowest has been draining or catching up.
	CatchingUp, Draining, Unowned int
	LongestMove                   time.Duration

	// Aborted is true if some term was. Ending is the cause of one that drains, if any does.
	Aborted bool
	Ending  error
	// Awaiting says what the oldest terms that have not begun wait for, and Stalled why the replica has given
	// such terms up. Each is empty if there is none.
	Awaiting, Stalled string
}

func (l *Loop) report() Report {
	now := l.now()
	r := Report{
		View: l.protocol.View(now), HasListed: l.protocol.HasListed(), Stopping: l.protocol.Stopping(),
		LastError: l.problems.last(), Unowned: l.protocol.Unowned(now),
	}
	for number, t := range l.terms {
		r.add(number, t)
	}
	slices.Sort(r.Active)

	if stall := l.stall(); stall != nil {
		progress := stall.state()
		r.Stalled, r.LastError = progress.Reason, cmp.Or(progress.Err, r.LastError)
	}
	if len(l.arrivals) > 0 {
		progress := l.arrivals[0].state()
		r.Awaiting, r.LastError = progress.Reason, cmp.Or(progress.Err, r.LastError)
	}
	return r
}

func (r *Report) add(number int, t *shardTerm) {
	r.Aborted = r.Aborted || t.aborted
	if t.closed && t.began {
		r.Ending = context.Cause(t.Open())
	}
	switch {
	case number == shard.Leader:
		r.LeaderTerm, r.Leads = t.Number(), t.began && !t.closed
	case t.closed:
		r.Draining++
		r.LongestMove = max(r.LongestMove, t.ClosedFor())
	case !t.began:
		r.CatchingUp++
		r.LongestMove = max(r.LongestMove, time.Since(t.arrival.at))
	default:
		r.Active = append(r.Active, number)
	}
}
