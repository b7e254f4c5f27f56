package controllers

import (
	"errors"
	"fmt"
	"time"

	"github.com/tenure-operator/tenure/api/v1alpha1"
	"github.com/tenure-operator/tenure/pkg/timers"
)

// scheduleOf returns nil for a Rotation that is suspended or invalid.
func scheduleOf(rotation *v1alpha1.Rotation) (timers.Schedule, error) {
	spec := rotation.Spec
	switch {
	case spec.Suspend:
		return nil, nil
	case spec.Interval != nil && spec.Interval.Duration < time.Second:
		return nil, errors.New("spec.interval must be at least 1s")
	case spec.Interval != nil:
		return multiples{start: rotation.CreationTimestamp.Time, step: spec.Interval.Duration}, nil
	}
	zone, err := time.LoadLocation(spec.TimeZone)
	if err != nil {
		return nil, fmt.Errorf("spec.timeZone %q is unknown; use an IANA name, such as Europe/Berlin", spec.TimeZone)
	}
	schedule, err := timers.Cron(spec.Schedule, zone)
	if err != nil {
		return nil, fmt.Errorf("spec.schedule: %w", err)
	}
	return schedule, nil
}

// multiples has a slot at every multiple of step after start. Unlike those of timers.Every, its
// slots do not depend on when the last run was, so all replicas agree on them, as on a cron's.
type multiples struct {
	start time.Time
	step  time.Duration
}

func (m multiples) Next(after time.Time) time.Time {
	return m.start.Add(max(after.Sub(m.start), 0).Truncate(m.step)).Add(m.step)
}
