package timers

import (
	"fmt"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tenure-operator/tenure/internal/controls"
	"github.com/tenure-operator/tenure/internal/usercode"
	"github.com/tenure-operator/tenure/pkg/timers/internal/statusedit"
	"github.com/tenure-operator/tenure/pkg/timers/internal/task"
	"github.com/tenure-operator/tenure/pkg/timers/internal/writeback"
)

// run is one call of the function.
type run[T client.Object] struct {
	task *taskEntry[T]
	// obj names the object, which the task may since have replaced.
	obj             T
	scheduled, next time.Time
	id              runID
	cause           Cause
	// started is on the real clock.
	started time.Duration
	ctx     runContext[T]
	// leave tells the owner that the run has returned.
	leave func()
	// steered is nil unless the run was asked for or is in a window.
	steered *steeredRun

	// The scheduler's lock guards these.
	older, newer *run[T]
	abandon      *time.Timer
	attempt      int32
	// ended is true once the task no longer wants the result, and outdated if the object was edited meanwhile.
	ended, outdated bool
	// stuck is true once it was reported for not returning, and answered once its request has been dealt with.
	stuck, answered bool
	// servesSlot is true if scheduled is a slot that has had no run before.
	servesSlot bool
	// cleansUp is true for a call of OnDelete, and uncached if the cache no longer shows its object.
	cleansUp, uncached bool
}

type steeredRun struct {
	request      string
	windowCloses time.Time
}

// Describe implements [RunFrom].
func (r *run[T]) Describe() Run {
	described := Run{ID: r.id.String(), Cause: r.cause, Scheduled: r.scheduled, Next: r.next, Attempt: int(r.attempt)}
	if r.steered != nil {
		described.Request, described.WindowCloses = r.steered.request, r.steered.windowCloses
	}
	return described
}

// SetNextRun implements the function of that name.
func (r *run[T]) SetNextRun(at time.Time) bool {
	s := r.task.scheduler
	s.mu.Lock()
	defer s.mu.Unlock()
	current := s.daemon == nil && !r.cleansUp && r.task.run == r && !r.ended && s.state != StateInactive
	if current {
		s.setNextRunLocked(r.task, at)
	}
	return current
}

func (r *run[T]) key() types.NamespacedName { return client.ObjectKeyFromObject(r.obj) }

// runTask is the job of the worker pool. It returns the time at which it ended.
func (s *scheduler[T]) runTask(t *taskEntry[T], now instant) instant {
	r, view, now := s.startRun(t, now)
	if r == nil {
		return now
	}
	result := s.execute(r, view)
	s.mu.Lock()
	s.finishRunLocked(r, &result)
	s.mu.Unlock()
	return result.ended
}

// outcome is the result of a run.
type outcome struct {
	edit *statusedit.Edit
	// failure is nil for a success.
	failure *task.Failure
	ended   instant
}

// execute runs the function. Like call, it needs the lock released.
func (s *scheduler[T]) execute(r *run[T], state writeback.View[T]) outcome {
	edit, err := s.call(r, state)
	now := s.clock.Now()
	took := s.realAt(now) - r.started
	s.metrics.duration.Observe(took.Seconds())
	var exceeded time.Duration
	if r.ctx.timedOut(r.started + took) {
		exceeded = s.opts.Timeout
	}
	f := task.Classify(err, exceeded)
	if f != nil {
		s.checkUnit("RetryAfter", f.RetryAfter)
	}
	return outcome{edit: edit, failure: f, ended: now}
}

func (s *scheduler[T]) call(r *run[T], state writeback.View[T]) (edit *statusedit.Edit, err error) {
	defer usercode.Recover(&err)
	obj, err := s.resolve(state)
	if err != nil {
		return nil, err
	}
	if r.cleansUp {
		return nil, s.cleanUp(r, obj)
	}
	if s.verbose {
		r.ctx.logger().V(5).Info("Running", "cause", string(r.cause), "scheduled", r.scheduled, "attempt", r.attempt)
	}
	if !s.opts.PatchStatus {
		return nil, s.fn(&r.ctx, obj)
	}
	return s.api.EditBy(obj, func() error { return s.fn(&r.ctx, obj) })
}

