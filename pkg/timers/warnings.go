package timers

import "github.com/tenure-operator/tenure/pkg/timers/internal/schedule"

// This file logs options that are valid but probably mistakes. Its methods need the lock released.

func (e *engine[T]) warnOfOptions() {
	if !e.siblings.Claim(e.opts.Name) {
		e.log.Info("Warning: another timer, daemon or source has the same Name, so they share their metrics and Events; give each its own")
	}

	o := &e.opts
	e.units.Check("Schedule", schedule.PeriodOf(o.Schedule))
	e.units.Check("MaxLateness", o.MaxLateness)
	e.units.Check("InitialDelay", o.InitialDelay)
	e.units.Check("Idle", o.Idle)
	e.units.Check("Spread", o.Spread)
	e.units.Check("Timeout", o.Timeout)
	e.units.Check("StuckAfter", o.StuckAfter)
	e.units.Check("Grace", o.Grace)
	e.units.Check("Retry.Delay", o.Retry.Delay)
	e.units.Check("Retry.MaxDelay", o.Retry.MaxDelay)
	if e.daemon != nil {
		e.units.Check("StopTimeout", e.daemon.stopTimeout)
	}
}
