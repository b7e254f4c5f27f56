package timers

import (
	"cmp"
	"fmt"
	"time"

	"github.com/tenure-operator/tenure/pkg/timers/internal/schedule"
)

// Schedule gives the slots at which a task runs. It must be safe for concurrent use.
type Schedule interface {
	// Next returns the first slot after the given time, or the zero time for never again.
	// Any other result that is not later than its argument is an error for the object.
	Next(after time.Time) time.Time
}

// Every is a fixed rate: slots lie d apart however long the runs take, so they do not drift.
// An object with no history runs at once, and its slots count from the start of that run.
func Every(d time.Duration) Schedule { return schedule.Interval{Period: d} }

// FixedDelay waits d after each run has returned. An object with no history runs at once.
func FixedDelay(d time.Duration) Schedule { return schedule.Interval{Period: d, FromReturn: true} }

// Cron parses a schedule in CronJob's dialect: five fields, with names for months and weekdays, or a
// descriptor such as @daily or "@every 90m". It also takes 7 for Sunday, and L for the last day of the
// month. Letter case and spacing are free. A nil zone is UTC. An object with no history waits for its first slot.
// Those of @every count from its creation.
//
// Where clocks change, a schedule that matches every hour follows real time. Any other runs once for
// each local time: a skipped 02:30 runs at 03:30, and a repeated one at its first occurrence.
//
// A TZ= prefix is an error, and so is a date that never comes.
func Cron(spec string, zone *time.Location) (Schedule, error) {
	return parseCron(schedule.ParseCron, spec, zone)
}

// CronWithSeconds is [Cron] for six fields, of which the first is the second: "0 30 2 * * *" is 02:30 each day.
func CronWithSeconds(spec string, zone *time.Location) (Schedule, error) {
	return parseCron(schedule.ParseCronWithSeconds, spec, zone)
}

func parseCron(parse func(string, *time.Location) (schedule.Schedule, error), spec string, zone *time.Location) (Schedule, error) {
	parsed, err := parse(spec, cmp.Or(zone, time.UTC))
	if err != nil {
		return nil, fmt.Errorf("timers: cron schedule %q: %w", spec, err)
	}
	return parsed, nil
}
