package timers

import (
	"slices"

	"github.com/tenure-operator/tenure/pkg/timers/internal/schedule"
)

// followWallClock plans every task again if the wall clock has jumped since the last call. Go's timers would not
// notice: they count monotonic time, which stands still while the machine sleeps and ignores a clock that is set.
func (s *scheduler[T]) followWallClock() {
	s.pool.Resync()
	// One task at a time, so that a slow Schedule does not keep the other tasks from running.
	for _, t := range s.tasksIfClockJumped() {
		s.mu.Lock()
		if s.state == StateActive && t.Live() {
			s.planLocked(t, s.clock.Now())
		}
		s.mu.Unlock()
	}
}

func (s *scheduler[T]) tasksIfClockJumped() []*taskEntry[T] {
	s.mu.Lock()
	defer s.mu.Unlock()
	now := s.clock.Now().Time
	if schedule.WallStep(s.clockBaseline, now) == 0 {
		return nil
	}
	s.clockBaseline = now
	return slices.Collect(s.allTasksLocked)
}
