package nsselector

import (
	"context"
	"errors"

	logf "sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/tenure-operator/tenure/internal/channels"
	"github.com/tenure-operator/tenure/internal/term"
)

var errNotStarted = errors.New("nsselector: the cache has not started")

// Start runs the cache until ctx ends. No API error ends it.
func (c *selectorCache) Start(ctx context.Context) error {
	if c.startCalled.Swap(true) {
		return errors.New("nsselector: the cache was started before")
	}
	s := c.s
	ctx = logf.IntoContext(ctx, logf.FromContext(ctx).WithName("nsselector"))
	c.retain(ctx)
	running, cancel := context.WithCancelCause(context.WithoutCancel(ctx))
	s.group.Go(func() {
		if err := c.fixed.Start(running); err != nil {
			s.group.Log.Error(err, "The cache of cluster-scoped kinds failed")
		}
	})
	s.group.Go(func() {
		if c.fixed.WaitForCacheSync(running) {
			close(c.fixedReady)
		}
	})

	channels.WaitFor(ctx, c.failed.Done(), nil)
	cancel(term.Cause(ctx))
	c.release(ctx)
	return context.Cause(c.failed)
}

// retain starts the core with the first of its caches.
func (c *core) retain(ctx context.Context) {
	s := c.s
	s.mu.Lock()
	defer s.mu.Unlock()
	c.running++
	if channels.IsClosed(c.started) {
		return
	}
	s.group.Log.SetOutput(logf.FromContext(ctx))
	ctx, c.cancel = context.WithCancelCause(context.WithoutCancel(ctx))
	c.stores.Start(ctx)
	c.ctx, c.selectionID = ctx, s.set.SelectionID()
	close(c.started)
	s.set.Start(ctx, c.stores, c.builtin, c.drains.NewDrainer)
	c.drains.Start(ctx)
	s.metrics.track(c)
}

// release stops the core with the last of its caches, whose context has ended.
func (c *core) release(ctx context.Context) {
	s := c.s
	s.mu.Lock()
	c.running--
	last := c.running == 0 && !s.set.Stopped()
	if last {
		// The membership stops first, so that closing the watches changes no state.
		s.set.Stop()
	}
	s.mu.Unlock()
	if !last {
		return
	}
	defer s.metrics.forget(c)
	waitForHandlers := c.stores.Stop()
	close(c.stopped)
	c.cancel(term.Cause(ctx))

	// A handler that hangs, or a stock reflector in backoff, must not hold up the exit.
	grace, giveUp := context.WithTimeout(context.WithoutCancel(ctx), term.DefaultGrace)
	defer giveUp()
	waitForHandlers(grace)
	s.group.Wait(grace)
	s.group.Log.Flush(grace)
}

// WaitForCacheSync returns true once every namespace has synced or failed, which takes a bounded
// time: a manager cannot even stop before then. Reads are safe, since they check for themselves.
func (c *selectorCache) WaitForCacheSync(ctx context.Context) bool {
	if !channels.WaitFor(ctx, c.s.set.Known(), c.stopped) {
		return false
	}
	for _, inf := range c.stores.Informers() {
		if !inf.WaitForSync(ctx) && (ctx.Err() != nil || c.s.set.Stopped()) {
			return false
		}
	}

	// The stock cache waits for ever on a kind that is refused.
	bounded, cancel := context.WithTimeout(ctx, c.s.opts.SyncTimeout)
	defer cancel()
	return c.fixed.WaitForCacheSync(bounded) || ctx.Err() == nil
}
