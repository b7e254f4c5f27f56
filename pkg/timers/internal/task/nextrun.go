package task

import "time"

// nextRun is a time that takes the place of the next slot.
type nextRun struct {
	at time.Time
	// served is the last such time that has had its run, and recorded the last that the object showed.
	served, recorded time.Time
	// ranLast is true if served was what the last run was for.
	ranLast bool
}

// setNextRun replaces the next slot, or with the zero time restores it. A time that has just had its run
// gives no other, so a reconciler can set the same one again and again.
func (s *steering) setNextRun(at time.Time) {
	if s.next == nil {
		s.next = &nextRun{}
	}
	s.next.at = at.Round(0)
	if at.Equal(s.next.served) {
		s.next.at = time.Time{}
	}
}

// readNextRun takes in the next run and the last run that the object records.
func (s *steering) readNextRun(at, lastRun time.Time) {
	if s.next == nil && at.IsZero() {
		return
	}
	if s.next == nil || !at.Equal(s.next.recorded) {
		s.setNextRun(at)
		s.next.recorded = at
	}
	if records(lastRun, at) && s.next.at.Equal(s.next.recorded) {
		s.takeNextRun()
	}
}

// nextRunAt returns the time that replaces the next slot, or zero.
func (s *steering) nextRunAt() time.Time {
	if s == nil || s.next == nil {
		return time.Time{}
	}
	return s.next.at
}

// takeNextRun reports whether a time replaced the next slot, and notes that it has had its run.
func (s *steering) takeNextRun() bool {
	if s.nextRunAt().IsZero() {
		return false
	}
	s.next.served, s.next.at = s.next.at, time.Time{}
	return true
}

// records reports whether lastRun shows that the run for at has been made. It is false if at is zero.
func records(lastRun, at time.Time) bool {
	if lastRun.Nanosecond() == 0 {
		at = at.Truncate(time.Second) // a metav1.Time has dropped the fraction
	}
	return !at.IsZero() && !lastRun.Before(at)
}
