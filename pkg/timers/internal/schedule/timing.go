package schedule

import (
	"fmt"
	"math/bits"
	"time"

	"github.com/tenure-operator/tenure/internal/usercode"
)

// History says what a [Timing]'s Anchor is.
type History uint8

const (
	// NoHistory means that no run is known.
	NoHistory History = iota
	// Recorded means that Anchor is the last run that the object records.
	Recorded
	// Resumed means that a checkpoint has settled every slot up to Anchor.
	Resumed
	// Owed means that Anchor is a slot that is due, whatever the schedule now says.
	Owed
	// Ran means that Anchor is a slot that this process has run.
	Ran
)

const (
	// walkLimit is how many missed slots are stepped through before searching back from the present.
	walkLimit = 64
	// Spread slots lie spreadStep apart, because waking the process costs as much as dozens of runs. A spread
	// below minGroupedSpread has too few such steps to even out the load.
	spreadStep       = 20 * time.Millisecond
	minGroupedSpread = 25 * spreadStep
)

// Timing is all that decides one object's slots.
type Timing struct {
	// Schedule is nil for never.
	Schedule Schedule
	// Anchor is the last run or, with no history, when the object was first seen.
	Anchor time.Time
	// settled is a time in Unix nanoseconds until which no slot was missed, or zero. It is not a
	// time.Time because there may be millions of timings.
	settled int64
	// Phase places the object in the spread window, as a fraction of 1<<32.
	Phase   uint32
	History History
	// offGrid is true if Anchor was a slot of another interval, or of a clock that has since been set back.
	offGrid bool
}

// upcoming returns the next slot, which may be overdue, or the zero time. start is when the object was
// first seen, plus any initial delay if it has no history.
func (t Timing) upcoming(start time.Time, spread time.Duration) (time.Time, error) {
	slot, err := t.first(start, spread)
	if t.settled == 0 || t.History == Owed || slot.IsZero() || !t.hasFixedSlots(spread) {
		return slot, err
	}
	if settled := time.Unix(0, t.settled); !slot.After(settled) {
		return t.after(t.Latest(slot, settled, spread), spread)
	}
	return slot, nil
}

// IsValid is false if the object has no schedule, or a bad one.
func (t Timing) IsValid() bool {
	_, invalid := t.Schedule.(Invalid)
	return t.Schedule != nil && !invalid
}

// hasFixedSlots reports whether slots are set times, and not just a wait after the last run.
func (t Timing) hasFixedSlots(spread time.Duration) bool {
	switch s := t.Schedule.(type) {
	case Once:
		return false
	case Interval:
		return spread > 0 && !s.FromReturn
	default:
		return true
	}
}

// first returns the first slot that has not run.
func (t Timing) first(start time.Time, spread time.Duration) (time.Time, error) {
	if t.History == Owed && t.IsValid() {
		return t.Anchor, nil
	}
	if t.History != NoHistory {
		anchor := t.Anchor
		if t.History == Recorded && anchor.Nanosecond() == 0 {
			// A metav1.Time drops the fraction of a second, and the slot that it records must not seem missed.
			anchor = anchor.Add(t.offset(spread) % time.Second)
		}
		if t.offGrid && t.hasFixedSlots(spread) {
			anchor = anchor.Add(PeriodOf(t.Schedule) / 2) // a slot that is nearer would repeat the last run
		}
		return t.after(anchor, spread)
	}

	switch s := t.Schedule.(type) {
	case Once:
		return start, nil
	case Interval:
		if spread > 0 {
			return t.onGrid(start, s.Period, spread), nil
		}
		if !s.Waits {
			return start, nil
		}
	}
	return t.after(start, spread)
}

func (t Timing) after(anchor time.Time, spread time.Duration) (_ time.Time, err error) {
	switch s := t.Schedule.(type) {
	case nil:
		return time.Time{}, nil
	case Invalid:
		return time.Time{}, s.Err
	case Interval:
		if spread > 0 && !s.FromReturn {
			return t.onGrid(anchor, s.Period, spread), nil
		}
		return anchor.Add(s.Period), nil
	}

	defer usercode.Recover(&err)
	offset := t.offset(spread)
	from := anchor.Add(-offset)
	next := t.Schedule.Next(from)
	switch {
	case next.IsZero():
		return next, nil
	case !next.After(from):
		return time.Time{}, fmt.Errorf("the schedule does not advance: Next(%s) is %s; return a later time, or the zero time for never",
			from.Format(time.RFC3339Nano), next.Format(time.RFC3339Nano))
	default:
		return next.Add(offset), nil
	}
}

// onGrid returns the first time after anchor that is the task's offset past a multiple of period.
// Multiples count from the Unix epoch, so every process finds the same ones.
func (t Timing) onGrid(anchor time.Time, period, spread time.Duration) time.Time {
	past := (time.Duration(anchor.UnixNano()) - t.offset(spread)) % period
	if past < 0 {
		past += period
	}
	return anchor.Add(period - past)
}

func (t Timing) offset(spread time.Duration) time.Duration {
	if s, ok := t.Schedule.(Interval); ok {
		spread = min(spread, s.Period)
	}
	return partOf(spread, t.Phase)
}

// OffsetWithin returns how long after a window has opened the object runs for a slot that fell outside it.
func (t Timing) OffsetWithin(length, spread time.Duration) time.Duration {
	if s, ok := t.Schedule.(Interval); ok {
		spread = min(spread, s.Period)
	}
	// The phase has decided that the slot fell outside, so it is not evenly spread among these objects.
	const mixer = 0x9e3779b1
	return partOf(max(min(spread, length), 0), t.Phase*mixer)
}

func partOf(spread time.Duration, phase uint32) time.Duration {
	scaled, _ := bits.Mul64(uint64(spread), uint64(phase)<<32)
	offset := time.Duration(scaled)
	if spread >= minGroupedSpread {
		return offset.Truncate(spreadStep)
	}
	return offset
}

// Latest collapses missed slots: given one that is due, it returns the last that is.
func (t Timing) Latest(slot, now time.Time, spread time.Duration) time.Time {
	if t.History == Owed && t.hasFixedSlots(spread) {
		next, due := t.dueAfter(time.Unix(0, max(t.settled, slot.UnixNano())), now, spread)
		if !due {
			return slot
		}
		slot = next
	}
	if s, ok := t.Schedule.(Interval); ok {
		late := now.Sub(slot)
		if s.FromReturn || late < s.Period {
			return slot
		}
		return slot.Add(late - late%s.Period)
	}

	slot, done := t.walk(slot, now, spread)
	for back := time.Millisecond; !done && back > 0 && back < now.Sub(slot); back *= 2 {
		if recent, ok := t.dueAfter(now.Add(-back), now, spread); ok {
			slot = recent
			break
		}
	}
	if !done {
		slot, done = t.walk(slot, now, spread)
	}
	if !done {
		return now // slots this dense are not worth telling apart
	}
	return slot
}

func (t Timing) walk(slot, now time.Time, spread time.Duration) (last time.Time, done bool) {
	for range walkLimit {
		next, ok := t.dueAfter(slot, now, spread)
		if !ok {
			return slot, true
		}
		slot = next
	}
	return slot, false
}

// dueAfter leaves an error of the schedule to upcoming, which meets it next.
func (t Timing) dueAfter(anchor, now time.Time, spread time.Duration) (time.Time, bool) {
	next, err := t.after(anchor, spread)
	return next, err == nil && !next.IsZero() && !next.After(now)
}