// finishRunLocked records the outcome of a run.
func (s *scheduler[T]) finishRunLocked(r *run[T], result *outcome) {
	t, edit, f, now := r.task, result.edit, result.failure, result.ended
	current := t.run == r && !r.ended && s.state != StateInactive
	if s.opts.PatchStatus && !r.cleansUp && s.state != StateInactive && t.obj.GetUID() == r.obj.GetUID() {
		t.writes.EndRun(edit)
	}

	switch {
	case r.cleansUp:
		s.finishCleanupLocked(r, f, now)
	case f == nil:
		s.metrics.succeeded.Inc()
		s.answerLocked(r, controls.Succeeded, "", now)
		if !t.IsOrdinary(&s.policy) {
			s.noteChange()
		}
		if current {
			t.noteResult(runSucceeded, now)
			s.recordSuccessLocked(t)
		} else if s.daemon != nil && t.obj.GetUID() == r.obj.GetUID() {
			t.noteResult(runCancelled, now) // a daemon may return nil when it is told to stop
		}
	case !current || s.work.Err() != nil || (s.daemon != nil || s.ticks != nil) && s.ctx.Err() != nil:
		s.reportCancelledLocked(r, f)
		if t.obj.GetUID() == r.obj.GetUID() {
			t.noteResult(runCancelled, now)
		}
		s.takeBackLocked(r, now)
	default:
		s.answerLocked(r, controls.Failed, f.Err.Error(), now)
		t.noteResult(runFailed, now)
		s.recordFailureLocked(r, f, now)
		s.noteChange()
	}
	s.releaseRunLocked(r, now)
}

// takeBackLocked is for a run that has no result. Its slot and its request are still owed one.
func (s *scheduler[T]) takeBackLocked(r *run[T], now instant) {
	s.answerLocked(r, "", "", now)
	if t := r.task; r.servesSlot && t.run == r && !r.ended && s.state != StateInactive {
		t.Owe(r.scheduled)
		s.planLocked(t, now)
	}
}

// releaseRunLocked frees the task for its next run.
func (s *scheduler[T]) releaseRunLocked(r *run[T], now instant) {
	t := r.task
	r.ctx.end()
	s.running.remove(r)
	r.leave()
	s.notifyProgressLocked()
	if r.abandon != nil {
		r.abandon.Stop()
	}
	if r.stuck {
		s.metrics.stuck.Dec()
		s.logAboutRun(r, nil, "Stuck run has returned")
	}
	if t.run != r {
		s.abandoned--
		return
	}

	t.run = nil
	if !r.ended && s.state != StateInactive && t.EndRun(now) {
		s.planLocked(t, now)
	} else {
		s.advanceLocked(t, now)
	}
	if s.running.size == 0 {
		due, queued := s.pool.Earliest()
		s.running.rest(due, queued && s.clock.IsReal()) // the list is on the real clock
	}
}

// cancelRunLocked discards the result of the task's run, if there is one, and cancels it unless cause is nil.
func (s *scheduler[T]) cancelRunLocked(t *taskEntry[T], cause error) {
	r := t.run
	if r == nil || r.ended {
		return
	}
	r.ended = true
	if cause != nil {
		r.ctx.cancel(cause)
	}
	if s.daemon != nil {
		s.abandonLaterLocked(r)
	}
}

// reportOverdue reports the runs that have outlasted Options.StuckAfter.
func (s *scheduler[T]) reportOverdue() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, r := range s.running.overdue(s.realClock.Now().Elapsed) {
		s.reportStuckLocked(r, fmt.Errorf("%w after %v", ErrStuck, s.opts.StuckAfter))
	}
}
