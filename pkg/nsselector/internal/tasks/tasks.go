package tasks

import (
	"context"
	"sync"

	"github.com/tenure-operator/tenure/internal/channels"
)

// Group is a sync.WaitGroup that starts nothing once Wait has been called. The zero value is ready.
type Group struct {
	mu      sync.Mutex
	stopped bool
	running sync.WaitGroup
}

// Go runs fn in a goroutine. It never blocks, so it may be called under a lock.
func (g *Group) Go(fn func()) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if !g.stopped {
		g.running.Go(fn)
	}
}

// Wait returns once all goroutines have ended, or ctx has.
func (g *Group) Wait(ctx context.Context) {
	g.mu.Lock()
	g.stopped = true
	g.mu.Unlock()

	ended := make(chan struct{})
	go func() {
		g.running.Wait()
		close(ended)
	}()
	WaitFor(ctx, ended, nil)
}

// WaitFor reports whether done closes before ctx ends or abort closes.
func WaitFor(ctx context.Context, done, abort <-chan struct{}) bool {
	if channels.IsClosed(done) {
		return true
	}
	select {
	case <-done:
	case <-abort:
	case <-ctx.Done():
	}
	return channels.IsClosed(done)
}
