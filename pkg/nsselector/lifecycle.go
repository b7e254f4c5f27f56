package nsselector

import (
	"context"
	"errors"

	"github.com/go-logr/logr"
	logf "sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/tenure-operator/tenure/internal/stop"
)

var (
	errNotStarted = errors.New("nsselector: the cache has not started")
	errStopped    = errors.New("nsselector: the cache has stopped")
)

// Start runs the cache until ctx ends. No API error ends it.
func (c *selectorCache) Start(ctx context.Context) error {
	s := c.s
	log := logf.FromContext(ctx).WithName("nsselector")
	running, cancel := context.WithCancelCause(logf.IntoContext(context.WithoutCancel(ctx), log))
	defer cancel(stop.ErrShuttingDown)
	if err := c.begin(running, log); err != nil {
		return err
	}
	s.metrics.track(s)
	defer s.metrics.forget(s)

	<-ctx.Done()
	listeners := s.end()
	cancel(stop.Cause(ctx))

	// A handler that hangs, or a stock reflector in backoff, must not hold up the exit.
	patience, giveUp := context.WithTimeout(context.WithoutCancel(ctx), stop.DefaultGrace)
	defer giveUp()
	for _, l := range listeners {
		l.queue.Wait(patience)
	}
	go func() {
		s.running.Wait()
		s.log.Flush(patience)
		giveUp()
	}()
	<-patience.Done()
	return nil
}

func (c *selectorCache) begin(ctx context.Context, log logr.Logger) error {
	s := c.s
	s.mu.Lock()
	defer s.mu.Unlock()
	if isClosed(s.started) {
		return errors.New("nsselector: the cache was started before")
	}
	s.ctx = ctx
	s.log.SetOutput(log)
	close(s.started)
	for _, inf := range s.informers {
		for _, l := range inf.listeners {
			l.startResync()
		}
	}
	namespaces := s.newDirectoryFeed()
	s.directory.feed = namespaces
	s.spawn(func() { namespaces.Run(ctx) })
	s.spawn(func() { s.api.watchers.WatchRoleBindings(ctx, s.api.builtin) })
	if s.opts.hasRecord() {
		s.spawn(s.watchRecord)
		if !s.setUp {
			s.log.Error(errNotSetUp, "The record of namespaces will not be written")
		}
	}
	s.spawn(func() {
		if err := c.fixed.Start(ctx); err != nil {
			s.log.Error(err, "The cache of cluster-scoped kinds failed")
		}
	})
	s.spawn(func() {
		if c.fixed.WaitForCacheSync(ctx) {
			close(s.fixedReady)
		}
	})
	return nil
}

// end stops every informer, and returns the listeners that may still be busy.
func (s *Selector) end() (listeners []*listener) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.stopped.Store(true)
	for _, inf := range s.informers {
		inf.stop()
		listeners = append(listeners, inf.listeners...)
	}
	return listeners
}

// WaitForCacheSync returns true once every namespace has synced or failed, which takes a bounded
// time: a manager cannot even stop before then. Reads are safe, since they check for themselves.
func (c *selectorCache) WaitForCacheSync(ctx context.Context) bool {
	s := c.s
	if !waitFor(ctx, s.started, nil) || !waitFor(ctx, s.known, s.ctx.Done()) {
		return false
	}
	for _, inf := range *s.informerList.Load() {
		if !inf.waitForSync(ctx) && (ctx.Err() != nil || s.stopped.Load()) {
			return false
		}
	}

	// The stock cache waits for ever on a kind that is refused.
	bounded, cancel := context.WithTimeout(ctx, s.opts.SyncTimeout)
	defer cancel()
	return c.fixed.WaitForCacheSync(bounded) || ctx.Err() == nil
}

func (i *informer) waitForSync(ctx context.Context) bool {
	return waitFor(ctx, i.synced.done, i.stopped)
}

// waitFor reports whether done closes before ctx ends or abort closes.
func waitFor(ctx context.Context, done, abort <-chan struct{}) bool {
	if isClosed(done) {
		return true
	}
	select {
	case <-done:
	case <-abort:
	case <-ctx.Done():
	}
	return isClosed(done)
}
