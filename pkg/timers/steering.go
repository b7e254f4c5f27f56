package timers

import (
	"time"

	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tenure-operator/tenure/internal/controls"
	"github.com/tenure-operator/tenure/pkg/timers/internal/task"
)

// The annotations that [Options.Controls] obeys.
const (
	// PausedAnnotation is "true", or the names of timers with commas. No run of those starts for the object.
	// A value that is not understood pauses every timer.
	PausedAnnotation = controls.PausedKey
	// RunNowAnnotation is any text, which may follow "timers=NAME,NAME;". Each new value gives one run,
	// and none of the last eight gives another.
	RunNowAnnotation = controls.RunNowKey
)

// acceptDelay lets a quick run answer its request with one write.
const acceptDelay = 250 * time.Millisecond

// obeyLocked acts on a change of the object's annotations.
func (s *scheduler[T]) obeyLocked(t *taskEntry[T], change task.ControlChange, now instant) {
	s.reportControlsLocked(t.obj, change)
	if change.Paused {
		s.interruptDaemonLocked(t, ErrSuspended, now)
	}
	if change.Requested {
		s.interruptDaemonLocked(t, ErrRequested, now)
	}
	if change.Withdrawn != "" {
		t.writes.SetRecord(controls.NewRecord(change.Withdrawn, controls.Withdrawn, "", now.Time), 0)
	}
	if change.Missing != "" && t.writes.ShowsRecord() && !t.isAnswering() {
		t.writes.SetRecord(change.Missing, t.RestoreDelay())
	}
	if change.Answered {
		s.noteChange()
	}
	s.countPausedLocked(t)
}

// awaitEndOfPauseLocked ends a pause whose time is up. Until then the task waits as it would for a window.
func (s *scheduler[T]) awaitEndOfPauseLocked(t *taskEntry[T], now instant) {
	if t.EndPauseIfOver(now) {
		s.obeyLocked(t, task.ControlChange{Unpaused: true}, now)
		s.wakeLocked(t.obj, false)
	} else if until := t.PausedUntil(); !until.IsZero() {
		s.awaitOpeningLocked(t, now.Deadline(t.Slot()), until, now)
	}
}

// pauseOf returns the pause that the object's annotations have in force.
func (e *engine[T]) pauseOf(obj client.Object) (_ controls.PauseEntry, ok bool) {
	pauses, _ := controls.ReadPauses(obj.GetAnnotations()) // the task reports a bad value
	pause, ok := pauses.Of(e.opts.Name)
	return pause, ok && !pause.IsOver(e.now())
}

func (e *engine[T]) now() time.Time {
	if e.opts.Clock != nil {
		return e.opts.Clock.Now()
	}
	return time.Now()
}

// isAnswering reports whether the task's record is about to speak of a run that is under way.
func (t *taskEntry[T]) isAnswering() bool {
	return t.run != nil && t.run.steered != nil && t.run.steered.request != "" && !t.run.answered
}

// interruptDaemonLocked cancels a daemon that is running, and makes it due again.
func (s *scheduler[T]) interruptDaemonLocked(t *taskEntry[T], cause error, now instant) {
	if s.daemon != nil && t.run != nil && !t.run.ended {
		t.Restart(now)
		s.cancelRunLocked(t, cause)
	}
}

// acceptLocked tells whoever has asked for a run that it will come.
func (s *scheduler[T]) acceptLocked(t *taskEntry[T], now instant) {
	if !t.Live() || t.awaitsWrites || !s.mayStart() {
		return
	}
	if request, ok := t.AcceptRequest(); ok {
		t.writes.SetRecord(controls.NewRecord(request, controls.Accepted, "", now.Time), acceptDelay)
		t.awaitsWrites = t.writes.AwaitRecordIfMany()
	}
}

// answerLocked records the result of a run that was asked for. An empty one means that it was interrupted.
func (s *scheduler[T]) answerLocked(r *run[T], result controls.Result, message string, now instant) {
	t := r.task
	if r.steered == nil || r.steered.request == "" || r.answered || s.state == StateInactive || t.obj.GetUID() != r.obj.GetUID() {
		return
	}
	r.answered = true
	if result == "" {
		t.RequestInterrupted(r.steered.request)
		return
	}
	var delay time.Duration
	if s.ticks != nil {
		delay = acceptDelay // the reconciles that the request and its run cause must not conflict with the record
		if !s.seesReconciles.Load() {
			result = controls.Enqueued
		}
	}
	s.logAboutRun(r, nil, "Handled a request for a run", "result", result)
	t.RequestAnswered(r.steered.request)
	if !t.Requested() { // otherwise the record is about a newer request already
		t.writes.SetRecord(controls.NewRecord(r.steered.request, result, message, now.Time), delay)
	}
}

// takeTokenLocked reports whether the task's limiter lets it run. If not, its turn puts it in the pool again.
func (s *scheduler[T]) takeTokenLocked(t *taskEntry[T]) bool {
	if limiter := t.Settings().Limiter; limiter != nil {
		t.awaitsToken = !s.tokens.Take(t, limiter, t.Requested())
		return !t.awaitsToken
	}
	s.leaveLineLocked(t)
	return true
}

func (s *scheduler[T]) leaveLineLocked(t *taskEntry[T]) {
	if t.awaitsToken {
		t.awaitsToken = false
		s.tokens.Leave(t)
	}
}

func (e *engine[T]) setNextRun(key types.NamespacedName, at time.Time) error {
	return e.withTask(key, func(s *scheduler[T], t *taskEntry[T]) { s.setNextRunLocked(t, at) })
}

func (s *scheduler[T]) setNextRunLocked(t *taskEntry[T], at time.Time) {
	if t.SetNextRun(at) {
		s.noteChange()
	}
	s.planLocked(t, s.clock.Now())
}
