package peering

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/tenure-operator/tenure/internal/election"
	"github.com/tenure-operator/tenure/internal/usercode"
)

// loop keeps a peer's work in line with its campaign.
type loop struct {
	*campaign
	peer *Peer
	// term is nil from when one has drained until the next begins.
	term   *term
	fenced bool
}

// takePart returns nil once the peer has left, and an error if its work still runs.
func (p *Peer) takePart(ctx context.Context) error {
	self := newCandidate(p.opts.Name, p.opts.Identity)
	self.Priority = p.opts.Priority
	l := &loop{peer: p, campaign: startCampaign(ctx, p.store, election.New(self, p.opts.timing()), self)}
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
		case actions.Abandon:
			return fmt.Errorf("peering: work ignores its context and is about to outlast the Lease, so the process must exit: %w", ErrLeaseLost)
		case actions.Done:
			if !l.machine.Left() {
				p.log.Error(l.problems.last(), "Could not leave the election, so the others must wait for this replica's Leases to expire")
			}
			return nil
		case isClosed(p.overdue) && l.term != nil && !isClosed(l.term.drained):
			return p.giveUp()
		}
		l.wait(actions.Wake, p.poked)
	}
}

// inform tells the machine what has become of the work.
func (l *loop) inform() {
	if t := l.term; t != nil {
		drained := isClosed(t.drained) // read first: it may be a loss that drains the term
		if t.lost() {
			l.machine.Fence(l.now())
			l.obey()
		}
		if drained {
			l.machine.Drained()
			l.peer.reporter.drained(t.closedFor())
			l.term, l.fenced = nil, false
		}
	}
	if l.peer.quitting.Err() != nil {
		l.machine.Stop()
	}
	l.machine.SetNotReady(l.notReady())
}

func (l *loop) notReady() string {
	if !l.peer.workload.warm() {
		return "warming up"
	}
	if l.peer.cache != nil {
		if err := usercode.Call(l.peer.cache.CanServe); err != nil {
			return clip("the cache cannot serve: "+err.Error(), maxText)
		}
	}
	return ""
}

// obey brings the work in line with the machine's phase.
func (l *loop) obey() {
	p, phase := l.peer, l.machine.Phase()
	deadline := l.renewed.Add(p.opts.RenewDeadline)
	switch {
	case phase == election.Standby || l.fenced:
	case l.term == nil && phase == election.Active:
		l.term = newTerm(int64(l.machine.Term()), p.opts.Grace, p.poke)
		l.term.extend(deadline)
		p.begin(l.term)
	case l.term == nil: // the term ended before it began
		l.machine.Drained()
		p.poke()
	case phase == election.Fenced:
		l.fenced = true
		l.term.abort(ErrLeaseLost)
		l.quitIfSingleUse(ErrLeaseLost)
		l.report()
	default:
		l.term.extend(deadline)
		if phase == election.Draining && l.machine.Stopping() {
			l.term.close(ErrShuttingDown)
		} else if phase == election.Draining {
			l.term.close(ErrPaused)
			l.quitIfSingleUse(fmt.Errorf("%w: %w", ErrPaused, ErrLeaseLost))
		}
	}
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

	switch phase := l.machine.Phase(); {
	case l.term != nil && phase == election.Active:
		status.State = StateActive
	case l.term != nil && phase == election.Fenced:
		status.State, status.Reason = StateFenced, ErrLeaseLost.Error()
	case l.term != nil:
		status.State, status.Reason = StateDraining, context.Cause(l.term.open).Error()
	case view.Lock == nil:
		status.State = StateStarting
	case view.Lock.Frozen:
		status.State = StateFrozen
	case l.machine.Stopping():
		status.Reason = "leaving the election"
	}
	if l.term != nil {
		status.Term = l.term.number
	}
	l.peer.reporter.publish(status, view.Lock)
}
