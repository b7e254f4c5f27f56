package peering

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/tenure-operator/tenure/internal/channels"
	"github.com/tenure-operator/tenure/internal/election"
	"github.com/tenure-operator/tenure/internal/shard"
	"github.com/tenure-operator/tenure/internal/term"
)

var errAbandoned = fmt.Errorf("peering: work ignores its context and is about to outlast the Lease, so the process must exit: %w", ErrLeaseLost)

// loop keeps a peer's work in line with its protocol. One active replica is the case in which the only
// shard is the leader's. The loop calls none of the adopter's code.
type loop struct {
	*campaign
	protocol protocol
	peer     *Peer
	// life ends when the peer has left.
	life context.Context

	// terms has each term from its grant until it has settled, by its shard or shard.Leader.
	terms map[int]*shardTerm
	// arrivals have not caught up yet. stalled is the last wait that could not, or nil.
	arrivals []*arrival
	stalled  *cacheWait

	managerStuck bool
	// exit is set when the process must exit without waiting for anything.
	exit error
}

// arrival is shards that were granted together, and so wait for the cache together.
type arrival struct {
	*cacheWait
	terms map[int]*shardTerm
	at    time.Time
}

type shardTerm struct {
	*term.Term
	arrival *arrival
	// A term is closed when nothing new may start, and settling once its work has returned.
	began, closed, aborted, settling bool
}

// takePart returns nil once the peer has left, and an error if its work may still run.
func (p *Peer) takePart(ctx context.Context) error {
	life, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer cancel()
	go p.watchReadiness(life)

	self := newCandidate(p.opts.Name, p.opts.Identity)
	self.Priority = p.opts.Priority
	l := &loop{peer: p, life: life, terms: map[int]*shardTerm{}}
	if p.shards == nil {
		l.campaign = startCampaign(life, p.store, election.New(self, p.store.Timing), self)
		l.protocol = &solo{Machine: l.machine, campaign: l.campaign}
	} else {
		member := election.NewMember(self, p.store.Timing, shard.Settings{Layout: p.opts.layout(), Singletons: p.opts.Singletons})
		group := startGroup(life, p.store, member, self)
		l.campaign, l.protocol = group.campaign, group
	}
	defer p.looped.Store(nil)
	defer l.close()
	defer p.reporter.shards.set(shardCounts{})
	l.problems.observe = p.reporter.failed

	for {
		p.looped.Store(new(time.Now()))
		l.inform()
		actions := l.protocol.step()
		l.obey(actions)
		l.report()

		switch {
		case l.exit != nil:
			return l.exit
		case actions.Abandon:
			return errAbandoned
		case actions.Done:
			if !l.protocol.Left() {
				p.reporter.couldNotLeave(l.problems.last())
			}
			return nil
		case l.managerStuck || channels.IsClosed(p.overdue) && l.workRuns():
			return p.giveUp()
		}
		l.wait(actions.Wake, p.poked)
	}
}

// workRuns reports whether any term still waits for work or for the manager.
func (l *loop) workRuns() bool {
	for _, t := range l.terms {
		if !channels.IsClosed(t.Drained()) {
			return true
		}
	}
	leader := l.terms[shard.Leader]
	return leader != nil && leader.began && l.peer.outlastsManager() && !channels.IsClosed(l.peer.host.stopped)
}

// inform tells the protocol what has become of the work.
func (l *loop) inform() {
	for _, t := range l.terms {
		if !t.aborted && t.Lost() {
			l.protocol.Abort(l.now())
			break
		}
	}
	if l.peer.quitting.Err() != nil {
		l.protocol.Stop()
	}

	for _, a := range l.arrivals {
		if a.stalled() && a.closeAll() {
			a.giveUp()
			if l.stalled != nil {
				l.stalled.cancel()
			}
			l.stalled = a.cacheWait
		}
	}
	if l.stalled.stalled() {
		l.protocol.SetNotReady(l.stalled.whyNotReady())
	} else {
		l.protocol.SetNotReady(l.peer.readiness.whyNot())
	}
}

// closeAll ends the terms before they begin, and reports whether any was still open.
func (a *arrival) closeAll() (wasOpen bool) {
	for _, t := range a.terms {
		wasOpen, t.closed = wasOpen || !t.closed, true
		t.Close(ErrPaused)
	}
	return wasOpen
}

