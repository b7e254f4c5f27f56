package timers

import (
	"fmt"
	"time"

	"github.com/tenure-operator/tenure/pkg/timers/internal/schedule"
)

// This file logs options that are valid but probably mistakes. Its methods need the lock released.

func (e *engine[T]) warnOfOptions() {
	o := &e.opts
	if !e.siblings.add(o.Name, o.Controls) {
		e.log.Info("Warning: another timer, daemon or source has the same Name, so they share their metrics, Events and checkpoint; give each its own")
	}
	e.checkUnit("Schedule", schedule.PeriodOf(o.Schedule))
	e.checkUnit("MaxLateness", o.MaxLateness)
	e.checkUnit("InitialDelay", o.InitialDelay)
	e.checkUnit("Idle", o.Idle)
	e.checkUnit("Spread", o.Spread)
	e.checkUnit("Timeout", o.Timeout)
	e.checkUnit("StuckAfter", o.StuckAfter)
	e.checkUnit("Grace", o.Grace)
	e.checkUnit("Retry.Delay", o.Retry.Delay)
	e.checkUnit("Retry.MaxDelay", o.Retry.MaxDelay)
	if e.daemon != nil {
		e.checkUnit("StopTimeout", e.daemon.stopTimeout)
	}
}

// checkUnit warns of a duration that lacks its unit. It does so once for each option, since some give a
// duration for every object.
func (e *engine[T]) checkUnit(option string, d time.Duration) {
	if d <= 0 || d >= time.Millisecond {
		return
	}
	if _, warned := e.warned.LoadOrStore(option, true); !warned {
		hint := fmt.Sprintf("a time.Duration counts nanoseconds; did you mean %d*time.Second?", int64(d))
		e.log.Info("Warning: a duration seems to have the wrong unit", "option", option, "duration", d.String(), "hint", hint)
	}
}
