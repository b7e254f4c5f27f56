package timers

import (
	"time"

	"github.com/cespare/xxhash/v2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tenure-operator/tenure/pkg/timers/internal/changes"
	"github.com/tenure-operator/tenure/pkg/timers/internal/duequeue"
	"github.com/tenure-operator/tenure/pkg/timers/internal/evaluation"
	"github.com/tenure-operator/tenure/pkg/timers/internal/failure"
	"github.com/tenure-operator/tenure/pkg/timers/internal/slots"
	"github.com/tenure-operator/tenure/pkg/timers/internal/steering"
	"github.com/tenure-operator/tenure/pkg/timers/internal/writeback"
)

// task is the record of one name. It passes from an object to its replacement, which is what keeps
// their runs apart, and is dropped once nothing is left to do.
//
// There may be millions, so what most tasks do not need is behind pointers.
type task[T client.Object] struct {
	duequeue.Item
	scheduler *scheduler[T]
	// obj is the cache's own object.
	obj    T
	timing slots.Timing
	// slot is the upcoming slot, or zero.
	slot time.Time
	// seen is when the task began.
	seen time.Duration

	run     *run[T]
	failure *failure.State
	// steering is nil if only the schedule and failures decide when the task runs.
	steering *steering.State
	// writes is nil unless the timer writes, or has yet to check that the cache is fresh.
	writes *writeback.Object[T]

	// version counts the plans, so that a deferred one can tell whether it is still the latest.
	version uint16
	// cached: the informer has the object. wanted: it also matches and is not being deleted.
	// live: its namespace is selected too.
	cached, wanted, live bool
	// planning: a deferred plan is under way. forced: RunNow has asked for a run.
	planning, forced bool
	// heldBack is true if slot was put off by an initial delay or by Idle.
	heldBack bool
	// awaitsWrites is true while the state of its writes forbids a run, and awaitsToken while it is in a limiter's line.
	awaitsWrites, awaitsToken bool
	countedAsPaused           bool
	// keepsFinalizer is true if the object left the cache for a reason that is not the object's.
	keepsFinalizer bool
}

// isForced reports whether the next run does not wait for a slot, a retry or a window.
func (t *task[T]) isForced() bool { return t.forced || t.steering.Requested() }

func (s *scheduler[T]) allTasksLocked(yield func(*task[T]) bool) {
	for _, names := range s.tasks {
		for _, t := range names {
			if !yield(t) {
				return
			}
		}
	}
}

func (s *scheduler[T]) selected(namespace string) bool {
	return s.scope == nil || s.scope.Selected(namespace)
}

// observeLocked brings a task in line with a new state of its object.
func (s *scheduler[T]) observeLocked(obj T, v *evaluation.Result, c changes.Change, inInitialList bool, now instant) {
	t := s.tasks[obj.GetNamespace()][obj.GetName()]
	switch {
	case t == nil && s.writer.MayHideFinalizer(obj, inInitialList):
		t = s.newTaskLocked(obj)
		s.trackWritesLocked(t, obj, false)
		t.writes.DoubtFinalizer()
	case t == nil && v.Unwanted != nil && !s.writer.HasFinalizer(obj):
		return
	case t == nil:
		t = s.newTaskLocked(obj)
		s.trackWritesLocked(t, obj, inInitialList && v.Unwanted == nil && s.mayBeStale())
	case t.obj.GetUID() != obj.GetUID():
		s.endTaskLocked(t, ErrDeleted)
		s.trackWritesLocked(t, obj, false)
		t.timing, t.steering, c = slots.Timing{}, s.newSteering(), changes.Change{}
	}
	ownWrite := t.writes != nil && t.writes.Observe(obj)
	t.obj, t.cached, t.wanted, t.keepsFinalizer = obj, true, v.Unwanted == nil, false

	// Selected is asked under the lock, so that a deselection either shows here or finds this task.
	switch {
	case !t.wanted:
		s.endTaskLocked(t, v.Unwanted)
	case !s.selected(obj.GetNamespace()):
		s.endTaskLocked(t, ErrNamespaceLeft)
	case !t.live:
		s.beginTaskLocked(t, now)
	default:
		s.noteNoSlotDueLocked(t, now)
		s.noteChangeLocked(t, c, ownWrite, now)
	}

	if t.wanted {
		s.applyEvaluationLocked(t, v, now)
	}
	s.planLocked(t, now)
}

