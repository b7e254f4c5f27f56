package schedule

import "time"

// Schedule has the same method as the public timers.Schedule.
type Schedule interface {
	Next(after time.Time) time.Time
}

// Interval is a schedule whose slots lie a fixed time apart.
type Interval struct {
	Period time.Duration
	// FromReturn counts the period from the end of a run, not from its slot.
	FromReturn bool
	// Waits puts the first slot one period after the object is first seen, not at once.
	Waits bool
}

// Next returns the time one period later.
func (i Interval) Next(after time.Time) time.Time { return after.Add(i.Period) }

// PeriodOf returns zero unless s is an [Interval].
func PeriodOf(s Schedule) time.Duration {
	interval, _ := s.(Interval)
	return interval.Period
}

// Once has a single slot, when the object is first seen. Daemons and timers with only Idle use it,
// and forget their history in order to run again.
type Once struct{}

// Next returns the zero time.
func (Once) Next(time.Time) time.Time { return time.Time{} }

// Invalid takes the place of a schedule that could not be made.
type Invalid struct{ Err error }

// Next returns the zero time.
func (Invalid) Next(time.Time) time.Time { return time.Time{} }

// IsUserCode reports whether s is the adopter's own, so that its Next may block, panic or call back.
func IsUserCode(s Schedule) bool {
	switch s.(type) {
	case nil, Interval, Once, Invalid, *calendar:
		return false
	default:
		return true
	}
}
