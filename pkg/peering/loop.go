package peering

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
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

// loop keeps a peer's work in line with its campaign. It calls none of the adopter's code.
type loop struct {
	*campaign
	peer *Peer
	// life ends when the peer has left.
	life context.Context

	stage stage
	// succession is that of the current or the last term, and nil before the first.
	*succession
	began, fenced bool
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
	l := &loop{peer: p, life: life, campaign: startCampaign(ctx, p.store, election.New(self, p.store.Timing), self)}
	defer l.close()
	defer p.looped.Store(nil)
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
			return fmt.Errorf("peering: work ignores its context and is about to outlast the Lease, so the process must exit: %w", ErrLeaseLost)
		case actions.Done:
			if !l.machine.Left() {
				p.reporter.logError(l.problems.last(), "Could not leave the election, so the others must wait for this replica's Leases to expire")
			}
			return nil
		case l.stage == ending && (channels.IsClosed(l.managerStuck) || channels.IsClosed(p.overdue) && l.workRuns()):
			return p.giveUp()
		}
		l.wait(actions.Wake, p.poked)
	}
}

// workRuns reports whether an ending term waits for more than its marks.
func (l *loop) workRuns() bool {
	return !channels.IsClosed(l.term.Drained()) || l.began && l.peer.releasesLast() && !channels.IsClosed(l.peer.host.stopped)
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
			l.machine.LeaveMarks(l.marks)
			p.reporter.drained(l.term.ClosedFor())
		}
		l.machine.Drained()
		l.stage = noTerm
	}
	if p.quitting.Err() != nil {
		l.machine.Stop()
	}

	notReady := p.readiness.whyNot()
	if l.stalled() {
		progress := l.state()
		notReady = clip("the cache cannot catch up: "+progress.Reason, maxText)
		if l.stage == catchingUp && l.machine.Phase() == election.Active {
			why := errors.Join(errors.New(progress.Reason), progress.Err)
			p.reporter.gaveUpLock(why)
			if l.hopeless() {
				p.quit(fmt.Errorf("peering: the cache has not caught up within the CacheSyncTimeout of %s: %w", p.cacheSyncTimeout, why))
			}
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
		cfg := term.Config{Number: int64(l.machine.Term()), Grace: p.opts.Grace, OnChange: p.poke}
		if p.tracker != nil {
			cfg.CacheCaughtUp = p.tracker.SeesCache
		}
		t := p.terms.NewTerm(cfg)
		t.Extend(deadline)
		if l.rewound && p.tracker != nil {
			p.tracker.VersionsWentBack()
		}
		l.rewound = false
		l.succession = p.startSuccession(l.life, t, l.machine.Inherited(), l.succession)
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
		if l.stage == catchingUp && channels.IsClosed(l.caughtUp) && l.term.Held() {
			l.stage, l.began = working, true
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
			l.skipSettling()
			l.peer.poke()
		}
		return
	}
	// The peer must have quit by the time that the term settles.
	if errors.Is(cause, ErrLeaseLost) {
		l.afterLoss()
	} else if first && errors.Is(cause, ErrPaused) {
		l.afterPause()
	}
	if first {
		go l.settle()
	}
}

func (l *loop) afterLoss() {
	p := l.peer
	if p.exitsOnLoss() && p.quitting.Err() == nil {
		l.exit = fmt.Errorf("peering: the term has ended and %s, so the process must exit: %w", l.whyNotPausable(), ErrLeaseLost)
		return
	}
	l.quitIfSingleUse(ErrLeaseLost)
}

func (l *loop) afterPause() {
	p, cause := l.peer, fmt.Errorf("%w: %w", ErrPaused, ErrLeaseLost)
	if p.opts.OnTermEnd == TermEndExit {
		p.quit(fmt.Errorf("peering: the term has ended and %s: %w", l.whyNotPausable(), cause))
		return
	}
	if l.quitIfSingleUse(cause); p.exitsOnLoss() && p.quitting.Err() == nil {
		p.reporter.logError(errors.New(l.whyNotPausable()),
			"Pausing, but code that waits for Elected goes on beside the next holder; set Options.OnTermEnd to TermEndExit, or use EachTerm")
	}
}

func (l *loop) whyNotPausable() string {
	if l.peer.opts.OnTermEnd == TermEndExit {
		return "Options.OnTermEnd is TermEndExit"
	}
	return "the caller of " + strings.Join(l.peer.electedCallers.names(), ", ") + " cannot be paused"
}

func (l *loop) quitIfSingleUse(cause error) {
	if names, started := l.peer.workload.singleUse(); started {
		l.peer.quit(fmt.Errorf("peering: the term has ended and %s cannot be restarted: %w", strings.Join(names, ", "), cause))
	}
}

func (l *loop) report() {
	view := l.machine.View(l.now())
	status := Status{State: StateStandby, Reason: view.Why, LastError: l.problems.last()}
	if view.Lock != nil {
		status.Holder = view.Lock.Holder
	}
	if view.Best != nil {
		status.OutrankedBy = view.Best.Identity
	}
	if l.stage == catchingUp || l.stalled() {
		status.LastError = cmp.Or(l.state().Err, status.LastError)
	}

	switch {
	case l.stage == working:
		status.State = StateActive
	case l.stage == ending && l.fenced:
		status.State, status.Reason = StateFenced, ErrLeaseLost.Error()
	case l.stage == ending && l.began:
		status.State, status.Reason = StateDraining, context.Cause(l.term.Open()).Error()
	case l.stage != noTerm:
		status.State, status.Reason = StateCatchingUp, l.state().Reason
	case view.Lock == nil:
		status.State = StateStarting
	case view.Lock.Frozen:
		status.State = StateFrozen
	case l.machine.Stopping():
		status.Reason = "leaving the election"
	case l.stalled() && view.Best == nil:
		status.Reason = "not ready: the cache cannot catch up: " + l.state().Reason
	}
	if l.stage != noTerm {
		status.Term = l.term.Number()
	}
	l.peer.reporter.publish(status, view.Lock)
}