func (s *scheduler[T]) newTaskLocked(obj T) *task[T] {
	t := &task[T]{scheduler: s, obj: obj, steering: s.newSteering()}
	names := s.tasks[obj.GetNamespace()]
	if names == nil {
		names = map[string]*task[T]{}
		s.tasks[obj.GetNamespace()] = names
	}
	names[obj.GetName()] = t
	return t
}

// noteNoSlotDueLocked notes that no slot is waiting to run, if that is so. An edit of the schedule then brings no
// slot that lies in the past.
func (s *scheduler[T]) noteNoSlotDueLocked(t *task[T], now instant) {
	if s.opts.ScheduleFor != nil && !t.planning && !t.heldBack && (t.slot.IsZero() || t.slot.Round(0).After(now.Time)) {
		t.timing = t.timing.SettledAt(now.Time)
	}
}

func (s *scheduler[T]) applyEvaluationLocked(t *task[T], v *evaluation.Result, now instant) {
	if v.Err != nil {
		v.Schedule = slots.Invalid{Err: v.Err}
	}
	t.timing = t.timing.WithSchedule(v.Schedule).WithRecord(v.Record, now.At(t.seen))
	if t.steering != nil {
		s.steerLocked(t, v, now)
	}
}

func (s *scheduler[T]) noteChangeLocked(t *task[T], c changes.Change, ownWrite bool, now instant) {
	restart := s.daemon != nil && s.daemon.restartOnChange && c.Spec
	if c.Edit {
		t.steering.Edited(now.Elapsed)
	}
	if restart || c.Edit && s.opts.Idle > 0 && t.timing.Schedule == slots.Schedule(slots.Once{}) {
		t.timing = t.timing.WithoutHistory(now.At(t.seen))
	}
	if restart {
		s.cancelRunLocked(t, ErrChanged)
		t.failure.CancelRetry() // the new spec need not wait out the old one's backoff
	}
	if c.Edit || c.Unnumbered && !ownWrite {
		if t.run != nil {
			t.run.outdated = true
		}
		t.failure.Unpark()
	}
}

func (s *scheduler[T]) beginTaskLocked(t *task[T], now instant) {
	t.live, t.seen = true, now.Elapsed
	t.steering.Edited(now.Elapsed)
	if t.timing.History == slots.NoHistory {
		t.timing = t.timing.WithoutHistory(now.Time)
	}
	if s.opts.Spread > 0 {
		t.timing.Phase = uint32(xxhash.Sum64String(s.opts.Name+"/"+string(t.obj.GetUID())+"/"+t.obj.GetName()) >> 32)
	}
	s.live++
	s.metrics.Tasks.Inc()
	s.countPausedLocked(t)
}

// endTaskLocked finishes a task for good. If its object comes back, it starts afresh. With a nil cause, the
// caller must cancel the run.
func (s *scheduler[T]) endTaskLocked(t *task[T], cause error) {
	if !t.live {
		return
	}
	s.cancelRunLocked(t, cause)
	if t.failure.Reported() {
		s.countFailingLocked(-1)
	}
	t.live, t.forced, t.failure, t.slot = false, false, nil, time.Time{}
	// The last slot stands in for LastRun until the next event reads that again.
	if t.timing.History == slots.Ran {
		t.timing.History = slots.NoHistory
		if s.opts.LastRun != nil {
			t.timing.History = slots.Recorded
		}
	}
	s.live--
	s.metrics.Tasks.Dec()
	s.countPausedLocked(t)
}

// uncacheLocked ends a task whose object the informer will say no more about. The object may still exist,
// so its finalizer and status are still written.
func (s *scheduler[T]) uncacheLocked(t *task[T], cause error, now instant) {
	t.cached, t.wanted = false, false
	if t.writes != nil {
		t.writes.Uncache()
	}
	s.endTaskLocked(t, cause)
	s.advanceLocked(t, now)
}
