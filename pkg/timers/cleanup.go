package timers

import (
	"fmt"
	"time"

	"github.com/tenure-operator/tenure/internal/seam"
	"github.com/tenure-operator/tenure/pkg/timers/internal/task"
	"github.com/tenure-operator/tenure/pkg/timers/internal/writeback"
)

// cleanup is how far [Options.OnDelete] has come for one object.
type cleanup struct {
	failures int32
	retryAt  time.Duration
	done     bool
	// err is that of the last failure.
	err error
}

// needsCleanupLocked reports whether OnDelete must succeed before the task's finalizer goes.
func (s *scheduler[T]) needsCleanupLocked(t *taskEntry[T]) bool {
	if c := s.cleanups[t]; s.opts.OnDelete == nil || t.Live() || t.writes == nil || c != nil && c.done {
		return false
	}
	return t.writes.HoldsDeletion() && t.presence.FinalizerGoal(s.cache.Departure(t.obj.GetNamespace())) != writeback.Leave
}

// cleanupDueLocked returns when to call OnDelete, if at all. No pause, window or limiter holds up a deletion.
func (s *scheduler[T]) cleanupDueLocked(t *taskEntry[T]) (due time.Duration, ok bool) {
	if !s.needsCleanupLocked(t) {
		s.endCleanupFailureLocked(t)
		return 0, false
	}
	if s.cleanups[t] == nil {
		s.cleanups[t] = &cleanup{retryAt: 1} // before any backlog of slots
	}
	return s.cleanups[t].retryAt, true
}

// claimCleanupLocked returns the run in which a worker calls OnDelete, if that is due. A daemon's gets a goroutine.
func (s *scheduler[T]) claimCleanupLocked(t *taskEntry[T], now instant) *run[T] {
	if s.state != StateActive || t.run != nil {
		return nil
	}
	if due, ok := s.cleanupDueLocked(t); !ok || due > now.Elapsed {
		s.advanceLocked(t, now)
		return nil
	}
	leave, ok := s.admit(t.obj)
	if !ok {
		s.pool.Put(t, now.Elapsed+admissionRetry, now)
		return nil
	}
	r := &run[T]{task: t, obj: t.obj, scheduled: now.Time, attempt: s.cleanups[t].failures + 1, cause: CauseDeletion, cleansUp: true, uncached: !t.presence.IsCached()}
	s.beginRunLocked(r, leave, now)
	if s.daemon == nil {
		return r
	}
	// The watchdog is off for daemons.
	r.abandon = time.AfterFunc(s.opts.StuckAfter, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		if t.run == r {
			s.reportStuckLocked(r, fmt.Errorf("OnDelete: %w after %v", ErrStuck, s.opts.StuckAfter))
		}
	})
	s.launchDaemonLocked(r, t.viewLocked(), now)
	return nil
}

// cleanUp needs the lock released.
func (s *scheduler[T]) cleanUp(r *run[T], obj T) error {
	if r.uncached && s.api.HasLost(&r.ctx, obj, s.opts.Finalizer) {
		return nil // somebody has removed the finalizer, and no event will end the retries
	}
	return s.opts.OnDelete(seam.WithCleanUpIn(&r.ctx, obj.GetNamespace()), obj)
}

// finishCleanupLocked retries any failure, without limit: giving up would hold the object for ever, in silence.
func (s *scheduler[T]) finishCleanupLocked(r *run[T], f *task.Failure, now instant) {
	c := s.cleanups[r.task]
	switch {
	case f != nil && (s.work.Err() != nil || s.state == StateInactive):
		s.metrics.cancelled.Inc()
	case c == nil, r.ended: // the term is over, or the object has been replaced
	case f == nil:
		s.metrics.succeeded.Inc()
		c.done = true
	default:
		s.countFailure(f)
		err := fmt.Errorf("OnDelete: %w", f.Err)
		s.setLastError(err)
		s.logAboutRun(r, err, "Clean-up failed, so the finalizer stays", "attempt", r.attempt)
		if c.failures == 0 {
			s.countLocked(counts{failing: 1})
			s.recordEventLocked(r.obj, task.ReasonFailing, err)
		}
		c.failures, c.err = r.attempt, err
		delay := s.policy.Backoff.Delay(int(r.attempt))
		if f.RetryAfter > 0 {
			delay = f.RetryAfter
		}
		c.retryAt = now.Elapsed + min(delay, farFuture)
	}
}

func (s *scheduler[T]) endCleanupFailureLocked(t *taskEntry[T]) {
	if c := s.cleanups[t]; c != nil && c.failures > 0 {
		c.failures = 0
		s.countLocked(counts{failing: -1})
	}
}
