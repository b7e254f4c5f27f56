package timers

import "slices"

// pollWallClock checks the wall clock, and asks for another poll while there are tasks.
func (s *scheduler[T]) pollWallClock() {
	s.followWallClock()
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.state == StateActive && s.counts.tasks > 0 {
		s.wallClock.RequestPoll(s.clock.Now())
	}
}

// followWallClock plans every task again if the wall clock has jumped.
func (s *scheduler[T]) followWallClock() {
	s.pool.Resync()
	if !s.wallClock.Jumped() {
		return
	}
	s.mu.Lock()
	tasks := slices.Collect(s.allTasksLocked)
	s.mu.Unlock()

	// One task at a time, so that a slow Schedule does not keep the other tasks from running.
	for _, t := range tasks {
		s.mu.Lock()
		if s.state == StateActive && t.Live() {
			s.planLocked(t, s.clock.Now())
		}
		s.mu.Unlock()
	}
}
