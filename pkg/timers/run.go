package timers

import (
	"errors"
	"fmt"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tenure-operator/tenure/internal/controls"
	"github.com/tenure-operator/tenure/internal/usercode"
	"github.com/tenure-operator/tenure/pkg/timers/internal/failure"
	"github.com/tenure-operator/tenure/pkg/timers/internal/runcontext"
	"github.com/tenure-operator/tenure/pkg/timers/internal/runlist"
	"github.com/tenure-operator/tenure/pkg/timers/internal/slots"
	"github.com/tenure-operator/tenure/pkg/timers/internal/statusedit"
	"github.com/tenure-operator/tenure/pkg/timers/internal/writeback"
)

// admissionRetry is how long a task waits after the owner has refused its run.
const admissionRetry = 100 * time.Millisecond

// run is one call of the function.
type run[T client.Object] struct {
	task *task[T]
	// obj names the object, which the task may since have replaced.
	obj             T
	scheduled, next time.Time
	// started is on the real clock.
	started time.Duration
	ctx     runcontext.Context[T]
	entry   runlist.Entry[*run[T]]
	// leave tells the owner that the run has returned.
	leave func()
	// steered is nil unless the run was asked for or is in a window.
	steered *steeredRun

	// The scheduler's lock guards these.
	abandon *time.Timer
	attempt int32
	// ended: the task no longer wants the result. outdated: the object was edited meanwhile.
	// answered: its request has been dealt with.
	ended, outdated, stuck, answered bool
}

type steeredRun struct {
	request      string
	windowCloses time.Time
}

func (r *run[T]) describe() Run {
	described := Run{Scheduled: r.scheduled, Next: r.next, Attempt: int(r.attempt)}
	if r.steered != nil {
		described.Request, described.WindowCloses = r.steered.request, r.steered.windowCloses
	}
	return described
}

// setNextRun is [SetNextRun].
func (r *run[T]) setNextRun(at time.Time) bool {
	s := r.task.scheduler
	s.mu.Lock()
	defer s.mu.Unlock()
	current := s.daemon == nil && r.task.run == r && !r.ended && s.state != StateInactive
	if current {
		s.setNextRunLocked(r.task, at)
	}
	return current
}

func (r *run[T]) key() types.NamespacedName { return client.ObjectKeyFromObject(r.obj) }

