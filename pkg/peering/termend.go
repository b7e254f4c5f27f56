package peering

import (
	"errors"
	"fmt"
	"runtime"
	"slices"
	"strings"
	"sync"
)

// TermEnd says what the end of a term does to the process.
//
// The zero value pauses, unless [Manager.Elected] has been called. Then a lost Lease stops the
// manager, and any other pause logs an error.
type TermEnd string

const (
	// TermEndExit stops the manager, as the built-in election does, and Start returns [ErrLeaseLost].
	// A [Manager] releases the lock last, after everything that it runs has stopped. This is right
	// for any operator.
	TermEndExit TermEnd = "exit"
	// TermEndPause keeps the process running as a standby. Check the operator against the list in
	// docs/peering.md first.
	TermEndPause TermEnd = "pause"
)

func (e TermEnd) isValid() bool { return e == "" || e == TermEndExit || e == TermEndPause }

// exitsOnLoss reports whether a lost Lease must stop the manager at once, as the built-in election's does.
func (p *Peer) exitsOnLoss() bool {
	return p.opts.OnTermEnd == TermEndExit || len(p.electedCallers.names()) > 0
}

// releasesLast reports whether work may go on outside the peer's sight until the manager has stopped.
func (p *Peer) releasesLast() bool { return p.host != nil && !p.opts.Standalone && p.exitsOnLoss() }

// afterLoss follows the loss of the leader's term. It returns an error if the process must exit at once.
func (p *Peer) afterLoss() error {
	if p.exitsOnLoss() && p.quitting.Err() == nil {
		return fmt.Errorf("peering: the term has ended and %s, so the process must exit: %w", p.whyNotPausable(), ErrLeaseLost)
	}
	p.quitIfSingleUse(ErrLeaseLost)
	return nil
}

// afterPause follows the closing of the leader's term for another replica or a freeze.
func (p *Peer) afterPause() {
	cause := fmt.Errorf("%w: %w", ErrPaused, ErrLeaseLost)
	if p.opts.OnTermEnd == TermEndExit {
		p.quit(fmt.Errorf("peering: a freeze or a higher priority has ended the term, and %s (TermEndPause would stand by): %w", p.whyNotPausable(), cause))
		return
	}
	if p.quitIfSingleUse(cause); p.exitsOnLoss() && p.quitting.Err() == nil {
		p.reporter.logError(errors.New(p.whyNotPausable()),
			"Pausing, but code that waits for Elected goes on beside the next holder; set Options.OnTermEnd to TermEndExit, or use EachTerm")
	}
}

func (p *Peer) whyNotPausable() string {
	if p.opts.OnTermEnd == TermEndExit {
		return "Options.OnTermEnd is TermEndExit"
	}
	return "the caller of " + strings.Join(p.electedCallers.names(), ", ") + " cannot be paused"
}

func (p *Peer) quitIfSingleUse(cause error) {
	if names, started := p.workload.singleUse(); started {
		p.quit(fmt.Errorf("peering: the term has ended and %s cannot be restarted: %w", strings.Join(names, ", "), cause))
	}
}

// callSites is a set of places in the adopter's code.
type callSites struct {
	mu    sync.Mutex
	seen  []uintptr
	sites []string
}

// addCaller adds the place that called its caller.
func (c *callSites) addCaller() (site string, isNew bool) {
	var pc [1]uintptr
	runtime.Callers(3, pc[:])
	c.mu.Lock()
	defer c.mu.Unlock()
	if slices.Contains(c.seen, pc[0]) {
		return "", false
	}
	frame, _ := runtime.CallersFrames(pc[:]).Next()
	site = fmt.Sprintf("Elected() at %s:%d", frame.File, frame.Line)
	if c.seen = append(c.seen, pc[0]); slices.Contains(c.sites, site) {
		return "", false // an inlined function has several addresses
	}
	c.sites = append(c.sites, site)
	return site, true
}

func (c *callSites) names() []string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Clip(c.sites)
}

type termEndFlag TermEnd

func (f *termEndFlag) String() string { return string(*f) }

func (f *termEndFlag) Set(text string) error {
	// An empty value, as from an unset variable in a manifest, must not undo the program's choice.
	switch value := TermEnd(strings.ToLower(strings.TrimSpace(text))); {
	case !value.isValid():
		return errors.New(`use "exit" or "pause"`)
	case value != "":
		*f = termEndFlag(value)
	}
	return nil
}
