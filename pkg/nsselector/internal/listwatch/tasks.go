package listwatch

import (
	"context"
	"sync"

	"github.com/tenure-operator/tenure/internal/channels"
)

// tasks is a sync.WaitGroup that starts nothing once Wait has been called. The zero value is ready.
type tasks struct {
	mu      sync.Mutex
	stopped bool
	running sync.WaitGroup
}

// Go runs fn in a goroutine. It never blocks, so it may be called under a lock.
func (t *tasks) Go(fn func()) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if !t.stopped {
		t.running.Go(fn)
	}
}

// Wait returns once all goroutines have ended, or ctx has.
func (t *tasks) Wait(ctx context.Context) {
	t.mu.Lock()
	t.stopped = true
	t.mu.Unlock()

	ended := make(chan struct{})
	go func() {
		t.running.Wait()
		close(ended)
	}()
	channels.WaitFor(ctx, ended, nil)
}