// obey brings the work in line with the protocol's decisions.
func (l *loop) obey(actions election.MemberActions) {
	l.receive(actions.Begin)
	l.abort(actions.Abort)
	l.drain(actions.Drain)
	for _, t := range l.terms {
		if !t.aborted && !channels.IsClosed(t.Over()) {
			t.Extend(l.protocol.deadline())
		}
	}
	l.arrivals = slices.DeleteFunc(l.arrivals, l.beginIfCaughtUp)
	l.settleDrained()
}

// receive starts one wait for the shards that were granted together.
func (l *loop) receive(granted []election.ShardTerm) {
	p := l.peer
	if len(granted) == 0 {
		return
	}
	if l.rewound && p.tracker != nil {
		p.tracker.VersionsWentBack()
	}
	l.rewound = false

	a := &arrival{terms: map[int]*shardTerm{}, at: time.Now()}
	for _, grant := range granted {
		t := &shardTerm{Term: p.sequence(grant.Shard).NewTerm(p.termConfig(grant.Number)), arrival: a}
		l.terms[grant.Shard], a.terms[grant.Shard] = t, t
	}
	a.cacheWait = p.waitForCache(l.life, shardsAmong(a.terms), l.stalled)
	l.arrivals, l.stalled = append(l.arrivals, a), nil
}

// shardsAmong leaves out the leader's term.
func shardsAmong(terms map[int]*shardTerm) []int {
	return slices.DeleteFunc(slices.Collect(maps.Keys(terms)), func(number int) bool { return number == shard.Leader })
}

// beginIfCaughtUp reports whether the arrival needs no more attention.
func (l *loop) beginIfCaughtUp(a *arrival) bool {
	open := termsByShard{}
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
			l.peer.reporter.shards.terms.Inc()
		}
	}
	if !l.peer.opts.releasesAtExit() {
		l.machine.KeepLock()
	}
	l.peer.beginTerms(open)
	return true
}

func (l *loop) abort(numbers []int) {
	for _, number := range numbers {
		t := l.terms[number]
		t.closed, t.aborted = true, true
		t.Abort(ErrLeaseLost)
	}
	if l.endsProcess(numbers) {
		l.exit = cmp.Or(l.exit, l.peer.afterLoss())
	}
}

func (l *loop) drain(numbers []int) {
	cause := ErrPaused
	if l.protocol.Stopping() {
		cause = ErrShuttingDown
	}
	for _, number := range numbers {
		l.terms[number].closed = true
		l.terms[number].Close(cause)
	}
	// A move that evens out the shares is not the end of the replica's term.
	if !l.protocol.Stopping() && l.protocol.Yields() && l.endsProcess(numbers) {
		l.peer.afterPause(l.protocol.View(l.now()).Best)
	}
}

// endsProcess reports whether Options.OnTermEnd has a say in the end of these terms. Only the leader
// runs what cannot be paused, but TermEndExit promises that no process outlives its right to work.
func (l *loop) endsProcess(numbers []int) bool {
	return slices.ContainsFunc(numbers, func(number int) bool {
		return l.terms[number].began && (number == shard.Leader || l.peer.opts.exits())
	})
}

// settleDrained settles the terms whose work has returned. A leader that must first wait for the manager
// goes last.
func (l *loop) settleDrained() {
	p := l.peer
	drained, awaitsManager := map[int]*shardTerm{}, false
	for number, t := range l.terms {
		if t.settling || !t.closed || !channels.IsClosed(t.Drained()) || !t.aborted && t.Lost() {
			continue
		}
		if number == shard.Leader && t.began && p.quitting.Err() != nil && p.outlastsManager() {
			if len(l.terms) > 1 {
				continue // the cache stops with the manager, and the shards need it
			}
			awaitsManager = true
		}
		drained[number], t.settling = t, true
		if t.began {
			p.reporter.drained(t.ClosedFor())
		}
	}
	if len(drained) > 0 {
		go l.settle(drained, awaitsManager)
	}
}

// settle does what may block between the end of some terms' work and the hand-over of their shards.
func (l *loop) settle(terms map[int]*shardTerm, awaitsManager bool) {
	p := l.peer
	for _, t := range terms {
		<-t.arrival.shareGrown
	}
	if awaitsManager && !p.host.awaitManager() {
		l.post(func() { l.managerStuck = true })
		return
	}
	p.share.remove(shardsAmong(terms))
	l.post(func() {
		maps.DeleteFunc(l.terms, func(number int, _ *shardTerm) bool { return terms[number] != nil })
		l.protocol.Drained(slices.Collect(maps.Keys(terms)))
	})
}
