package timers

import (
	"fmt"
	"time"

	"k8s.io/apimachinery/pkg/labels"

	"github.com/tenure-operator/tenure/internal/usercode"
	"github.com/tenure-operator/tenure/pkg/timers/internal/slots"
	"github.com/tenure-operator/tenure/pkg/timers/internal/steering"
	"github.com/tenure-operator/tenure/pkg/timers/internal/windows"
)

// evaluation is what the options say about one state of an object.
type evaluation struct {
	// unwanted is why the object should have no task, or nil.
	unwanted error
	schedule Schedule
	record   slots.Record
	nextRun  time.Time
	settings steering.Settings
	orders   steering.Orders
	// err is why the object cannot be scheduled.
	err error
}

// evaluate applies the options to obj. It calls the adopter's functions, so the lock must not be held.
func (e *engine[T]) evaluate(obj T) (v evaluation) {
	defer usercode.Recover(&v.err)
	o := &e.opts
	// These come first, since they hold even for an object that cannot be scheduled.
	v.settings = steering.Settings{Delay: min(o.InitialDelay, farFuture), Windows: e.windows, Limiter: o.Limiter}
	if o.Controls {
		v.orders = steering.ReadOrders(obj.GetAnnotations(), o.Name, e.siblings.IsControlled)
	}
	switch {
	case obj.GetDeletionTimestamp() != nil:
		return evaluation{unwanted: ErrDeleted}
	case o.Selector != nil && !o.Selector.Matches(labels.Set(obj.GetLabels())), o.When != nil && !o.When(obj):
		return evaluation{unwanted: ErrUnmatched}
	}

	if o.LimiterFor != nil {
		v.settings.Limiter = o.LimiterFor(obj)
		if err := checkLimiter(v.settings.Limiter); err != nil {
			v.err = fmt.Errorf("invalid limiter: %w", err)
			return v
		}
	}
	if v.schedule, v.err = e.scheduleOf(obj); v.err != nil {
		return v
	}
	if o.WindowsFor != nil {
		if v.settings.Windows, v.err = e.windowsOf(obj); v.err != nil {
			return v
		}
	}
	if o.InitialDelayFor != nil {
		delay := o.InitialDelayFor(obj)
		e.units.Check("InitialDelayFor", delay)
		v.settings.Delay = min(max(delay, 0), farFuture)
	}
	if o.LastRun != nil {
		v.record = e.recordOf(obj)
	}
	if o.NextRun != nil {
		v.nextRun = o.NextRun(obj)
	}
	return v
}

func (e *engine[T]) scheduleOf(obj T) (Schedule, error) {
	if e.opts.ScheduleFor == nil {
		return e.opts.Schedule, nil
	}
	schedule, err := e.opts.ScheduleFor(obj)
	if err == nil {
		err = checkSchedule(schedule)
	}
	if err != nil {
		return nil, fmt.Errorf("invalid schedule: %w", err)
	}
	e.warnOfSchedule("ScheduleFor", schedule)
	return schedule, nil
}

func (e *engine[T]) windowsOf(obj T) (*windows.Set, error) {
	list, err := e.opts.WindowsFor(obj)
	if err != nil {
		return nil, fmt.Errorf("invalid windows: %w", err)
	}
	set, err := parseWindows(list)
	if err != nil {
		return nil, fmt.Errorf("invalid windows%w", err)
	}
	return set, nil
}

func (e *engine[T]) recordOf(obj T) slots.Record {
	record := slots.Record{LastRun: e.opts.LastRun(obj), Created: obj.GetCreationTimestamp().Time}
	// Far enough back, the distance to the present no longer fits a Duration.
	if !record.LastRun.IsZero() && record.LastRun.Unix() < 0 {
		record.LastRun = time.Unix(0, 0)
	}
	if e.opts.ScheduleFor != nil {
		for _, entry := range obj.GetManagedFields() {
			if entry.Subresource == "" && entry.Time != nil {
				record.Edited = later(record.Edited, entry.Time.Time)
			}
		}
	}
	return record
}
