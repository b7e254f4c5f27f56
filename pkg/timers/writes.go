package timers

import (
	"time"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tenure-operator/tenure/pkg/timers/internal/duequeue"
)

// writes is what a task has to settle with the API server for one UID. It exists only while there is something.
// Requests go through a pool of their own, so that a slow server delays no run.
type writes[T client.Object] struct {
	duequeue.Item
	task *task[T]

	// ahead is a state from the server that the cache has not reached.
	ahead   T
	isAhead bool
	// sent was in a request that may or may not have landed. queued has not been in any.
	sent, queued *statusEdit
	// unsure is true from sending a change of the finalizer until its outcome is known.
	unsure bool
	// releasing is true while the finalizer is to be removed.
	releasing bool
	// confirm asks for a live read before the first run. behind holds that run, and the removal of a
	// finalizer, until the cache has caught up with what a live read has shown.
	confirm, behind bool
	// final is true once nothing can or need be written to this UID.
	final bool

	// pending is counted in the session. busy is true while a worker has the task.
	pending, busy bool
	failures      int
	retryAt       time.Duration
}

func (s *session[T]) writesOf(t *task[T]) *writes[T] {
	if t.writes == nil {
		t.writes = &writes[T]{task: t}
	}
	return t.writes
}

// learn takes in a state that the server has returned.
func (s *session[T]) learn(w *writes[T], obj T) {
	if w.task.writes != w {
		return
	}
	if isNewer(obj, w.task.state().obj) {
		w.ahead, w.isAhead = obj, true
	}
	s.learnFinalizer(w.task, obj)
}

// cacheShows takes in a state from the informer, and reports whether it may stem from the task's own write.
func (w *writes[T]) cacheShows(obj T) (own bool) {
	own = w.busy || w.sent != nil || w.isAhead && !isNewer(obj, w.ahead)
	if w.isAhead && !isNewer(w.ahead, obj) {
		var none T
		w.ahead, w.isAhead, w.behind = none, false, false
	}
	return own
}

func (s *session[T]) writesAllowRun(t *task[T]) bool {
	if w := t.writes; w != nil && (w.final || w.unsure || w.confirm || w.behind || w.isAhead && w.ahead.GetDeletionTimestamp() != nil) {
		return false
	}
	return s.opts.Finalizer == "" || s.hasFinalizer(t.state().obj)
}

// scheduleWrites queues the task for the writes pool if it has anything to write.
func (s *session[T]) scheduleWrites(t *task[T]) {
	needed, add := s.finalizerChange(t)
	s.noteFinalizer(t)
	if t.writes == nil && !needed {
		return
	}
	w := s.writesOf(t)
	if w.busy {
		return
	}
	now := s.realClock.Now()
	w.setReleasing(needed && !add)
	s.paceRestoring(t, needed && add, now)
	w.confirm = w.confirm && t.live && s.ctx.Err() == nil
	needed = !w.final && (needed || w.confirm || w.sent != nil || w.queued != nil)
	s.setPending(w, needed)

	switch due := s.writes.Deadline(w); {
	case needed && due != 0 && w.retryAt == 0 && due <= now.Elapsed: // it keeps its place in line
	case needed && w.retryAt != 0:
		s.writes.Put(w, w.retryAt, now)
	case needed:
		s.writes.Put(w, now.Elapsed, now)
	case w.unsure && !w.final && !t.keepsFinalizer, (t.cached || t.run != nil) && (w.isAhead || w.final), t.live && w.failures > 0:
		s.writes.Remove(w, now)
	default:
		s.dropWrites(t)
	}
}

func (s *session[T]) noteFinalizer(t *task[T]) {
	if t.live && s.hasFinalizer(t.state().obj) {
		t.hadFinalizer = true
	}
}

// paceRestoring puts off the write of a finalizer that another writer has removed.
func (s *session[T]) paceRestoring(t *task[T], adding bool, now instant) {
	if adding && t.hadFinalizer && !s.hasFinalizer(t.state().obj) {
		t.hadFinalizer, t.writes.retryAt = false, max(t.writes.retryAt, now.Elapsed+restorePause)
		s.logLater(t.obj, errFinalizerRemoved, "Restoring the finalizer")
	}
}

// setReleasing keeps a deletion from waiting out the backoff of another write.
func (w *writes[T]) setReleasing(releasing bool) {
	if releasing && !w.releasing {
		w.retryAt = 0
	}
	w.releasing = releasing
}

func (s *session[T]) dropWrites(t *task[T]) {
	if w := t.writes; w != nil {
		s.setPending(w, false)
		s.writes.Remove(w, s.realClock.Now())
		t.writes = nil
	}
}

func (s *session[T]) setPending(w *writes[T], pending bool) {
	switch {
	case pending && !w.pending:
		s.pendingWrites++
	case !pending && w.pending:
		s.pendingWrites--
		s.notifyProgress()
	}
	w.pending = pending
}
