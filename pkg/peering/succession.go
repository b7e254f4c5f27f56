package peering

import (
	"context"
	"sync/atomic"
	"time"

	"k8s.io/utils/ptr"

	"github.com/tenure-operator/tenure/internal/backoff"
	"github.com/tenure-operator/tenure/internal/catchup"
	"github.com/tenure-operator/tenure/internal/channels"
	"github.com/tenure-operator/tenure/internal/term"
)

const (
	catchUp source = "catch_up"

	// A peer keeps the lock for its lease duration, or firstPatience if that is less, while its cache
	// makes no progress. That doubles each time in a row, so that a slow cluster gets a leader in the end.
	firstPatience = 15 * time.Second
	// defaultCacheSyncTimeout is that of a controller.
	defaultCacheSyncTimeout = 2 * time.Minute
	// marksTimeout keeps a cache that blocks from holding up a release. The successor then lists.
	marksTimeout = time.Second
)

// succession is the work at both ends of one term that may block, and so is not the election's to do:
// catching up before it, and leaving marks after it. It pokes the peer at each change.
type succession struct {
	peer *Peer
	term *term.Term
	// stalls counts the successions in a row before this one that stalled.
	stalls int
	// firstAttempt is when the peer took the lock for the first of the successions that have not caught up.
	firstAttempt time.Time

	progress atomic.Pointer[catchup.Progress]
	// stopCatchingUp has no effect once caughtUp is closed.
	stopCatchingUp context.CancelFunc
	caughtUp       chan struct{}

	// settled closes when the lock may be released. marks is set before.
	settled chan struct{}
	marks   string
	// managerStuck closes instead if the manager has given up on something that it ran.
	managerStuck chan struct{}
}

// startSuccession starts to catch up for t. previous is nil for a peer's first term.
func (p *Peer) startSuccession(ctx context.Context, t *term.Term, inherited string, previous *succession) *succession {
	s := &succession{
		peer: p, term: t, caughtUp: make(chan struct{}), settled: make(chan struct{}), managerStuck: make(chan struct{}),
		firstAttempt: time.Now(),
	}
	if previous != nil {
		if previous.state().Stalled {
			s.stalls = previous.stalls + 1
		}
		if previous.stalled() {
			s.firstAttempt = previous.firstAttempt
		}
		previous.stopCatchingUp()
	}
	ctx, s.stopCatchingUp = context.WithCancel(ctx)
	go s.catchUp(ctx, inherited)
	return s
}

func (s *succession) state() catchup.Progress {
	return ptr.Deref(s.progress.Load(), catchup.Progress{Reason: "checking the cache"})
}

// stalled reports whether the peer should leave the lock to others for now.
func (s *succession) stalled() bool {
	return s != nil && s.state().Stalled && !channels.IsClosed(s.caughtUp)
}

func (s *succession) setProgress(progress catchup.Progress) {
	s.progress.Store(&progress)
	s.peer.poke()
}

// catchUp goes on after it has stalled and the term is over, since that is how the peer turns ready again.
func (s *succession) catchUp(ctx context.Context, inherited string) {
	p, began := s.peer, time.Now()
	patience := backoff.Exponential{Initial: min(p.opts.LeaseDuration, firstPatience), Max: defaultCacheSyncTimeout}.Delay(s.stalls + 1)
	if p.opts.AlwaysList {
		inherited = ""
	}
	if p.tracker != nil {
		err := p.tracker.Wait(ctx, catchup.WaitOptions{Marks: inherited, Patience: patience, OnProgress: s.setProgress, OnList: p.reporter.listed})
		if err != nil {
			// Only a wait that goes on can end a stall. The next one begins when the peer has the lock again.
			s.setProgress(catchup.Progress{Reason: s.state().Reason})
			return
		}
	}
	p.reporter.catchUpSeconds.Observe(time.Since(began).Seconds())
	close(s.caughtUp)
	p.poke()
}

// hopeless reports whether the peer has taken the lock in vain more than once, and for as long as a
// stock leader waits for its cache. A restart may help, as when a kind that was once read is now forbidden.
func (s *succession) hopeless() bool {
	return s.stalls > 0 && time.Since(s.firstAttempt) > s.peer.cacheSyncTimeout
}

// settle runs from the end of a term that has begun.
func (s *succession) settle() {
	p := s.peer
	<-s.term.Drained()

	marks := func() string { return "" }
	if p.tracker != nil && !s.term.Lost() {
		marks = within(marksTimeout, p.tracker.PrepareMarks, marks)
	}
	if p.quitting.Err() != nil && p.releasesLast() && !p.host.awaitManager() {
		close(s.managerStuck)
		p.poke()
		return
	}
	s.marks = within(marksTimeout, marks, "")
	close(s.settled)
	p.poke()
}

// skipSettling takes the place of settle for a term that ended before it began.
func (s *succession) skipSettling() {
	if !s.state().Stalled {
		s.stopCatchingUp()
	}
	close(s.settled)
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
