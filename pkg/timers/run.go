package timers

import (
	"context"
	"errors"
	"fmt"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tenure-operator/tenure/internal/usercode"
	"github.com/tenure-operator/tenure/pkg/timers/internal/slots"
	"github.com/tenure-operator/tenure/pkg/timers/internal/statusedit"
	"github.com/tenure-operator/tenure/pkg/timers/internal/writeback"
)

// runTask is the job of the runs pool, and takes the lock itself.
func (s *scheduler[T]) runTask(t *task[T], now instant) instant {
	s.mu.Lock()
	for wait := s.holdForWritesLocked(t, now); wait != nil; wait = s.holdForWritesLocked(t, now) {
		s.mu.Unlock()
		wait()
		now = s.clock.Now()
		s.mu.Lock()
	}
	r, state := s.startRunLocked(t, now)
	s.mu.Unlock()
	if r == nil {
		return now
	}
	result := s.execute(r, state)
	s.mu.Lock()
	s.finishRunLocked(r, &result)
	s.mu.Unlock()
	return result.ended
}

// startRunLocked returns the run that the worker is to execute, if any.
func (s *scheduler[T]) startRunLocked(t *task[T], now instant) (r *run[T], state writeback.View[T]) {
	// The task may have changed since the pool took it from the queue.
	if s.state != StateActive || !t.live || !s.mayRunLocked(t) {
		return nil, state
	}
	if s.opts.PatchStatus && !s.mayStart() { // it may have waited for writes
		s.advanceLocked(t, now)
		return nil, state
	}
	r, due := s.claimLocked(t, now)
	if r == nil {
		return nil, state
	}
	s.metrics.lateness.Observe(max(now.Elapsed-due, 0).Seconds())
	if s.daemon != nil {
		s.launchDaemonLocked(r, t.viewLocked(), now)
		return nil, state
	}
	if s.watchdog.Deadline() == 0 {
		s.watchdog.Set(r.started + s.opts.StuckAfter)
	}
	if s.opts.PatchStatus {
		return r, t.writes.BeginRun()
	}
	return r, t.viewLocked()
}

// claimLocked claims the task for a run, and returns when that was due. It returns nil if there is to be none.
func (s *scheduler[T]) claimLocked(t *task[T], now instant) (r *run[T], due time.Duration) {
	if _, jumped := t.timing.Realigned(now.Time); jumped {
		s.planLocked(t, now) // the slot was planned by a wall clock that has since jumped
		return nil, 0
	}
	due, ok := s.nextRunLocked(t, now)
	if !ok || due > now.Elapsed {
		s.advanceLocked(t, now) // the wall clock was set back
		return nil, 0
	}

	r = &run[T]{scheduler: s, task: t, obj: t.obj, started: s.realAt(now), attempt: 1, scheduled: now.Time, next: t.slot}
	forced, retry := t.forced, t.failure != nil && t.failure.retryAt != 0
	if t.failure != nil {
		r.attempt += t.failure.failures
	}
	t.run, t.forced = r, false
	s.running.add(r)
	if s.opts.Timeout > 0 {
		r.timeout = s.joinTimeoutLocked(r.started)
	}

	skip := false
	switch {
	case !t.slot.IsZero() && !t.slot.After(now.Time):
		s.takeSlotLocked(r, now)
		due = max(due, now.Deadline(r.scheduled), t.seen)
		skip = !forced && !retry && s.opts.MaxLateness > 0 && now.Time.Sub(r.scheduled) > s.opts.MaxLateness
		if skip {
			s.metrics.skipped.Inc()
			s.logLocked(t.obj, nil, "Skipping a slot that is too late", "slot", r.scheduled)
		}
	case retry && !forced:
		r.scheduled = t.failure.slot
	}

	// takeSlotLocked may have released the lock.
	if skip || r.ended || slots.IsUserCode(t.timing.Schedule) && !s.mayStart() {
		s.releaseRunLocked(r, now)
		return nil, 0
	}
	return r, due
}

// takeSlotLocked makes the last slot that is due the task's anchor.
func (s *scheduler[T]) takeSlotLocked(r *run[T], now instant) {
	t := r.task
	timing, slot := t.timing, t.slot
	if i, ok := timing.Schedule.(slots.Interval); ok && !i.Waits && timing.History == slots.NoHistory && t.delay+s.opts.Idle+s.opts.Spread == 0 {
		// Counting from first sight would make objects that queued for their first run queue at every slot.
		slot = now.Time
	}
	if slots.IsUserCode(timing.Schedule) {
		s.mu.Unlock()
		slot = timing.Latest(slot, now.Time, s.opts.Spread)
		s.mu.Lock()
	} else {
		slot = timing.Latest(slot, now.Time, s.opts.Spread)
	}
	r.scheduled = slot
	if r.ended || s.state == StateInactive {
		return
	}
	if _, ok := timing.Schedule.(slots.Interval); ok && timing.History == slots.Recorded {
		slot = now.Time.Add(slot.Sub(now.Time)) // the same time, with a monotonic reading from here on
	}
	t.timing = t.timing.WithRun(slot)
	if t.failure != nil {
		t.failure.retries = 0
	}
	r.next = s.planLocked(t, now)
}

