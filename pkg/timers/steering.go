package timers

import (
	"cmp"
	"fmt"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/tenure-operator/tenure/internal/controls"
	"github.com/tenure-operator/tenure/pkg/timers/internal/schedule"
	"github.com/tenure-operator/tenure/pkg/timers/internal/task"
)

// The annotations that [Options.Controls] obeys.
const (
	// PausedAnnotation is "true", or the names of timers with commas. No run of those starts for the object.
	PausedAnnotation = controls.PausedKey
	// RunNowAnnotation is any text, which may follow "timers=NAME,NAME;". Each new value gives one run.
	RunNowAnnotation = controls.RunNowKey
)

// acceptDelay lets a quick run answer its request with one write.
const acceptDelay = 250 * time.Millisecond

// Window is a recurring period in which runs may start or, with Deny, may not.
type Window struct {
	// Start is when each period begins, in the form of [Cron] or [CronWithSeconds], but not @every.
	Start string
	// Length is real time, also across a change of the clocks.
	Length time.Duration
	// Zone is that of Start. Default: UTC.
	Zone *time.Location
	// Deny keeps runs from starting, also within another window.
	Deny bool
}

// parseWindows returns nil for no windows. An error begins with the index of the one at fault.
func parseWindows(list []Window) (*schedule.Windows, error) {
	var parsed []schedule.Window
	for i, w := range list {
		window, err := schedule.ParseWindow(w.Start, w.Length, cmp.Or(w.Zone, time.UTC), w.Deny)
		if err != nil {
			return nil, fmt.Errorf("[%d].%w", i, err)
		}
		parsed = append(parsed, window)
	}
	return schedule.NewWindows(parsed), nil
}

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
	s.countPausedLocked(t)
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
	s.logAbout(r.obj, nil, "Handled a request for a run", "result", result)
	if !t.Requested() { // otherwise the record is about a newer request already
		t.writes.SetRecord(controls.NewRecord(r.steered.request, result, message, now.Time), 0)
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
	t.SetNextRun(at)
	s.planLocked(t, s.clock.Now())
}
