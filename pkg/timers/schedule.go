package timers

import (
	"cmp"
	"fmt"
	"time"

	"github.com/tenure-operator/tenure/internal/cron"
)

// Schedule gives the slots at which a task runs. It must be safe for concurrent use.
type Schedule interface {
	// Next returns the first slot after the given time, or the zero time for never again.
	// Any other result that is not later than its argument is an error for the object.
	Next(after time.Time) time.Time
}

// Every is a fixed rate: slots lie d apart however long the runs take, so they do not drift.
// An object with no history runs at once, and its slots count from the start of that run.
func Every(d time.Duration) Schedule { return interval{period: d} }

// FixedDelay waits d after each run has returned. An object with no history runs at once.
func FixedDelay(d time.Duration) Schedule { return interval{period: d, fromReturn: true} }

// Cron parses a schedule in CronJob's dialect: five fields, with names for months and weekdays, or a
// descriptor such as @daily or "@every 90m". Letter case and spacing are free. A nil zone is UTC.
// An object with no history waits for its first slot.
//
// Where clocks change, a schedule that matches every hour follows real time. Any other runs once for
// each local time: a skipped 02:30 runs at 03:30, and a repeated one at its first occurrence.
func Cron(spec string, zone *time.Location) (Schedule, error) {
	parsed, err := cron.Parse(spec, cmp.Or(zone, time.UTC))
	switch {
	case err != nil:
		return nil, fmt.Errorf("timers: cron schedule %q: %w", spec, err)
	case parsed.Calendar == nil:
		return interval{period: parsed.Period, waits: true}, nil
	default:
		return parsed.Calendar, nil
	}
}

type interval struct {
	period time.Duration
	// fromReturn counts the period from the end of a run, not from its slot.
	fromReturn bool
	// waits puts the first slot one period after first sight.
	waits bool
}

func (i interval) Next(after time.Time) time.Time { return after.Add(i.period) }

// once has a single slot, at first sight. It serves daemons and timers that only idle, which forget
// their history to run again.
type once struct{}

func (once) Next(time.Time) time.Time { return time.Time{} }

// invalid stands in for a schedule that could not be had.
type invalid struct{ err error }

func (invalid) Next(time.Time) time.Time { return time.Time{} }

// isUserCode reports whether calling s.Next may block, panic or call back.
func isUserCode(s Schedule) bool {
	switch s.(type) {
	case nil, interval, once, invalid, *cron.Calendar:
		return false
	default:
		return true
	}
}

func checkSchedule(s Schedule) error {
	if i, ok := s.(interval); ok && i.period <= 0 {
		return fmt.Errorf("the interval is %v; set a positive one", i.period)
	}
	return nil
}
