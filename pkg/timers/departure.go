package timers

import (
	"context"
	"errors"
	"time"

	"github.com/tenure-operator/tenure/internal/seam"
	"github.com/tenure-operator/tenure/pkg/timers/internal/writeback"
)

// deletionCheckTimeout is how long a run goes on while the server is asked why its object left the cache.
const deletionCheckTimeout = 2 * time.Second

// maxDeletionChecks is how many such questions may be under way.
const maxDeletionChecks = 16

// departure says why the namespace is not selected, if it is not.
func (s *session[T]) departure(namespace string) seam.Departure {
	if scope, ok := s.scope.(seam.DepartureScope); ok {
		return scope.Departure(namespace)
	}
	if s.selected(namespace) {
		return seam.NotDeparted
	}
	return seam.Deselected
}

// departed ends a task whose watch has closed.
func (s *session[T]) departed(t *task[T], why seam.Departure, now instant) {
	if why != seam.CacheStopped {
		t.keepsFinalizer = why == seam.HandedOver
		s.uncache(t, ErrNamespaceLeft, now)
	} else if s.ctx.Err() == nil { // during a stop, runs keep their grace
		t.keepsFinalizer = t.live || !s.mayRemoveFinalizer(t) || t.writes != nil && t.writes.IsBehind()
		s.uncache(t, ErrLeftCache, now)
	}
}

// vanished ends a task after a Delete event. A cache with a selector sends the same event for an
// object that stops matching, so there only the server can tell.
func (s *session[T]) vanished(t *task[T], now instant) {
	if !s.filtered || t.obj.GetDeletionTimestamp() != nil {
		s.uncache(t, ErrDeleted, now)
		return
	}
	if s.opts.Finalizer != "" {
		t.writes.DoubtFinalizer() // an earlier holder's write may have landed out of the cache's sight
	}
	if r := t.run; t.live && r != nil && !r.ended {
		go func() { r.cancel(s.whyVanished(r.obj)) }()
	}
	s.uncache(t, nil, now)
}

// whyVanished needs the lock released. In doubt it does not say that the object was deleted.
func (s *session[T]) whyVanished(obj T) error {
	ctx, cancel := context.WithTimeout(s.flush, deletionCheckTimeout)
	defer cancel()
	if s.deletionChecks.Acquire(ctx, 1) != nil {
		return ErrLeftCache
	}
	defer s.deletionChecks.Release(1)

	live, err := s.api.Read(ctx, obj)
	if errors.Is(err, writeback.ErrGone) || err == nil && live.GetDeletionTimestamp() != nil {
		return ErrDeleted
	}
	if err != nil {
		s.metrics.readErrors.Inc()
	}
	return ErrLeftCache
}
