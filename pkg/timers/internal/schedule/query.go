package schedule

import "time"

// Query is a copy of all that decides an object's next slot, so that it can be answered with no lock held.
type Query struct {
	Timing Timing
	// Start is when the object was first seen, plus any initial delay if it has no history.
	Start  time.Time
	Spread time.Duration
	// Instead, unless it is zero, takes the place of a valid schedule's next slot, but not of one that is owed.
	Instead time.Time
	// NotBefore puts an earlier slot off.
	NotBefore time.Time
}

// Plan is the answer to a [Query].
type Plan struct {
	// Slot is zero for none.
	Slot time.Time
	// HeldBack is the slot that was put off until NotBefore, or zero.
	HeldBack time.Time
	Err      error
}

// Answer calls Schedule.Next.
func (q *Query) Answer() Plan {
	slot, err := q.Timing.upcoming(q.Start, q.Spread)
	if !q.Instead.IsZero() && err == nil && q.Timing.Schedule != nil && q.Timing.History != Owed {
		slot = q.Instead
	}
	if !slot.IsZero() && q.NotBefore.After(slot) {
		return Plan{Slot: q.NotBefore, HeldBack: slot, Err: err}
	}
	return Plan{Slot: slot, Err: err}
}