// runTask is the job of the worker pool. It returns the time at which it ended.
func (s *scheduler[T]) runTask(t *task[T], now instant) instant {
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

// startRun returns the run that the worker is to execute, if any, and a current reading of the clock.
func (s *scheduler[T]) startRun(t *task[T], now instant) (r *run[T], view writeback.View[T], _ instant) {
	s.mu.Lock()
	defer s.mu.Unlock()

	// 1. Wait while status writes lag.
	for wait := s.holdForWritesLocked(t, now); wait != nil; wait = s.holdForWritesLocked(t, now) {
		s.mu.Unlock()
		wait()
		now = s.clock.Now()
		s.mu.Lock()
	}

	// 2. Claim the task, so that no other run of it can start.
	forced := t.isForced()
	retrySlot, retry := t.failure.Retry()
	r, due := s.claimLocked(t, now)
	if r == nil {
		return nil, view, now
	}

	// 3. Find the slot that the run serves, and plan the next.
	proceed := true
	switch timing, slot := t.timing, t.slot; {
	case !slot.IsZero() && !slot.After(now.Time):
		if t.steering.TakeNextRun() {
			slot = now.Time // it is not one of the schedule's, so those count from here
		}
		if slots.IsUserCode(timing.Schedule) {
			s.mu.Unlock()
			s.takeSlot(r, timing.Latest(slot, now.Time, s.opts.Spread), now)
			s.mu.Lock()
			proceed = !r.ended && s.wouldAdmit(r.obj) // the Lease may have expired meanwhile
		} else {
			s.takeSlotLocked(r, s.latestSlotLocked(t, slot, now), now)
		}
		due = max(due, now.Deadline(r.scheduled), t.seen)
		if !forced && !retry && s.opts.MaxLateness > 0 && now.Time.Sub(r.scheduled) > s.opts.MaxLateness {
			proceed = false
			s.metrics.Skipped.Inc()
			s.tokens.PassOn(t.steering.Settings().Limiter)
			s.logLocked(t.obj, nil, "Skipping a slot that is too late", "slot", r.scheduled)
		}
	case retry && !forced:
		r.scheduled = retrySlot
	}
	if !proceed {
		s.answerLocked(r, "", "", now)
		s.releaseRunLocked(r, now)
		return nil, view, now
	}

	// 4. Hand the run to its own goroutine or to the worker.
	s.metrics.Lateness.Observe(max(now.Elapsed-due, 0).Seconds())
	if s.daemon != nil {
		s.answerLocked(r, controls.Started, "", now)
		s.launchDaemonLocked(r, t.viewLocked(), now)
		return nil, view, now
	}
	if s.opts.PatchStatus {
		return r, t.writes.BeginRun(), now
	}
	return r, t.viewLocked(), now
}

// claimLocked claims the task for a run, and returns when that was due. It returns nil if there is to be none.
func (s *scheduler[T]) claimLocked(t *task[T], now instant) (r *run[T], due time.Duration) {
	// The task may have changed since the pool took it from the queue.
	if s.state != StateActive || !t.live || !s.mayRunLocked(t) {
		return nil, 0
	}
	if _, jumped := t.timing.Realigned(now.Time); jumped {
		s.planLocked(t, now) // the slot was planned by a wall clock that has since jumped
		return nil, 0
	}
	due, ok := s.nextRunLocked(t, now)
	if !ok || due > now.Elapsed {
		s.advanceLocked(t, now) // the wall clock was set back
		return nil, 0
	}
	leave, ok := s.admit(t.obj)
	if !ok {
		s.pool.Put(t, now.Elapsed+admissionRetry, now)
		return nil, 0
	}
	if t.steering != nil && !s.takeTokenLocked(t) {
		leave()
		return nil, 0
	}

	r = &run[T]{leave: leave, task: t, obj: t.obj, started: s.realAt(now), attempt: 1, scheduled: now.Time, next: t.slot}
	r.attempt += t.failure.Failures()
	t.run, t.forced = r, false
	if t.steering != nil {
		if steered := (steeredRun{t.steering.TakeRequest(), t.steering.Closing(now.Time)}); steered != (steeredRun{}) {
			r.steered = new(steered)
		}
	}
	s.running.Add(&r.entry, r, r.started)
	r.ctx.Begin(s.contexts, t.obj, r, r.started)
	return r, due
}

// latestSlotLocked returns the last slot that is due, for a task with one of this package's schedules.
func (s *scheduler[T]) latestSlotLocked(t *task[T], slot time.Time, now instant) time.Time {
	if i, ok := t.timing.Schedule.(slots.Interval); ok && !i.Waits && t.timing.History == slots.NoHistory && t.steering.Settings().Delay+s.opts.Idle+s.opts.Spread == 0 {
		// Counting from first sight would make objects that queued for their first run queue at every slot.
		slot = now.Time
	}
	return t.timing.Latest(slot, now.Time, s.opts.Spread)
}

// takeSlot is takeSlotLocked for an adopter's Schedule. When it returns, the deferred plan has set r.next.
func (s *scheduler[T]) takeSlot(r *run[T], slot time.Time, now instant) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.takeSlotLocked(r, slot, now)
}

// takeSlotLocked records that the run serves slot, and plans the task's next slot from there.
func (s *scheduler[T]) takeSlotLocked(r *run[T], slot time.Time, now instant) {
	t := r.task
	r.scheduled = slot
	if r.ended || s.state == StateInactive {
		return
	}
	if _, ok := t.timing.Schedule.(slots.Interval); ok && t.timing.History == slots.Recorded {
		slot = now.Time.Add(slot.Sub(now.Time)) // the same time, with a monotonic reading from here on
	}
	t.timing = t.timing.WithRun(slot)
	t.failure.SlotBegan()
	s.planAfterLocked(t, r, now)
}

// outcome is the result of a run.
type outcome struct {
	edit *statusedit.Edit
	// failure is nil for a success.
	failure *failure.Result
	ended   instant
}

