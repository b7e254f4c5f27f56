package campaign

import (
	"cmp"
	"maps"
	"slices"

	"github.com/tenure-operator/tenure/internal/channels"
	"github.com/tenure-operator/tenure/internal/shard"
	"github.com/tenure-operator/tenure/internal/term"
)

// This file ends terms, and tells the protocol when their work has returned.

func (l *Loop) abort(numbers []int) {
	for _, number := range numbers {
		t := l.terms[number]
		t.closed, t.aborted = true, true
		t.Abort(term.ErrLeaseLost)
	}
	if l.endsProcess(numbers) {
		l.exit = cmp.Or(l.exit, l.Process.AfterLoss())
	}
}

func (l *Loop) drain(numbers []int) {
	cause := term.ErrPaused
	if l.protocol.Stopping() {
		cause = term.ErrShuttingDown
	}
	for _, number := range numbers {
		l.terms[number].closed = true
		l.terms[number].Close(cause)
	}
	// A move that evens out the shares is not the end of the replica's term.
	if !l.protocol.Stopping() && l.protocol.Yields() && l.endsProcess(numbers) {
		l.Process.AfterPause(l.protocol.View(l.now()).Best)
	}
}

// endsProcess reports whether Options.OnTermEnd has a say in the end of these terms. Only the leader
// runs what cannot be paused, but TermEndExit promises that no process outlives its right to work.
func (l *Loop) endsProcess(numbers []int) bool {
	return slices.ContainsFunc(numbers, func(number int) bool {
		return l.terms[number].began && (number == shard.Leader || !l.Work.Pauses)
	})
}

// settleDrained settles the terms whose work has returned. A leader that must first wait for the manager
// goes last.
func (l *Loop) settleDrained() {
	if t := l.terms[shard.Leader]; t != nil && t.closed && !channels.IsClosed(t.Drained()) && l.Work.HasLate() {
		return // the leader's work may be on any key, and the next owner of a shard may shard that work
	}
	drained, awaitsManager := map[int]*shardTerm{}, false
	for number, t := range l.terms {
		if t.settling || !t.closed || !channels.IsClosed(t.Drained()) || !t.aborted && t.Lost() {
			continue
		}
		if number == shard.Leader && t.began && l.Work.Quitting.Err() != nil && l.Process.OutlastsManager() {
			if len(l.terms) > 1 {
				continue // the cache stops with the manager, and the shards need it
			}
			awaitsManager = true
		}
		drained[number], t.settling = t, true
		if t.began {
			l.Observer.Drained(t.ClosedFor())
		}
	}
	if len(drained) > 0 {
		go l.settle(drained, awaitsManager)
	}
}

// settle does what may block between the end of some terms' work and the hand-over of their shards.
func (l *Loop) settle(terms map[int]*shardTerm, awaitsManager bool) {
	for _, t := range terms {
		<-t.arrival.shareGrown
	}
	if awaitsManager && !l.Process.AwaitManager() {
		l.post(func() { l.managerStuck = true })
		return
	}
	l.share.remove(shardsAmong(terms))
	l.post(func() {
		maps.DeleteFunc(l.terms, func(number int, _ *shardTerm) bool { return terms[number] != nil })
		l.protocol.Drained(slices.Collect(maps.Keys(terms)))
	})
}