// outcome is what a run came to.
type outcome struct {
	edit *statusedit.Edit
	// failure is nil for a success.
	failure *runError
	ended   instant
}

// execute runs the function. Like call, it needs the lock released.
func (s *scheduler[T]) execute(r *run[T], state writeback.View[T]) outcome {
	edit, err := s.call(r, state)
	now := s.clock.Now()
	took := s.realAt(now) - r.started
	s.metrics.duration.Observe(took.Seconds())
	var exceeded time.Duration
	if r.timeout != nil && r.started+took >= r.timeout.deadline {
		exceeded = s.opts.Timeout
	}
	f := classify(err, exceeded)
	if f != nil {
		s.warnOfUnit("RetryAfter", f.retryAfter)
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
		r.logger().V(5).Info("Running", "scheduled", r.scheduled, "attempt", r.attempt)
	}
	if !s.opts.PatchStatus {
		return nil, s.fn(r, obj)
	}

	before, err := s.api.StatusOf(obj)
	if err != nil {
		return nil, err
	}
	err = usercode.Call(func() error { return s.fn(r, obj) })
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
		s.metrics.succeeded.Inc()
		if current && t.failure != nil {
			s.recordSuccessLocked(t)
		}
	case !current || s.work.Err() != nil || s.daemon != nil && s.ctx.Err() != nil:
		s.metrics.cancelled.Inc()
		if f.panicked {
			s.logLocked(r.obj, f.err, "Run panicked after it was cancelled")
		}
	default:
		s.recordFailureLocked(r, f, now)
	}
	s.releaseRunLocked(r, now)
}

// releaseRunLocked frees the task for its next run.
func (s *scheduler[T]) releaseRunLocked(r *run[T], now instant) {
	t := r.task
	r.cancel(context.Canceled)
	if r.timeout != nil {
		s.leaveTimeoutLocked(r.timeout)
	}
	s.running.remove(r)
	s.notifyProgressLocked()
	if r.abandon != nil {
		r.abandon.Stop()
	}
	if r.stuck {
		s.metrics.stuck.Dec()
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
	// While runs follow one another, leaving the watchdog set is cheaper than setting it for each.
	if s.running.size == 0 {
		if due, ok := s.runs.Earliest(); !ok || due > s.watchdog.Deadline() || !s.clock.IsReal() {
			s.watchdog.Stop()
		}
	}
}

// cancelRunLocked disowns the result of the task's run, if there is one, and ends it unless cause is nil.
func (s *scheduler[T]) cancelRunLocked(t *task[T], cause error) {
	r := t.run
	if r == nil || r.ended {
		return
	}
	if r.ended = true; cause != nil {
		r.cancel(cause)
	}
	if s.daemon != nil {
		s.abandonLaterLocked(r)
	}
}

// findStuck is the watchdog's ring, and takes the lock itself.
func (s *scheduler[T]) findStuck() {
	s.mu.Lock()
	defer s.mu.Unlock()
	now := s.realClock.Now()
	for r := range s.running.all {
		switch at := r.started + s.opts.StuckAfter; {
		case s.state == StateInactive:
			return
		case at > now.Elapsed:
			s.watchdog.Set(at)
			return
		default:
			s.reportStuckLocked(r, fmt.Errorf("%w after %v", ErrStuck, s.opts.StuckAfter))
		}
	}
}

// runList is the runs under way, oldest first. Unlike a map, it costs a run next to nothing.
type runList[T client.Object] struct {
	oldest, newest *run[T]
	size           int
}

func (l *runList[T]) add(r *run[T]) {
	if r.older = l.newest; r.older == nil {
		l.oldest = r
	} else {
		r.older.newer = r
	}
	l.newest = r
	l.size++
}

func (l *runList[T]) remove(r *run[T]) {
	if r.older == nil {
		l.oldest = r.newer
	} else {
		r.older.newer = r.newer
	}
	if r.newer == nil {
		l.newest = r.older
	} else {
		r.newer.older = r.older
	}
	r.older, r.newer = nil, nil
	l.size--
}

func (l *runList[T]) all(yield func(*run[T]) bool) {
	for r := l.oldest; r != nil && yield(r); {
		r = r.newer
	}
}
