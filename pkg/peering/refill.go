package peering

import (
	"context"
	"fmt"
	"reflect"
	"sync"
	"sync/atomic"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/tenure-operator/tenure/internal/catchup"
	"github.com/tenure-operator/tenure/internal/channels"
	"github.com/tenure-operator/tenure/internal/term"
	"github.com/tenure-operator/tenure/internal/usercode"
)

// refiller fills one controller's queue at the start of each term, as a new leader's informers would.
type refiller struct {
	peer *Peer
	name string
	// syncTimeout is the controller's CacheSyncTimeout.
	syncTimeout time.Duration
	// feed is nil if the peer has no access to the cache, and memory unless the controller is gated.
	feed   *catchup.Feed
	memory requestMemory

	// started is nil until the controller has made its queue.
	started atomic.Pointer[startedController]
	// filled closes when the workers may take the requests of the current term.
	filled atomic.Pointer[chan struct{}]
}

type startedController struct {
	queue reflect.Value
	// sources is negative if their number is not known.
	sources int
}

// newRefiller returns nil if r is no controller, or its queue cannot be reached.
func (p *Peer) newRefiller(r manager.Runnable) *refiller {
	f := &refiller{peer: p, name: describe(r), syncTimeout: cacheSyncTimeoutOf(r)}
	if p.tracker != nil {
		f.feed = p.tracker.NewFeed()
	}
	found := onNewQueue(r, func(queue reflect.Value, sources int) {
		if f.feed != nil {
			f.feed.Bind(queue)
		}
		f.started.Store(&startedController{queue: queue, sources: sources})
	})
	if !found {
		return nil
	}
	return f
}

// mustRemember reports whether a later term needs requests that the cache will not announce.
func (f *refiller) mustRemember() bool {
	started := f.started.Load()
	if opts := f.peer.opts; opts.Standalone || opts.OnTermEnd == TermEndExit {
		return false
	}
	return f.feed == nil || started == nil || started.sources < 0 || f.feed.Sources() < max(started.sources, 1)
}

// begin starts to fill the queue for t. It does not block, since event handlers may.
func (f *refiller) begin(t *term.Term) {
	var announcement catchup.Announcement
	if f.feed != nil {
		announcement = f.feed.BeginTerm(t.Over())
	}
	started := f.started.Load()
	if started == nil {
		return // its sources start in this term
	}
	filled := make(chan struct{})
	f.filled.Store(&filled)

	p := f.peer
	timeout := time.AfterFunc(f.syncTimeout, func() {
		p.quit(fmt.Errorf("peering: the event handlers of %s had not seen every object after its CacheSyncTimeout of %s: %w", f.name, f.syncTimeout, context.DeadlineExceeded))
	})
	mayReconcile := sync.OnceFunc(func() {
		timeout.Stop()
		close(filled)
	})
	go func() {
		defer mayReconcile()
		err := usercode.Call(func() error {
			if f.memory != nil {
				f.memory.requeue(started.queue)
			}
			return announcement.Deliver(mayReconcile)
		})
		if err != nil {
			usercode.WithStack(p.log, err).Error(err, "Event handler panicked", "runnable", f.name)
		}
	}()
}

// filling returns a channel to wait for before reconciling, or nil. f may be nil.
func (f *refiller) filling() <-chan struct{} {
	if f == nil {
		return nil
	}
	if filled := f.filled.Load(); filled != nil && !channels.IsClosed(*filled) {
		return *filled
	}
	return nil
}
