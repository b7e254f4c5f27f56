package timers

import (
	"github.com/tenure-operator/tenure/internal/seam"
	"github.com/tenure-operator/tenure/pkg/timers/internal/task"
)

// watchClosedLocked ends a task whose watch has closed.
func (s *scheduler[T]) watchClosedLocked(t *taskEntry[T], why seam.Departure, now instant) {
	s.noteDepartureLocked(t, why == seam.CacheStopped, now)
	if why != seam.CacheStopped {
		s.uncacheLocked(t, task.AfterNamespaceLeft(why), ErrNamespaceLeft, now)
	} else if s.ctx.Err() == nil { // during a stop, runs keep their grace
		mayRun := t.Live() || t.writes != nil && t.writes.IsBehind()
		s.uncacheLocked(t, t.presence.AfterCacheStopped(s.cache.Departure(t.obj.GetNamespace()), mayRun), ErrLeftCache, now)
	}
}

// deletedFromCacheLocked ends a task after a Delete event. A cache with a selector sends the same event for an
// object that stops matching, so there only the server can tell.
func (s *scheduler[T]) deletedFromCacheLocked(t *taskEntry[T], now instant) {
	s.noteDepartureLocked(t, false, now)
	if !s.cache.MayFilter() || t.obj.GetDeletionTimestamp() != nil {
		s.uncacheLocked(t, t.presence.AfterDelete(), ErrDeleted, now)
		return
	}
	if s.opts.Finalizer != "" {
		t.writes.DoubtFinalizer() // an earlier holder's write may have landed out of the cache's sight
	}
	if r := t.run; t.Live() && r != nil && !r.ended {
		go func() { r.ctx.cancel(s.whyLeftCache(r.obj)) }()
	}
	s.uncacheLocked(t, t.presence.AfterDelete(), nil, now)
}

// whyLeftCache needs the lock released. In doubt it does not say that the object was deleted.
func (s *scheduler[T]) whyLeftCache(obj T) error {
	deleted, err := s.api.IsDeleted(s.flush, obj)
	if deleted {
		return ErrDeleted
	}
	if err != nil {
		s.metrics.readErrors.Inc()
	}
	return ErrLeftCache
}
