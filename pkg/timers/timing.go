package timers

import (
	"fmt"
	"math/bits"
	"time"

	"github.com/tenure-operator/tenure/internal/usercode"
)

// history says where a timing's anchor comes from.
type history uint8

const (
	historyNone     history = iota // there is no anchor
	historyRecorded                // Options.LastRun
	historyRan                     // a slot that ran in this term
)

const (
	// walkLimit is how many missed slots are stepped through before searching back from the present.
	walkLimit = 64
	// spreadStep groups spread slots, because waking the process costs as much as dozens of runs.
	spreadStep = 5 * time.Millisecond
)

// timing is all that decides a task's slots. Its methods are pure.
type timing struct {
	schedule Schedule
	anchor   time.Time
	// phase places the task in the spread window, as a fraction of 1<<32.
	phase   uint32
	history history
}

// upcoming returns the task's next slot, which may be overdue, or the zero time.
// A task with no history counts from start.
func (t timing) upcoming(start time.Time, spread time.Duration) (time.Time, error) {
	switch t.history {
	case historyRan:
		return t.after(t.anchor, spread)
	case historyRecorded:
		anchor := t.anchor
		if anchor.Nanosecond() == 0 {
			// A metav1.Time drops the fraction of a second, and the slot that it records must not seem missed.
			anchor = anchor.Add(t.offset(spread) % time.Second)
		}
		return t.after(anchor, spread)
	}

	switch s := t.schedule.(type) {
	case once:
		return start, nil
	case interval:
		if spread > 0 {
			return t.onGrid(start, s.period, spread), nil
		}
		if !s.waits {
			return start, nil
		}
	}
	return t.after(start, spread)
}

func (t timing) after(anchor time.Time, spread time.Duration) (_ time.Time, err error) {
	switch s := t.schedule.(type) {
	case nil:
		return time.Time{}, nil
	case invalid:
		return time.Time{}, s.err
	case interval:
		if spread > 0 && !s.fromReturn {
			return t.onGrid(anchor, s.period, spread), nil
		}
		return anchor.Add(s.period), nil
	}

	defer usercode.Recover(&err)
	offset := t.offset(spread)
	from := anchor.Add(-offset)
	next := t.schedule.Next(from)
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
func (t timing) onGrid(anchor time.Time, period, spread time.Duration) time.Time {
	past := (time.Duration(anchor.UnixNano()) - t.offset(spread)) % period
	if past < 0 {
		past += period
	}
	return anchor.Add(period - past)
}

func (t timing) offset(spread time.Duration) time.Duration {
	if s, ok := t.schedule.(interval); ok {
		spread = min(spread, s.period)
	}
	offset, _ := bits.Mul64(uint64(spread), uint64(t.phase)<<32)
	if spread >= 100*spreadStep {
		return time.Duration(offset).Truncate(spreadStep)
	}
	return time.Duration(offset)
}

// latest collapses missed slots: given one that is due, it returns the last that is.
func (t timing) latest(slot, now time.Time, spread time.Duration) time.Time {
	if s, ok := t.schedule.(interval); ok {
		late := now.Sub(slot)
		if s.fromReturn || late < s.period {
			return slot
		}
		return slot.Add(late - late%s.period)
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

func (t timing) walk(slot, now time.Time, spread time.Duration) (last time.Time, done bool) {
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
func (t timing) dueAfter(anchor, now time.Time, spread time.Duration) (time.Time, bool) {
	next, err := t.after(anchor, spread)
	return next, err == nil && !next.IsZero() && !next.After(now)
}
