package schedule

import "time"

// WithSchedule returns the timing under another schedule, or the same one.
func (t Timing) WithSchedule(schedule Schedule) Timing {
	if next, ok := schedule.(Interval); ok && t.History == Ran {
		previous, _ := t.Schedule.(Interval)
		t.offGrid = t.offGrid || previous != next
	}
	t.Schedule = schedule
	return t
}

// WithLastRun returns the timing after the last run that the object records has been read. That is zero for
// none. seen is when the object was first seen.
func (t Timing) WithLastRun(lastRun, seen time.Time) Timing {
	switch {
	case t.History == Ran, t.History == Owed, t.History == Resumed && !lastRun.After(t.Anchor):
	case !lastRun.IsZero():
		t.History, t.Anchor = Recorded, lastRun
	case t.History == Recorded:
		return t.WithoutHistory(seen)
	}
	return t
}

// WithoutHistory returns the timing of an object that was first seen at that time and has not run.
func (t Timing) WithoutHistory(seen time.Time) Timing {
	return Timing{Schedule: t.Schedule, Phase: t.Phase, Anchor: seen}
}

// WithRun returns the timing after a run for this slot.
func (t Timing) WithRun(slot time.Time) Timing {
	ran := Timing{Schedule: t.Schedule, Phase: t.Phase, Anchor: slot, History: Ran}
	if t.History == Owed {
		ran.settled = t.settled
	}
	return ran
}

// Owing returns the timing of an object that is owed a run for this slot, and for no other until settled.
func (t Timing) Owing(slot, settled time.Time) Timing {
	return Timing{Schedule: t.Schedule, Phase: t.Phase, Anchor: slot, History: Owed}.SettledAt(settled)
}

// SettledAt returns the timing of an object that has missed no slot until now. If its schedule then
// changes, the new one's slots until now do not count as missed.
func (t Timing) SettledAt(now time.Time) Timing {
	if now.Unix() > 0 {
		t.settled = max(t.settled, now.UnixNano())
	}
	return t
}

// WallStep returns how far the wall clock has jumped between two readings, forward if positive. It is zero
// for less than a second, and unless both have a monotonic reading.
func WallStep(from, to time.Time) time.Duration {
	step := to.Round(0).Sub(from) - to.Sub(from)
	if step.Abs() < time.Second {
		return 0
	}
	return step
}

// Realigned returns the timing after a jump of the wall clock, and whether it has changed.
//
// A jump forward counts as time that has passed, since the machine may have slept. After a jump back, an
// interval keeps its pace. Any other schedule waits for the clock, so as not to repeat a slot.
func (t Timing) Realigned(now time.Time) (_ Timing, changed bool) {
	_, isInterval := t.Schedule.(Interval)
	switch step := WallStep(t.Anchor, now); {
	case step > 0:
		t.Anchor = now.Add(t.Anchor.Round(0).Sub(now))
	case step < 0 && (isInterval || t.History == NoHistory):
		t.Anchor, t.settled, t.offGrid = now.Add(t.Anchor.Sub(now)), 0, t.History == Ran
	default:
		return t, false
	}
	return t, true
}
