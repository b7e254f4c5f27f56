package peering

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/tenure-operator/tenure/internal/channels"
	"github.com/tenure-operator/tenure/internal/election"
	"github.com/tenure-operator/tenure/internal/term"
)

// stage is how far a term has come.
type stage int

const (
	// noTerm lasts from when a term has settled until the peer has the lock again.
	noTerm stage = iota
	// catchingUp is from taking the lock until the term begins.
	catchingUp
	working
	// ending is from the end of a term until it has settled, also if it never began.
	ending
)

var errAbandoned = fmt.Errorf("peering: work ignores its context and is about to outlast the Lease, so the process must exit: %w", ErrLeaseLost)

// loop keeps an unsharded peer's work in line with its campaign. It calls none of the adopter's code.
type loop struct {
	*campaign
	peer *Peer
	// life ends when the peer has left.
	life context.Context

	stage stage
	// These are for the current or the last term, and nil before the first.
	term *term.Term
	// settled closes when the lock may be released, and managerStuck instead if the manager has given up
	// on something that it ran.
	settled, managerStuck chan struct{}
	cache                 *cacheWait
	began, fenced         bool
	// exit is set when the process must exit without waiting for anything.
	exit error
}

// takePart returns nil once the peer has left, and an error if its work may still run.
func (p *Peer) takePart(ctx context.Context) error {
	life, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer cancel()
	go p.watchReadiness(life)

	self := newCandidate(p.opts.Name, p.opts.Identity)
	self.Priority = p.opts.Priority
	defer p.looped.Store(nil)
	if p.shards != nil {
		return p.shareWork(life, self)
	}
	l := &loop{peer: p, life: life, campaign: startCampaign(ctx, p.store, election.New(self, p.store.Timing), self)}
	defer l.close()
	l.problems.observe = p.reporter.failed

	for {
		p.looped.Store(new(time.Now()))
		l.inform()
		actions := l.step()
		l.obey()
		l.report()

		switch {
		case l.exit != nil:
			return l.exit
		case actions.Abandon:
			return errAbandoned
		case actions.Done:
			if !l.machine.Left() {
				p.reporter.couldNotLeave(l.problems.last())
			}
			return nil
		case l.stage == ending && (channels.IsClosed(l.managerStuck) || channels.IsClosed(p.overdue) && l.workRuns()):
			return p.giveUp()
		}
		l.wait(actions.Wake, p.poked)
	}
}

// workRuns reports whether an ending term still waits for work or for the manager.
func (l *loop) workRuns() bool {
	return !channels.IsClosed(l.term.Drained()) || l.began && l.peer.outlastsManager() && !channels.IsClosed(l.peer.host.stopped)
}

// inform tells the machine what has become of the work.
func (l *loop) inform() {
	p := l.peer
	if l.stage != noTerm && l.term.Lost() {
		l.machine.Fence(l.now())
		l.obey()
	}
	if l.stage == ending && channels.IsClosed(l.settled) {
		if l.began {
			p.reporter.drained(l.term.ClosedFor())
		}
		l.machine.Drained()
		l.stage = noTerm
	}
	if p.quitting.Err() != nil {
		l.machine.Stop()
	}

	notReady := p.readiness.whyNot()
	if l.cache.stalled() {
		notReady = l.cache.whyNotReady()
		if l.stage == catchingUp && l.machine.Phase() == election.Active {
			l.cache.giveUp("The cache cannot catch up, so this replica gives up the lock")
			l.machine.Resign()
		}
	}
	l.machine.SetNotReady(notReady)
}

// obey brings the work in line with the machine's phase.
func (l *loop) obey() {
	p, phase := l.peer, l.machine.Phase()
	deadline := l.renewed.Add(p.store.Timing.Deadline())
	switch {
	case phase == election.Standby || l.stage != noTerm && l.fenced:
	case l.stage == noTerm && phase == election.Active:
		t := p.terms.NewTerm(p.termConfig(int64(l.machine.Term())))
		t.Extend(deadline)
		if l.rewound && p.tracker != nil {
			p.tracker.VersionsWentBack()
		}
		l.rewound = false
		l.term, l.settled, l.managerStuck = t, make(chan struct{}), make(chan struct{})
		l.cache = p.waitForCache(l.life, nil, l.cache)
		l.stage, l.began, l.fenced = catchingUp, false, false
	case l.stage == noTerm: // the lock was lost or given up as soon as it was taken
		l.machine.Drained()
		p.poke()
	case phase == election.Fenced:
		l.fenced = true
		l.term.Abort(ErrLeaseLost)
		l.end(ErrLeaseLost)
		l.report()
	case phase == election.Active:
		l.term.Extend(deadline)
		if l.stage == catchingUp && channels.IsClosed(l.cache.caughtUp) && l.term.Held() {
			l.stage, l.began = working, true
			if !p.opts.releasesAtExit() {
				l.machine.KeepLock()
			}
			p.begin(l.term)
		}
	case l.machine.Stopping():
		l.term.Extend(deadline)
		l.term.Close(ErrShuttingDown)
		l.end(ErrShuttingDown)
	default:
		l.term.Extend(deadline)
		l.term.Close(ErrPaused)
		l.end(ErrPaused)
	}
}

// end follows the closing of the term. It may be called again, as when a drain loses the Lease.
func (l *loop) end(cause error) {
	first := l.stage != ending
	l.stage = ending
	if !l.began {
		if first {
			l.cache.abandon()
			close(l.settled)
			l.peer.poke()
		}
		return
	}
	// The peer must have quit by the time that the term settles.
	if errors.Is(cause, ErrLeaseLost) {
		l.exit = cmp.Or(l.exit, l.peer.afterLoss())
	} else if first && errors.Is(cause, ErrPaused) {
		l.peer.afterPause(l.machine.View(l.now()).Best)
	}
	if first {
		go l.peer.settle(l.term, l.settled, l.managerStuck)
	}
}

// settle does what may block between the end of a term that has begun and the release of the lock.
func (p *Peer) settle(t *term.Term, settled, managerStuck chan<- struct{}) {
	defer p.poke()
	<-t.Drained()
	if p.quitting.Err() != nil && p.outlastsManager() && !p.host.awaitManager() {
		close(managerStuck)
		return
	}
	close(settled)
}

func (l *loop) report() {
	view := l.machine.View(l.now())
	status := l.idleStatus(view, l.cache)
	if l.stage == catchingUp || l.cache.stalled() {
		status.LastError = cmp.Or(l.cache.state().Err, status.LastError)
	}

	switch {
	case l.stage == working:
		status.State, status.Reason, status.Leader = StateActive, view.Why, true
	case l.stage == ending && l.fenced:
		status.State, status.Reason = StateFenced, ErrLeaseLost.Error()
	case l.stage == ending && l.began:
		status.State, status.Reason = StateDraining, context.Cause(l.term.Open()).Error()
	case l.stage != noTerm:
		status.State, status.Reason = StateCatchingUp, l.cache.state().Reason
	}
	if l.stage != noTerm {
		status.Term = l.term.Number()
	}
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
	switch status.Holder = view.Lock.Holder; {
	case view.Lock.Frozen:
		status.State = StateFrozen
	case c.machine.Stopping():
		status.Reason = "leaving the election"
	case last.stalled() && view.Best == nil:
		status.Reason = "not ready: the cache cannot catch up: " + last.state().Reason
	}
	return status
}
