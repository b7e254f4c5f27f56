package timers

import (
	"context"
	"errors"
	"fmt"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/tenure-operator/tenure/internal/backoff"
)

const (
	// writers is how many objects may have a request under way.
	writers = 16
	// writeTimeout is how long a dead connection can hold up one object's write.
	writeTimeout = 10 * time.Second
	// A write is retried after writeBackoff, doubling up to maxWriteBackoff.
	writeBackoff    = 250 * time.Millisecond
	maxWriteBackoff = 10 * time.Second
	// outagePause idles a worker that the server has failed, which bounds the rate over all objects.
	outagePause = 100 * time.Millisecond
	// restorePause bounds the rate of a fight with another writer that removes the finalizer.
	restorePause = time.Second
	// conflictTries is how often a write is rebased at once before it backs off.
	conflictTries = 4
	// uncachedTries ends the writes to an object that has left the cache along with its kind or the rights to it.
	uncachedTries = 10
)

var errFinalizerRemoved = errors.New("another writer removed it; give each timer and daemon a Finalizer that nothing else uses")

var errFinalizerIgnored = errors.New("the server accepted the change, but the object does not show it; " +
	"check for a dry-run client, and for a webhook or a cache transform that changes finalizers")

// write is the job of the writes pool, and takes the lock itself.
func (s *session[T]) write(w *writes[T], _ instant) instant {
	s.mu.Lock()
	defer s.mu.Unlock()
	t, now := w.task, s.realClock.Now()
	if t.writes != w || !w.pending || w.busy || w.retryAt > now.Elapsed || s.state == StateInactive {
		return now
	}
	s.writes.Remove(w, now)
	w.busy = true
	s.activeWrites++
	err := s.writeAll(w)
	s.activeWrites--
	w.busy = false
	s.notifyProgress()
	if t.writes != w || s.state == StateInactive {
		return s.realClock.Now()
	}

	if errors.Is(err, errGone) {
		w.final, err = true, nil
	}
	if err == nil {
		w.failures, w.retryAt = 0, 0
	} else {
		w.failures++
		w.retryAt = s.realClock.Now().Elapsed + backoff.Exponential{Initial: writeBackoff, Max: maxWriteBackoff}.Jittered(w.failures)
		forbidden := apierrors.IsForbidden(err)
		if forbidden && s.state == StateStopping || (forbidden || apierrors.IsNotFound(err)) && !t.cached && w.failures >= uncachedTries {
			w.final = true
		}
		s.lastError = err
		s.logLater(t.obj, err, "Write failed", "failures", w.failures, "givingUp", w.final)
	}
	s.setWriteError(t, err)
	s.advance(t, s.clock.Now())

	if err != nil && !isOutdated(err) && !apierrors.IsForbidden(err) {
		s.mu.Unlock()
		backoff.Sleep(s.ctx, outagePause)
		s.mu.Lock()
	}
	return s.realClock.Now()
}

// writeAll tries each kind of write even if another fails: a status that cannot land must not hold up a deletion.
func (s *session[T]) writeAll(w *writes[T]) error {
	var errs []error
	attempt := func(what string, errorCount interface{ Inc() }, write func(context.Context, *writes[T]) error) {
		if w.task.writes != w || errors.Is(errors.Join(errs...), errGone) {
			return
		}
		ctx, cancel := context.WithTimeout(s.flush, writeTimeout)
		defer cancel()
		if err := write(ctx, w); err != nil {
			errs = append(errs, fmt.Errorf("%s: %w", what, err))
			if !errors.Is(err, errGone) {
				errorCount.Inc()
			}
		}
	}

	if w.confirm {
		attempt("checking that the cache is fresh", s.metrics.readErrors, s.confirmFresh)
	}
	if w.sent != nil || w.queued != nil {
		attempt("writing the status", s.metrics.statusErrors, s.writeStatus)
	}
	// A run that returned meanwhile gets its status written before the finalizer lets the object go.
	if needed, _ := s.finalizerChange(w.task); needed && (w.queued == nil || len(errs) > 0) {
		attempt("writing the finalizer", s.metrics.finalizerErrors, s.writeFinalizer)
	}
	return errors.Join(errs...)
}

