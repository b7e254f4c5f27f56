package listwatch

import (
	"context"
	"sync"

	"github.com/tenure-operator/tenure/internal/channels"
)

// Tasks is a sync.WaitGroup that starts nothing once Wait has been called. The zero value is ready.
type Tasks struct {
	mu      sync.Mutex
	stopped bool
	running sync.WaitGroup
}

// Go runs fn in a goroutine. It never blocks, so it may be called under a lock.
func (g *Tasks) Go(fn func()) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if !g.stopped {
		g.running.Go(fn)
	}
}

// Wait returns once all goroutines have ended, or ctx has.
func (g *Tasks) Wait(ctx context.Context) {
	g.mu.Lock()
	g.stopped = true
	g.mu.Unlock()

	ended := make(chan struct{})
	go func() {
		g.running.Wait()
		close(ended)
	}()
	channels.WaitFor(ctx, ended, nil)
}
