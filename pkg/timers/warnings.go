package timers

import (
	"fmt"
	"time"

	"github.com/tenure-operator/tenure/pkg/timers/internal/slots"
)

// This file logs options that are valid but probably mistakes. Its methods need the lock released.

func (e *engine[T]) warnOfOptions() {
	if _, taken := e.siblings.names.LoadOrStore(e.opts.Name, true); taken {
		e.log.Info("Warning: another timer, daemon or source has the same Name, so they share their metrics and Events; give each its own")
	}

	o := &e.opts
	e.warnOfSchedule("Schedule", o.Schedule)
	e.warnOfUnit("MaxLateness", o.MaxLateness)
	e.warnOfUnit("InitialDelay", o.InitialDelay)
	e.warnOfUnit("Idle", o.Idle)
	e.warnOfUnit("Spread", o.Spread)
	e.warnOfUnit("Timeout", o.Timeout)
	e.warnOfUnit("StuckAfter", o.StuckAfter)
	e.warnOfUnit("Grace", o.Grace)
	e.warnOfUnit("Retry.Delay", o.Retry.Delay)
	e.warnOfUnit("Retry.MaxDelay", o.Retry.MaxDelay)
	if e.daemon != nil {
		e.warnOfUnit("StopTimeout", e.daemon.stopTimeout)
	}
}

func (e *engine[T]) warnOfSchedule(option string, schedule Schedule) {
	if interval, ok := schedule.(slots.Interval); ok {
		e.warnOfUnit(option, interval.Period)
	}
}

// warnOfUnit logs at most once for each option, since some give a duration for every object.
func (e *engine[T]) warnOfUnit(option string, d time.Duration) {
	if hint := unitHint(d); hint != "" {
		if _, warned := e.warned.LoadOrStore(option, true); !warned {
			e.log.Info("Warning: a duration seems to have the wrong unit", "option", option, "duration", d.String(), "hint", hint)
		}
	}
}

// unitHint names the likely mistake in d, or returns "".
func unitHint(d time.Duration) string {
	const secondTimesMillisecond, decade = 1e15, 10 * 365 * 24 * time.Hour
	switch {
	case d > 0 && d < time.Millisecond:
		return fmt.Sprintf("a time.Duration counts nanoseconds; did you mean %d*time.Second?", int64(d))
	case d > decade && d%secondTimesMillisecond == 0:
		return fmt.Sprintf("a time.Duration may have been multiplied by time.Second again; did you mean %v?", d/time.Second)
	default:
		return ""
	}
}
