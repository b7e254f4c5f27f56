package schedule

import "time"

// A recorded run may have served another schedule, or the same one at another phase: the timer was
// renamed, its spread was changed, or the object was restored with a new UID. Counting from it as usual
// would then repeat its slot or invent one. Nothing stores the old schedule, so this file goes by
// whether the record is a slot of the present one.

// afterInherited returns the first slot that the run at anchor has not served. seen is when the object
// was first seen.
func (t Timing) afterInherited(anchor, seen time.Time, spread time.Duration) (time.Time, error) {
	next, err := t.after(anchor, spread)
	if err != nil || next.IsZero() {
		return next, err
	}
	interval, isInterval := t.Schedule.(Interval)
	switch {
	case !isInterval:
		return t.inheritCalendar(anchor, next, seen, spread), nil
	case t.hasFixedSlots(spread) && t.servedOnGrid(anchor, next, seen, interval.Period):
		return next.Add(interval.Period), nil
	default:
		return next, nil
	}
}

// servedOnGrid reports whether next, the first slot of a spread interval after anchor, would repeat that run.
func (t Timing) servedOnGrid(anchor, next, seen time.Time, period time.Duration) bool {
	wait := next.Sub(anchor)
	if period-wait <= t.lateRecord(period) || seen.Sub(anchor) >= period {
		return false
	}
	samePeriod := Timing{}.onGrid(anchor, period, 0).After(next)
	return samePeriod || wait < period/2
}

// inheritCalendar returns next, the first slot after anchor, or the one after that if next was served or
// never due.
func (t Timing) inheritCalendar(anchor, next, seen time.Time, spread time.Duration) time.Time {
	following, err := t.after(next, spread)
	if err != nil || following.IsZero() {
		return next
	}
	gap, offset := following.Sub(next), t.offset(spread)
	if again, _ := t.after(anchor.Add(-t.lateRecord(gap)-1), spread); !again.Equal(next) {
		return next // the record is one of these slots, or the schedule counts from any time
	}
	if !next.Add(-offset).After(anchor) {
		return following // the run served this slot at an earlier phase
	}

	// The schedule may have changed as late as changed. If that is a whole gap after the run, the old
	// schedule has probably missed a slot too.
	changed := seen
	if t.edited {
		changed = time.Unix(0, t.settled)
	}
	if next.After(changed) || changed.Sub(anchor) >= gap {
		return next
	}
	// Only a slot of another cron schedule is likely to be a whole minute. Any other record is the end of a
	// run or a run out of turn, unless the object was edited and next is too soon to be a new slot.
	unspread := anchor.Add(-offset)
	if unspread.Truncate(time.Minute).Equal(unspread) || t.edited && next.Sub(anchor) < gap/2 {
		return following
	}
	return next
}

// lateRecord is how long after a slot the anchor may be and still count as that slot, for a function that
// records the present time. A spread slot that was recorded exactly can be recognized, and gets no leeway.
func (t Timing) lateRecord(gap time.Duration) time.Duration {
	if fraction := time.Duration(t.Anchor.Nanosecond()); fraction != 0 && fraction%spreadStep == 0 {
		return 0
	}
	return min(gap/10, time.Minute)
}
