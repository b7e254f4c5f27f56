package peering

import (
	"time"

	"github.com/tenure-operator/tenure/internal/catchup"
	"github.com/tenure-operator/tenure/internal/term"
)

// marksTimeout keeps a cache that blocks from holding up a release. The successor then lists.
const marksTimeout = time.Second

// succession is the work at both ends of an unsharded term that may block, and so is not the election's
// to do: catching up before it, and leaving marks after it. It pokes the peer at each change.
type succession struct {
	term *term.Term
	// settled closes when the lock may be released. marks is set before.
	settled chan struct{}
	marks   string
	// managerStuck closes instead if the manager has given up on something that it ran.
	managerStuck chan struct{}
}

func newSuccession(t *term.Term) *succession {
	return &succession{term: t, settled: make(chan struct{}), managerStuck: make(chan struct{})}
}

// settle runs from the end of a term that has begun.
func (s *succession) settle(p *Peer) {
	defer p.poke()
	<-s.term.Drained()
	marks := noMarks
	if !s.term.Lost() {
		marks = p.prepareMarks()
	}
	if p.quitting.Err() != nil && p.releasesLast() && !p.host.awaitManager() {
		close(s.managerStuck)
		return
	}
	s.marks = marks()
	close(s.settled)
}

func noMarks() string { return "" }

// prepareMarks must be called while the cache still runs, and the function that it returns after the last work.
func (p *Peer) prepareMarks(own ...*catchup.Replies) func() string {
	if p.tracker == nil {
		return noMarks
	}
	marks := within(marksTimeout, func() func() string { return p.tracker.PrepareMarks(own...) }, noMarks)
	return func() string { return within(marksTimeout, marks, "") }
}

// within returns what fn does, or fallback if that takes longer than limit.
func within[T any](limit time.Duration, fn func() T, fallback T) T {
	result := make(chan T, 1)
	go func() { result <- fn() }()
	select {
	case value := <-result:
		return value
	case <-time.After(limit):
		return fallback
	}
}
