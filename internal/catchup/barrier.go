package catchup

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"
)

// listsAtOnce bounds the load of a cache with thousands of watches.
const listsAtOnce = 32

// Progress is the state of a [Tracker.Wait] that is not over.
type Progress struct {
	// Reason says in one line what is awaited.
	Reason string
	// Err is the failure of that view's list, if it failed.
	Err error
	// Stalled is true once no request has been under way for the whole of the patience.
	Stalled bool
}

// WaitOptions configure a [Tracker.Wait].
type WaitOptions struct {
	// Patience is how long the wait may go without progress before it isolates views, or else stalls.
	Patience time.Duration
	// OnProgress is called with each change, and OnList after the first page of each list.
	OnProgress func(Progress)
	OnList     func(error)
}

// Wait returns nil once no view can show anything older than the server did at the call. It goes on
// trying until ctx ends, also after it has stalled.
//
// One barrier runs at a time, and serves every Wait that was called before it began.
func (t *Tracker) Wait(ctx context.Context, opts WaitOptions) error {
	tooOld := t.barriersBegun.Load()
	var reported Progress
	report := func() {
		now := t.progress.Load()
		if now == nil || now.Reason == reported.Reason && (reported.Stalled || !now.Stalled) {
			return
		}
		// A Wait stays stalled when the barrier of another ends, and its own begins.
		reported = Progress{Reason: now.Reason, Err: now.Err, Stalled: now.Stalled || reported.Stalled}
		opts.OnProgress(reported)
	}
	poll := time.NewTicker(slowestPoll)
	defer poll.Stop()
	for hasTurn := false; !hasTurn; {
		select {
		case t.turn <- struct{}{}:
			hasTurn = true
		case <-poll.C:
			report()
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
	defer func() { <-t.turn }()
	if t.lastPassed > tooOld {
		return nil
	}

	number := t.barriersBegun.Add(1)
	defer t.progress.Store(nil)
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	b := &barrier{WaitOptions: opts, inTerm: t.inTerm(), rewound: t.rewound.Swap(false), served: sets.New[string]()}
	for done := b.start(ctx, t.views()); ; {
		select {
		case <-poll.C:
			if progress, pending := b.supervise(); pending {
				t.progress.Store(&progress)
				report()
			}
		case <-done:
			if ctx.Err() == nil {
				t.lastPassed = number
			} else if b.rewound {
				t.VersionsWentBack()
			}
			return context.Cause(ctx)
		}
	}
}

// barrier is the checks of all views.
type barrier struct {
	WaitOptions
	// inTerm is true if work goes on meanwhile, which isolating a view would hold up.
	inTerm bool
	// rewound makes every view list again.
	rewound bool
	// progressAt is when a page last came, or a check passed.
	progressAt atomic.Pointer[time.Time]

	// Only supervise uses these. served has the kinds of which some view has passed.
	pending []*check
	served  sets.Set[string]
	busyAt  time.Time
	stalled bool
}

func (b *barrier) noteProgress() { b.progressAt.Store(new(time.Now())) }

// start returns a channel that closes when every check has returned.
func (b *barrier) start(ctx context.Context, views []View) (done <-chan struct{}) {
	b.noteProgress()
	lists, finished := make(chan struct{}, listsAtOnce), make(chan struct{})
	var starts []func()
	var running sync.WaitGroup
	for _, view := range views {
		c := &check{barrier: b, view: view, endList: sync.OnceFunc(func() { <-lists })}
		c.enter(queued, nil)
		var checkCtx context.Context
		checkCtx, c.cancel = context.WithCancel(ctx)
		b.pending = append(b.pending, c)
		starts = append(starts, func() {
			defer c.cancel()
			c.run(checkCtx)
			c.enter(passed, nil)
			b.noteProgress()
		})
	}
	go func() {
		defer close(finished)
		for _, start := range starts {
			lists <- struct{}{}
			if ctx.Err() != nil {
				break
			}
			running.Go(start)
		}
		running.Wait()
	}()
	return finished
}

// supervise isolates what holds the barrier up for too long, and describes the rest.
func (b *barrier) supervise() (progress Progress, pending bool) {
	b.pending = slices.DeleteFunc(b.pending, func(c *check) bool {
		if c.state.Load().step != passed {
			return false
		}
		b.served.Insert(c.view.Scope().Kind)
		return true
	})
	for _, c := range b.pending {
		if c.isBusy() {
			b.busyAt = time.Now()
		}
		if c.view.Listing() {
			c.listingAt = time.Now()
		}
	}
	if time.Since(*b.progressAt.Load()) >= b.Patience {
		idle := time.Since(b.busyAt) >= b.Patience
		b.pending = slices.DeleteFunc(b.pending, func(c *check) bool {
			// While work goes on, a slow server is no reason to take a whole kind from it.
			failsAlone := time.Since(c.listingAt) > silence && (!b.inTerm || b.served.Has(c.view.Scope().Kind))
			if (idle || failsAlone) && c.view.Isolate() {
				c.cancel()
				return true
			}
			return false
		})
		b.stalled = b.stalled || idle
	}
	if len(b.pending) == 0 {
		return Progress{}, false
	}

	first := slices.MinFunc(b.pending, func(x, y *check) int {
		return cmp.Or(cmp.Compare(x.view.Scope().Kind, y.view.Scope().Kind), cmp.Compare(x.view.Scope().Namespace, y.view.Scope().Namespace))
	})
	state, scope := first.state.Load(), first.view.Scope().String()
	progress = Progress{Reason: "checking " + scope, Err: state.err, Stalled: b.stalled}
	if state.err != nil {
		progress.Reason = "cannot list " + scope
	} else if state.step >= awaitingStream {
		progress.Reason = "the watch of " + scope + " is behind"
	}
	return progress, true
}

// isBusy reports whether the check waits for a request that is under way.
func (c *check) isBusy() bool {
	state := c.state.Load()
	if state.step == relisting {
		return c.view.Listing() && time.Since(state.since) < relistTimeout
	}
	return state.step == listing || state.step == awaitingStream
}
