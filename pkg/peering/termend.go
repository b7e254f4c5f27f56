package peering

import (
	"context"
	"fmt"
	"strings"

	"github.com/tenure-operator/tenure/internal/channels"
	"github.com/tenure-operator/tenure/internal/election"
)

// TermEnd says what the end of a term does to the process. The zero value means [TermEndExit].
type TermEnd string

const (
	// TermEndExit stops the manager, as the built-in election does, and Start returns an error that
	// matches [ErrLeaseLost]. This is right for any operator.
	TermEndExit TermEnd = "exit"
	// TermEndPause keeps the process running as a standby. It needs [NewManager]. Check the operator
	// against the list in docs/peering.md first.
	TermEndPause TermEnd = "pause"
)

func (e TermEnd) isValid() bool { return e == "" || e == TermEndExit || e == TermEndPause }

// exits reports whether the process holds an election, and ends with its first term.
func (o *Options) exits() bool { return !o.Standalone && o.OnTermEnd == TermEndExit }

// pauses reports whether a term can be followed by another.
func (o *Options) pauses() bool { return !o.Standalone && o.OnTermEnd == TermEndPause }

// outlivesTerms reports whether a term can begin in a process that has worked before.
func (o *Options) outlivesTerms() bool { return o.pauses() || o.Shards > 0 }

// releasesAtExit reports whether the adopter has said that no work goes on once Start has returned.
func (o *Options) releasesAtExit() bool { return o.ReleaseOnCancel || o.outlivesTerms() }

// process is a Peer as its loop sees it. The methods of campaign.Process are no part of the API.
type process struct{ *Peer }

func (p process) WhyNotReady() string     { return p.readiness.whyNot() }
func (p process) AwaitManager() bool      { return p.host.awaitManager() }
func (p process) ManagerHasStopped() bool { return channels.IsClosed(p.host.stopped) }
func (p process) IsOverdue() bool         { return channels.IsClosed(p.overdue) }

// OutlastsManager is true by default, since code that has waited for Elected may work until the manager has stopped.
func (p process) OutlastsManager() bool { return p.opts.exits() && p.host.reportsStop.Load() }

func (p process) GiveUp() error {
	for t := range p.latestTerms {
		t.Abort(ErrShuttingDown)
	}
	return fmt.Errorf("peering: work was still running %s after the shutdown began: %w", p.opts.ShutdownTimeout, context.DeadlineExceeded)
}

func (p process) AfterLoss() error {
	if p.opts.exits() && p.work.Quitting.Err() == nil {
		return fmt.Errorf("peering: the process must exit: %w", ErrLeaseLost)
	}
	p.quitIfUnpausable(ErrLeaseLost)
	return nil
}

func (p process) AfterPause(successor *election.Candidate) {
	cause := handOver("this replica had to hand over")
	switch {
	case successor == nil:
	case successor.Freeze:
		cause = handOver(fmt.Sprintf("the election was frozen, with the reason %q", successor.Reason))
	default:
		cause = handOver(fmt.Sprintf("the replica %q has the higher priority %d", successor.Identity, successor.Priority))
	}
	if p.opts.exits() {
		p.work.Quit(fmt.Errorf("peering: the process must exit at the end of its term: %w", cause))
		return
	}
	p.quitIfUnpausable(cause)
}

func (p *Peer) quitIfUnpausable(cause error) {
	if names, started := p.work.Unpausable(); started {
		p.work.Quit(fmt.Errorf("peering: the term has ended and %s cannot be restarted: %w", strings.Join(names, ", "), cause))
	}
}

// handOver says why a term ended in order. It matches ErrLeaseLost, which tells a program to exit.
type handOver string

func (h handOver) Error() string { return string(h) }
func (handOver) Unwrap() []error { return []error{ErrPaused, ErrLeaseLost} }
