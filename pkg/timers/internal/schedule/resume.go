package schedule

import "time"

// Fingerprint tells schedules apart across processes. All of the adopter's own have the same.
func Fingerprint(s Schedule) uint64 {
	switch s := s.(type) {
	case *calendar:
		return s.fingerprint
	case Interval:
		return uint64(s.Period)<<2 | 2
	case nil, Invalid:
		return 3
	default:
		return 1
	}
}

// WaitsForSlots reports whether an object with no history waits for a slot, and so needs a checkpoint to
// know of one that it has missed. Any other runs at once.
func (t Timing) WaitsForSlots(spread time.Duration) bool {
	switch s := t.Schedule.(type) {
	case Once:
		return false
	case Interval:
		return s.Waits || spread > 0
	default:
		return true
	}
}

// Respread returns the time that is as far from the object's slots as at was under an earlier spread.
func (t Timing) Respread(at time.Time, earlier, spread time.Duration) time.Time {
	return at.Add(t.offset(spread) - t.offset(earlier))
}

// ResumedFrom returns the timing of an object that is owed its slots after from. The slots of "@every" count
// from its creation, so that every process finds the same ones.
func (t Timing) ResumedFrom(from, created time.Time, spread time.Duration) Timing {
	if s, ok := t.Schedule.(Interval); ok && spread > 0 {
		from = t.onGrid(from, s.Period, spread).Add(-s.Period)
	} else if ok && !created.IsZero() && created.Before(from) {
		from = from.Add(-(from.Sub(created) % s.Period))
	}
	return t.ResumedAfter(from)
}

// ResumedAfter returns the timing of an object whose slots count from anchor.
func (t Timing) ResumedAfter(anchor time.Time) Timing {
	return Timing{Schedule: t.Schedule, Phase: t.Phase, Anchor: anchor, History: Resumed}
}

// AnchorFor returns what to pass to [Timing.ResumedAfter] to get slot next, or zero if [Timing.ResumedFrom]
// finds it within a second. It calls Schedule.Next.
func (t Timing) AnchorFor(slot, from, created time.Time, spread time.Duration) time.Time {
	next, err := t.ResumedFrom(from, created, spread).upcoming(from, spread)
	switch {
	case err != nil, next.Sub(slot).Abs() < time.Second:
		return time.Time{}
	case IsUserCode(t.Schedule):
		return t.Anchor
	case t.hasFixedSlots(spread):
		return slot.Add(-1)
	default:
		return slot.Add(-PeriodOf(t.Schedule))
	}
}

// Settled returns the time until which no slot is owed but the one at Anchor, or zero if there is none.
func (t Timing) Settled() time.Time {
	if t.History != Owed || t.settled <= t.Anchor.UnixNano() {
		return time.Time{}
	}
	return time.Unix(0, t.settled)
}