// execute runs the function. Like call, it needs the lock released.
func (s *scheduler[T]) execute(r *run[T], state writeback.View[T]) outcome {
	edit, err := s.call(r, state)
	now := s.clock.Now()
	took := s.realAt(now) - r.started
	s.metrics.Duration.Observe(took.Seconds())
	var exceeded time.Duration
	if r.ctx.TimedOut(r.started + took) {
		exceeded = s.opts.Timeout
	}
	f := failure.Classify(err, exceeded)
	if f != nil {
		s.units.Check("RetryAfter", f.RetryAfter)
	}
	return outcome{edit: edit, failure: f, ended: now}
}

func (s *scheduler[T]) call(r *run[T], state writeback.View[T]) (edit *statusedit.Edit, err error) {
	if s.enqueue != nil {
		s.enqueue(r.key())
		return nil, nil
	}
	defer usercode.Recover(&err)
	obj, err := s.resolve(state)
	if err != nil {
		return nil, err
	}
	if s.verbose {
		r.ctx.Logger().V(5).Info("Running", "scheduled", r.scheduled, "attempt", r.attempt)
	}
	if !s.opts.PatchStatus {
		return nil, s.fn(&r.ctx, obj)
	}

	before, err := s.api.StatusOf(obj)
	if err != nil {
		return nil, err
	}
	err = usercode.Call(func() error { return s.fn(&r.ctx, obj) })
	after, statusErr := s.api.StatusOf(obj)
	if statusErr != nil {
		return nil, errors.Join(err, statusErr)
	}
	return statusedit.Diff(before, after), err
}

// finishRunLocked records the outcome of a run.
func (s *scheduler[T]) finishRunLocked(r *run[T], result *outcome) {
	t, edit, f, now := r.task, result.edit, result.failure, result.ended
	current := t.run == r && !r.ended && s.state != StateInactive
	if s.opts.PatchStatus && s.state != StateInactive && t.obj.GetUID() == r.obj.GetUID() {
		t.writes.EndRun(edit)
	}

	switch {
	case f == nil:
		s.metrics.Succeeded.Inc()
		if s.enqueue != nil {
			s.answerLocked(r, controls.Enqueued, "", now)
		} else {
			s.answerLocked(r, controls.Succeeded, "", now)
		}
		if current {
			s.recordSuccessLocked(t)
		}
	case !current || s.work.Err() != nil || s.daemon != nil && s.ctx.Err() != nil:
		s.metrics.Cancelled.Inc()
		s.answerLocked(r, "", "", now)
		if f.Panicked {
			s.logLocked(r.obj, f.Err, "Run panicked after it was cancelled")
		}
	default:
		s.answerLocked(r, controls.Failed, f.Message, now)
		s.recordFailureLocked(r, f, now)
	}
	s.releaseRunLocked(r, now)
}

// releaseRunLocked frees the task for its next run.
func (s *scheduler[T]) releaseRunLocked(r *run[T], now instant) {
	t := r.task
	r.ctx.End()
	idle := s.running.Remove(&r.entry)
	r.leave()
	s.notifyProgressLocked()
	if r.abandon != nil {
		r.abandon.Stop()
	}
	if r.stuck {
		s.metrics.Stuck.Dec()
		s.logLocked(r.obj, nil, "Stuck run has returned")
	}
	if t.run != r {
		s.abandoned--
		return
	}

	t.run = nil
	if i, ok := t.timing.Schedule.(slots.Interval); ok && i.FromReturn && !r.ended && s.state != StateInactive {
		t.timing = t.timing.WithRun(now.Time)
		s.planLocked(t, now)
	} else {
		s.advanceLocked(t, now)
	}
	if idle {
		due, queued := s.pool.Earliest()
		s.running.Rest(due, queued && s.clock.IsReal()) // the list is on the real clock
	}
}

// cancelRunLocked discards the result of the task's run, if there is one, and cancels it unless cause is nil.
func (s *scheduler[T]) cancelRunLocked(t *task[T], cause error) {
	r := t.run
	if r == nil || r.ended {
		return
	}
	if r.ended = true; cause != nil {
		r.ctx.Cancel(cause)
	}
	if s.daemon != nil {
		s.abandonLaterLocked(r)
	}
}

// reportOverdue is called for a timer's run that has outlasted Options.StuckAfter.
func (s *scheduler[T]) reportOverdue(r *run[T]) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if r.task.run == r && s.state != StateInactive {
		s.reportStuckLocked(r, fmt.Errorf("%w after %v", ErrStuck, s.opts.StuckAfter))
	}
}
