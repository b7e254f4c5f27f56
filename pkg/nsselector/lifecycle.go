package nsselector

import (
	"context"
	"errors"

	logf "sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/tenure-operator/tenure/internal/stop"
	"github.com/tenure-operator/tenure/pkg/nsselector/internal/membership"
	"github.com/tenure-operator/tenure/pkg/nsselector/internal/tasks"
)

var errNotStarted = errors.New("nsselector: the cache has not started")

// Start runs the cache until ctx ends. No API error ends it.
func (c *selectorCache) Start(ctx context.Context) error {
	if c.startCalled.Swap(true) {
		return errors.New("nsselector: the cache was started before")
	}
	s := c.s
	log := logf.FromContext(ctx).WithName("nsselector")
	s.log.SetOutput(log)
	running, cancel := context.WithCancelCause(logf.IntoContext(context.WithoutCancel(ctx), log))
	c.startParts(running)
	s.metrics.track(c)
	defer s.metrics.forget(c)

	// The membership stops first, so that closing the watches changes no state.
	<-ctx.Done()
	s.set.Stop()
	waitForHandlers := c.stores.Stop()
	close(c.stopped)
	cancel(stop.Cause(ctx))

	// A handler that hangs, or a stock reflector in backoff, must not hold up the exit.
	patience, giveUp := context.WithTimeout(context.WithoutCancel(ctx), stop.DefaultGrace)
	defer giveUp()
	waitForHandlers(patience)
	s.tasks.Wait(patience)
	s.log.Flush(patience)
	return nil
}

func (c *selectorCache) startParts(ctx context.Context) {
	s := c.s
	close(c.started)
	c.stores.Start()
	s.set.Start(ctx, membership.Wiring{
		Cache: c.stores, Client: c.api.builtin, Watchers: c.api.watchers, Tasks: &s.tasks, NewDrainer: c.drains.NewDrainer,
	})
	s.tasks.Go(func() { c.api.watchers.WatchRoleBindings(ctx, c.api.builtin) })
	if c.record != nil {
		c.record.CheckSetUp()
		s.tasks.Go(func() { c.record.Watch(ctx) })
	}
	s.tasks.Go(func() {
		if err := c.fixed.Start(ctx); err != nil {
			s.log.Error(err, "The cache of cluster-scoped kinds failed")
		}
	})
	s.tasks.Go(func() {
		if c.fixed.WaitForCacheSync(ctx) {
			close(c.fixedReady)
		}
	})
}

// WaitForCacheSync returns true once every namespace has synced or failed, which takes a bounded
// time: a manager cannot even stop before then. Reads are safe, since they check for themselves.
func (c *selectorCache) WaitForCacheSync(ctx context.Context) bool {
	if !tasks.WaitFor(ctx, c.s.set.Known(), c.stopped) {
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
