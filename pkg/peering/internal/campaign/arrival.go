package campaign

import (
	"maps"
	"slices"
	"time"

	"github.com/tenure-operator/tenure/internal/channels"
	"github.com/tenure-operator/tenure/internal/election"
	"github.com/tenure-operator/tenure/internal/shard"
	"github.com/tenure-operator/tenure/internal/term"
)

// This file takes terms from their grant to their beginning.

// arrival is shards that were granted together, and so wait for the cache together.
type arrival struct {
	*cacheWait
	terms map[int]*shardTerm
	at    time.Time
}

// receive starts one wait for the shards that were granted together.
func (l *Loop) receive(granted []election.ShardTerm) {
	if len(granted) == 0 {
		return
	}
	if l.rewound && l.Work.Tracker != nil {
		l.Work.Tracker.VersionsWentBack()
	}
	l.rewound = false

	a := &arrival{terms: map[int]*shardTerm{}, at: time.Now()}
	for _, grant := range granted {
		t := &shardTerm{Term: l.Work.Sequence(grant.Shard).NewTerm(term.Config{Number: grant.Number, Grace: l.Grace, OnChange: l.Poke}), arrival: a}
		l.terms[grant.Shard], a.terms[grant.Shard] = t, t
	}
	a.cacheWait = l.waitForCache(l.ctx, shardsAmong(a.terms), l.stalled)
	l.arrivals, l.stalled = append(l.arrivals, a), nil
}

// shardsAmong leaves out the leader's term.
func shardsAmong(terms map[int]*shardTerm) []int {
	return slices.DeleteFunc(slices.Collect(maps.Keys(terms)), func(number int) bool { return number == shard.Leader })
}

// beginIfCaughtUp reports whether the arrival needs no more attention.
func (l *Loop) beginIfCaughtUp(a *arrival) bool {
	open := map[int]*term.Term{}
	for number, t := range a.terms {
		if t.IsOpen() {
			open[number] = t.Term
		}
	}
	if len(open) == 0 {
		if a.cacheWait != l.stalled {
			a.cancel()
		}
		return true
	}
	if !channels.IsClosed(a.caughtUp) {
		return false
	}
	for number := range open {
		a.terms[number].began = true
		if number != shard.Leader {
			l.Observer.ShardTermBegan()
		}
	}
	if l.KeepsLock {
		l.machine.KeepLock()
	}
	l.Work.BeginTerms(open)
	l.protocol.CaughtUp(l.now(), slices.Collect(maps.Keys(open)))
	l.Poke()
	return true
}

// closeAll ends the terms before they begin, and reports whether any was still open.
func (a *arrival) closeAll() (wasOpen bool) {
	for _, t := range a.terms {
		wasOpen, t.closed = wasOpen || !t.closed, true
		t.Close(term.ErrPaused)
	}
	return wasOpen
}

// stall returns the wait that keeps this replica from beginning terms, or nil.
func (l *Loop) stall() *cacheWait {
	for _, w := range []*cacheWait{l.stalled, l.rehearsal} {
		if w.stalled() {
			return w
		}
	}
	return nil
}

func (l *Loop) worksOnShards() bool {
	for number, t := range l.terms {
		if number != shard.Leader && t.began && !t.closed {
			return true
		}
	}
	return false
}
