package timers

import (
	"errors"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tenure-operator/tenure/internal/checkpoint"
	"github.com/tenure-operator/tenure/pkg/timers/internal/duequeue"
	"github.com/tenure-operator/tenure/pkg/timers/internal/task"
	"github.com/tenure-operator/tenure/pkg/timers/internal/writeback"
)

// taskEntry is the scheduler's record of one name. It passes from an object to its replacement, which is what keeps
// their runs apart, and is dropped once nothing is left to do.
//
// There may be millions, so what most tasks do not need is behind pointers, or in maps of the scheduler.
type taskEntry[T client.Object] struct {
	duequeue.Item
	// Task decides when the object runs. It is live while the object is wanted and its namespace is selected.
	task.Task
	scheduler *scheduler[T]
	// obj is the cache's own object.
	obj T
	run *run[T]
	// writes is nil unless the timer writes.
	writes *writeback.Object[T]

	presence task.Presence
	// awaitsWrites is true while the state of its writes forbids a run, and awaitsToken while it is in a limiter's line.
	awaitsWrites, awaitsToken bool
	countedAsPaused           bool
	lastRun                   lastRun
}

func (s *scheduler[T]) allTasksLocked(yield func(*taskEntry[T]) bool) {
	for _, names := range s.tasks {
		for _, t := range names {
			if !yield(t) {
				return
			}
		}
	}
}

// arrival is how an event has brought an object.
type arrival uint8

const (
	updated arrival = iota
	added
	listed // in the informer's first list
)

// observeLocked brings a task in line with a new state of its object.
func (s *scheduler[T]) observeLocked(obj T, v *task.Evaluation, c task.Change, how arrival, now instant) {
	s.wakeLocked(obj, false)
	t := s.tasks[obj.GetNamespace()][obj.GetName()]
	switch {
	case t == nil && s.writer.MayHideFinalizer(obj, how == listed):
		t = s.newTaskLocked(obj)
		s.trackWritesLocked(t, obj)
		t.writes.DoubtFinalizer()
	case t == nil && v.Unwanted != nil && !s.writer.HasFinalizer(obj):
		return
	case t == nil:
		t = s.newTaskLocked(obj)
		s.trackWritesLocked(t, obj)
	case t.obj.GetUID() != obj.GetUID():
		s.endTaskLocked(t, ErrDeleted)
		s.cancelRunLocked(t, ErrDeleted) // a call of OnDelete
		s.endCleanupFailureLocked(t)
		s.trackWritesLocked(t, obj)
		t.Reset(&s.policy)
		delete(s.cleanups, t)
	}
	ownWrite := t.writes != nil && t.writes.Observe(obj)
	t.obj, t.presence = obj, task.Observed(v.Unwanted == nil)

	// Selected is asked under the lock, so that a deselection either shows here or finds this task.
	switch {
	case v.Unwanted != nil:
		s.endTaskLocked(t, v.Unwanted)
	case !s.cache.Selected(obj.GetNamespace()):
		s.endTaskLocked(t, ErrNamespaceLeft)
		s.obeyLocked(t, t.Evaluated(&s.policy, v, now), now)
	case !t.Live():
		var start checkpoint.Start
		if how != updated {
			start = s.startOfLocked(obj, v, how == listed, now)
		}
		s.beginTaskLocked(t, now)
		t.ResumeRequests(start.Requests)
		s.obeyLocked(t, t.Evaluated(&s.policy, v, now), now)
		s.resumeLocked(t, &start, how == added && s.isNew(obj), now)
	default:
		if t.Fingerprint() != v.Fingerprint() || c.Edit && s.policy.ReadsSchedule && t.HasUserSchedule() {
			s.noteChange()
		}
		s.noteEditLocked(t, c, ownWrite, now)
		s.obeyLocked(t, t.Evaluated(&s.policy, v, now), now)
	}
	s.planLocked(t, now)
}

func (s *scheduler[T]) newTaskLocked(obj T) *taskEntry[T] {
	t := &taskEntry[T]{scheduler: s, obj: obj}
	t.Reset(&s.policy)
	names := s.tasks[obj.GetNamespace()]
	if names == nil {
		names = map[string]*taskEntry[T]{}
		s.tasks[obj.GetNamespace()] = names
	}
	names[obj.GetName()] = t
	return t
}

func (s *scheduler[T]) noteEditLocked(t *taskEntry[T], c task.Change, ownWrite bool, now instant) {
	restart, outdated := t.Updated(&s.policy, c, ownWrite, now)
	if restart {
		s.cancelRunLocked(t, ErrChanged)
	}
	if outdated && t.run != nil {
		t.run.outdated = true
	}
}

func (s *scheduler[T]) beginTaskLocked(t *taskEntry[T], now instant) {
	t.Begin(&s.policy, t.obj, now)
	t.lastRun = 0
	s.countLocked(counts{tasks: 1})
	s.countPausedLocked(t)
}

// endTaskLocked finishes a task for good. If its object comes back, it starts afresh. With a nil cause, the
// caller must cancel the run.
func (s *scheduler[T]) endTaskLocked(t *taskEntry[T], cause error) {
	if !t.Live() {
		return
	}
	s.cancelRunLocked(t, cause)
	delete(s.waitingTicks, t)
	if cause != nil && !errors.Is(cause, ErrDeleted) && t.WaitsForSlots(&s.policy) {
		s.noteChange() // if it comes back, it must not be owed the slots in between
	}
	delta := counts{tasks: -1}
	if wasFailing := t.End(&s.policy); wasFailing {
		delta.failing = -1
	}
	s.countLocked(delta)
	s.countPausedLocked(t)
}

// uncacheLocked ends a task whose object the informer will say no more about. The object may still exist,
// so its finalizer and status are still written.
func (s *scheduler[T]) uncacheLocked(t *taskEntry[T], state task.Presence, cause error, now instant) {
	t.presence = state
	if t.writes != nil {
		t.writes.Uncache()
	}
	s.endTaskLocked(t, cause)
	s.advanceLocked(t, now)
}