// unlocked makes a request with the lock released.
func unlocked[V any](mu *mutex, request func() (V, error)) (V, error) {
	mu.Unlock()
	defer mu.Lock()
	return request()
}

// confirmFresh keeps a new holder from repeating a run whose record its cache has not yet received.
func (s *session[T]) confirmFresh(ctx context.Context, w *writes[T]) error {
	obj := w.task.obj
	live, err := unlocked(&s.mu, func() (T, error) { return readLive(ctx, s.api, s.kind, obj) })
	if err != nil {
		return err
	}
	s.learn(w, live)
	w.confirm, w.behind, w.task.unconfirmed = false, w.isAhead, false
	return nil
}

// writeStatus takes one request if the cache is current. Otherwise it reads the object and rebases the edits.
func (s *session[T]) writeStatus(ctx context.Context, w *writes[T]) (err error) {
	for try := range conflictTries {
		// Only the server knows whether an earlier request landed.
		live := try > 0 || w.sent != nil
		if err = s.tryStatus(ctx, w, live); live && isRefused(err) {
			// It can never land, and would take every later edit down with it.
			w.sent = nil
			return fmt.Errorf("the change is dropped: %w", err)
		}
		if !isOutdated(err) || w.task.writes != w {
			break
		}
	}
	return err
}

func (s *session[T]) tryStatus(ctx context.Context, w *writes[T], live bool) error {
	obj := w.task.state().obj
	// stored is the status that the patch is for, and typed the same as the Go type shows it.
	var stored fields
	typed, err := unlocked(&s.mu, func() (_ fields, err error) {
		if live {
			if obj, stored, err = s.api.readStatus(ctx, obj); err != nil {
				return nil, err
			}
		}
		return statusOf(obj)
	})
	if err != nil {
		return err
	}
	if live {
		// What an earlier request has landed drops out of the edit, and runs must go on seeing it.
		s.learn(w, obj)
	} else {
		stored = typed
	}

	edit := newStatusEdit(stored, w.queued.onto(w.sent.onto(stored)))
	if edit != nil {
		edit.after = completed(edit.after, stored, typed)
	}
	if w.sent, w.queued = edit, nil; edit == nil {
		return nil
	}

	written, err := unlocked(&s.mu, func() (T, error) {
		if live {
			return s.api.patchStatusFields(ctx, obj, edit)
		}
		return s.api.patchStatusAtVersion(ctx, obj, edit)
	})
	if err == nil {
		w.sent = nil
		s.learn(w, written)
	}
	return err
}

// writeFinalizer needs nothing from the cache, which may have dropped the object's namespace.
func (s *session[T]) writeFinalizer(ctx context.Context, w *writes[T]) (err error) {
	t := w.task
	for range conflictTries {
		obj := t.state().obj
		// That an object no longer matches is the cache's word, which may be out of date.
		if unmatched := t.cached && !t.wanted && obj.GetDeletionTimestamp() == nil; w.unsure || unmatched {
			var matches bool
			live, err := unlocked(&s.mu, func() (T, error) {
				live, err := readLive(ctx, s.api, s.kind, obj)
				matches = err == nil && unmatched && s.judge(live).unwanted == nil
				return live, err
			})
			if err != nil {
				return err
			}
			s.learn(w, live)
			w.unsure, w.behind, obj = false, w.behind || matches && w.isAhead, live
		}
		needed, add := s.finalizerChange(t)
		if !needed || t.writes != w {
			return nil
		}

		if add != s.hasFinalizer(obj) {
			w.unsure = true
			obj, err = unlocked(&s.mu, func() (T, error) { return s.api.patchFinalizer(ctx, obj, add) })
			if isOutdated(err) && t.writes == w {
				continue
			}
			if err != nil {
				return err
			}
			s.learn(w, obj)
			// Removing the last finalizer deletes the object, and gives it no newer version to learn from.
			w.unsure, w.final = false, !add && obj.GetDeletionTimestamp() != nil && len(obj.GetFinalizers()) == 0
		}
		// Taken for a success, this would be sent again at once.
		if needed, addNow := s.finalizerChange(t); needed && addNow == add && !w.final && t.writes == w {
			w.unsure = true
			return errFinalizerIgnored
		}
		return nil
	}
	return err
}
