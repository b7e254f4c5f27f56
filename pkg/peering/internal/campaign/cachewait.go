package campaign

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"k8s.io/utils/ptr"

	"github.com/tenure-operator/tenure/internal/backoff"
	"github.com/tenure-operator/tenure/internal/catchup"
	"github.com/tenure-operator/tenure/internal/channels"
	"github.com/tenure-operator/tenure/pkg/peering/internal/gate"
)

const (
	// A peer keeps the lock for its lease duration, or firstPatience if that is less, while its cache
	// makes no progress. That doubles each time in a row, so that a slow cluster gets a leader in the end.
	firstPatience = 15 * time.Second
)

// cacheWait waits until the cache has caught up for terms that are about to begin. It has a goroutine
// of its own, because a cache may block, and pokes the loop at each change.
type cacheWait struct {
	loop *Loop
	// stalls counts the waits in a row before this one that stalled, and firstAttempt is when those began.
	stalls       int
	firstAttempt time.Time
	reported     bool

	progress atomic.Pointer[catchup.Progress]
	// cancel has no effect once caughtUp is closed.
	cancel context.CancelFunc
	// shareGrown closes when a cache that follows shards has been told of the new ones.
	shareGrown, caughtUp chan struct{}
}

// waitForCache starts a wait, and cancels previous, which may be nil. shards is nil for the leader's term.
func (l *Loop) waitForCache(ctx context.Context, shards []int, previous *cacheWait) *cacheWait {
	w := &cacheWait{loop: l, firstAttempt: time.Now(), shareGrown: make(chan struct{}), caughtUp: make(chan struct{})}
	if previous != nil {
		if previous.state().Stalled {
			w.stalls = previous.stalls + 1
		}
		if previous.stalled() {
			w.firstAttempt = previous.firstAttempt
		}
		previous.cancel()
	}
	ctx, w.cancel = context.WithCancel(ctx)
	go w.run(ctx, shards)
	return w
}

func (w *cacheWait) state() catchup.Progress {
	return ptr.Deref(w.progress.Load(), catchup.Progress{Reason: "checking the cache"})
}

// stalled reports whether the peer should leave the work to others for now. w may be nil.
func (w *cacheWait) stalled() bool {
	return w != nil && w.state().Stalled && !channels.IsClosed(w.caughtUp)
}

func (w *cacheWait) whyNotReady() string {
	return "the cache cannot catch up: " + w.state().Reason
}

// report tells the observer of a stall, once.
func (w *cacheWait) report() {
	if !w.reported {
		w.reported = true
		w.loop.Observer.GaveUp(w.whyStalled())
	}
}

func (w *cacheWait) whyStalled() error {
	progress := w.state()
	return errors.Join(errors.New(progress.Reason), progress.Err)
}

// giveUp stops a peer that has no other work if it has tried in vain more than once, and for as long as a stock
// leader waits for its cache. A restart may help, as when a kind that was once read is now forbidden.
func (w *cacheWait) giveUp(hasOtherWork bool) {
	w.report()
	if l := w.loop; !hasOtherWork && w.stalls > 0 && time.Since(w.firstAttempt) > l.CacheSyncTimeout {
		l.Work.Quit(fmt.Errorf("peering: the cache has not caught up within the CacheSyncTimeout of %s: %w", l.CacheSyncTimeout, w.whyStalled()))
	}
}

func (w *cacheWait) setProgress(progress catchup.Progress) {
	w.progress.Store(&progress)
	w.loop.Poke()
}

func (w *cacheWait) run(ctx context.Context, shards []int) {
	defer w.cancel()
	l, began := w.loop, time.Now()
	err := w.awaitShare(ctx, shards)
	if err == nil && l.Work.Tracker != nil {
		err = w.awaitViews(ctx)
	}
	if err != nil {
		// Only a wait that goes on can end a stall. The next one begins when the peer is given work again.
		w.setProgress(catchup.Progress{Reason: w.state().Reason})
		return
	}
	l.Observer.CaughtUp(time.Since(began))
	close(w.caughtUp)
	l.Poke()
}

func (w *cacheWait) awaitShare(ctx context.Context, shards []int) error {
	l := w.loop
	l.share.add(shards)
	close(w.shareGrown)
	if l.share == nil || len(shards) == 0 {
		return nil
	}
	w.setProgress(catchup.Progress{Reason: "listing the namespaces of new shards"})
	limited, cancel := context.WithTimeout(ctx, l.CacheSyncTimeout)
	defer cancel()
	err := l.share.await(limited, shards)
	if err != nil && ctx.Err() == nil {
		l.Work.Quit(fmt.Errorf("peering: the cache has not listed the namespaces of new shards within the CacheSyncTimeout of %s: %w", l.CacheSyncTimeout, err))
	}
	return err
}

func (w *cacheWait) awaitViews(ctx context.Context) error {
	l := w.loop
	patience := backoff.Exponential{Initial: min(l.Store.Timing.LeaseDuration, firstPatience), Max: gate.DefaultCacheSyncTimeout}.Delay(w.stalls + 1)
	return l.Work.Tracker.Wait(ctx, catchup.WaitOptions{Patience: patience, OnProgress: w.setProgress, OnList: l.Observer.Listed})
}
