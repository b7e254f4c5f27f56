package timers

import (
	"slices"
	"time"

	"github.com/tenure-operator/tenure/pkg/timers/internal/slots"
)

// wallClockPoll is how often the wall clock is read while a slot depends on it. Go's timers count
// monotonic time, which stands still while the machine sleeps and ignores a clock that is set.
const wallClockPoll = 45 * time.Second

// watchWallClockLocked starts the polling, unless the task's slots depend only on the time between them.
func (s *scheduler[T]) watchWallClockLocked(t *task[T], now instant) {
	if s.pollingWallClock || s.state != StateActive {
		return
	}
	switch t.timing.Schedule.(type) {
	case nil, slots.Once, slots.Invalid:
		return
	case slots.Interval:
		if s.opts.LastRun == nil && s.opts.Spread == 0 {
			return
		}
	}
	s.pollingWallClock = true
	s.wallClockAlarm.Set(now.Elapsed + wallClockPoll)
}

// pollWallClock is the ring of wallClockAlarm.
func (s *scheduler[T]) pollWallClock() {
	s.followWallClock()
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.pollingWallClock = s.state == StateActive && s.live > 0; s.pollingWallClock {
		s.wallClockAlarm.Set(s.clock.Now().Elapsed + wallClockPoll)
	}
}

// followWallClock plans every task again if the wall clock has jumped.
func (s *scheduler[T]) followWallClock() {
	s.runs.Resync()
	var tasks []*task[T]
	s.mu.Lock()
	if now := s.clock.Now(); slots.WallStep(s.lastWallStep, now.Time) != 0 {
		s.lastWallStep = now.Time
		tasks = slices.Collect(s.allTasksLocked)
	}
	s.mu.Unlock()

	// One task at a time, so that a slow Schedule does not keep the other tasks from running.
	for _, t := range tasks {
		s.mu.Lock()
		if s.state == StateActive && t.live {
			s.planLocked(t, s.clock.Now())
		}
		s.mu.Unlock()
	}
}
