package timers

import (
	"fmt"
	"time"

	"golang.org/x/time/rate"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/tenure-operator/tenure/internal/usercode"
	"github.com/tenure-operator/tenure/pkg/timers/internal/schedule"
	"github.com/tenure-operator/tenure/pkg/timers/internal/task"
)

// evaluate applies the options to one state of an object. It calls the adopter's functions, so the caller must
// hold no lock. A panic in one of them becomes the result's Err.
func (e *engine[T]) evaluate(obj T) (v task.Evaluation) {
	defer usercode.Recover(&v.Err)
	o := &e.opts
	v.Schedule = o.Schedule
	v.Settings = task.Settings{Delay: min(o.InitialDelay, farFuture), Windows: e.windows, Limiter: o.Limiter}
	if o.Controls {
		v.Controls = task.ReadControls(obj.GetAnnotations(), o.Name, e.siblings.isControlled)
	}
	switch {
	case obj.GetDeletionTimestamp() != nil:
		return task.Evaluation{Unwanted: ErrDeleted}
	case o.Selector != nil && !o.Selector.Matches(labels.Set(obj.GetLabels())), o.When != nil && !o.When(obj):
		return task.Evaluation{Unwanted: ErrUnmatched}
	}
	v.Err = e.readFromObject(&v, obj)
	return v
}

// readFromObject calls the options that give each object a setting of its own.
func (e *engine[T]) readFromObject(v *task.Evaluation, obj T) (err error) {
	o := &e.opts
	if o.LimiterFor != nil {
		v.Settings.Limiter = o.LimiterFor(obj)
		if err := checkLimiter(v.Settings.Limiter); err != nil {
			return fmt.Errorf("invalid limiter: %w", err)
		}
	}
	if o.ScheduleFor != nil {
		v.Schedule, err = o.ScheduleFor(obj)
		if err == nil {
			err = checkSchedule(v.Schedule)
		}
		if err != nil {
			return fmt.Errorf("invalid schedule: %w", err)
		}
		e.checkUnit("ScheduleFor", schedule.PeriodOf(v.Schedule))
	}
	if o.WindowsFor != nil {
		list, err := o.WindowsFor(obj)
		if err != nil {
			return fmt.Errorf("invalid windows: %w", err)
		}
		v.Settings.Windows, err = e.windowsOf(list)
		if err != nil {
			return fmt.Errorf("invalid windows%w", err)
		}
	}
	if o.InitialDelayFor != nil {
		delay := o.InitialDelayFor(obj)
		e.checkUnit("InitialDelayFor", delay)
		v.Settings.Delay = min(max(delay, 0), farFuture)
	}
	if o.LastRun != nil {
		v.LastRun = o.LastRun(obj)
		// Far enough back, the distance to the present no longer fits a Duration.
		if !v.LastRun.IsZero() && v.LastRun.Unix() < 0 {
			v.LastRun = time.Unix(0, 0)
		}
	}
	if o.NextRun != nil {
		v.NextRun = o.NextRun(obj)
	}
	return nil
}

// checkSchedule refuses an interval that is not positive.
func checkSchedule(s schedule.Schedule) error {
	if i, ok := s.(schedule.Interval); ok && i.Period <= 0 {
		return fmt.Errorf("the interval is %v; set a positive one", i.Period)
	}
	return nil
}

// checkLimiter refuses a limiter that can give no token. It accepts nil.
func checkLimiter(limiter *rate.Limiter) error {
	if limiter != nil && limiter.Burst() < 1 && limiter.Limit() != rate.Inf {
		return fmt.Errorf("its burst is %d, so it never gives a token; set that to 1 or more", limiter.Burst())
	}
	return nil
}
