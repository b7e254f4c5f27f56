package peering

import (
	"context"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/ptr"

	"github.com/tenure-operator/tenure/internal/backoff"
	"github.com/tenure-operator/tenure/internal/catchup"
	"github.com/tenure-operator/tenure/internal/channels"
	"github.com/tenure-operator/tenure/internal/term"
	"github.com/tenure-operator/tenure/internal/usercode"
)

const (
	catchUp source = "catch_up"

	// A peer keeps the lock for its lease duration, or firstPatience if that is less, while its cache
	// makes no progress. That doubles each time in a row, so that a slow cluster gets a leader in the end.
	firstPatience = 15 * time.Second
	// longestPatience is a controller's default CacheSyncTimeout.
	longestPatience = 2 * time.Minute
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

	progress atomic.Pointer[catchup.Progress]
	// stopCatchingUp has no effect once caughtUp is closed.
	stopCatchingUp context.CancelFunc
	caughtUp       chan struct{}

	// settled closes when the lock may be released. marks is set before.
	settled chan struct{}
	marks   string
	// managerStuck closes instead if the manager has given up on something that it ran.
	managerStuck chan struct{}
	// catchUpOver and refilled close when the succession no longer adds to the controllers' queues.
	catchUpOver, refilled chan struct{}
}

// startSuccession starts to catch up for t. previous is nil for a peer's first term.
func (p *Peer) startSuccession(ctx context.Context, t *term.Term, inherited string, previous *succession) *succession {
	s := &succession{
		peer: p, term: t, caughtUp: make(chan struct{}), settled: make(chan struct{}), managerStuck: make(chan struct{}),
		catchUpOver: make(chan struct{}), refilled: make(chan struct{}),
	}
	var before []chan struct{}
	if previous != nil {
		previous.stopCatchingUp()
		if before = []chan struct{}{previous.catchUpOver, previous.refilled}; previous.state().Stalled {
			s.stalls = previous.stalls + 1
		}
	}
	ctx, s.stopCatchingUp = context.WithCancel(ctx)
	go s.catchUp(ctx, inherited, before)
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
func (s *succession) catchUp(ctx context.Context, inherited string, before []chan struct{}) {
	defer close(s.catchUpOver)
	p, began := s.peer, time.Now()
	patience := backoff.Exponential{Initial: min(p.opts.LeaseDuration, firstPatience), Max: longestPatience}.Delay(s.stalls + 1)
	if p.tracker != nil {
		err := p.tracker.Wait(ctx, catchup.WaitOptions{Marks: inherited, Patience: patience, OnProgress: s.setProgress, OnList: p.reporter.listed})
		if err != nil {
			for _, over := range before {
				<-over
			}
			return
		}
	}

	blocked := time.AfterFunc(patience, func() {
		s.setProgress(catchup.Progress{Reason: "an event handler has not returned", Stalled: true})
	})
	for _, over := range before {
		<-over
	}
	p.refillQueues(s.term.Open().Err() == nil)
	blocked.Stop()

	p.reporter.catchUpSeconds.Observe(time.Since(began).Seconds())
	close(s.caughtUp)
	p.poke()
}

// refillQueues has every object reconciled once the gates open.
func (p *Peer) refillQueues(termBegins bool) {
	err := usercode.Call(func() error {
		ids := sets.New[catchup.QueueID]()
		for _, queue := range p.workload.queues() {
			queue.requeue()
			ids.Insert(queue.id())
		}
		if p.tracker == nil {
			return nil
		}
		return p.tracker.Announce(ids, termBegins)
	})
	if err != nil {
		p.reporter.logError(err, "Event handler panicked")
	}
}

// settle runs from the end of a term that has begun.
func (s *succession) settle() {
	defer close(s.refilled)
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

	// Done now, this does not delay the next term.
	if p.quitting.Err() == nil {
		p.refillQueues(false)
	}
}

// skipSettling takes the place of settle for a term that ended before it began.
func (s *succession) skipSettling() {
	if !s.state().Stalled {
		s.stopCatchingUp()
	}
	close(s.settled)
	close(s.refilled)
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
