package evaluation

import (
	"errors"
	"fmt"
	"time"

	"golang.org/x/time/rate"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tenure-operator/tenure/internal/usercode"
	"github.com/tenure-operator/tenure/pkg/timers/internal/duequeue"
	"github.com/tenure-operator/tenure/pkg/timers/internal/slots"
	"github.com/tenure-operator/tenure/pkg/timers/internal/steering"
	"github.com/tenure-operator/tenure/pkg/timers/internal/unitcheck"
	"github.com/tenure-operator/tenure/pkg/timers/internal/windows"
)

// The reasons for which an object has no task.
var (
	ErrDeleted   = errors.New("the object was deleted")
	ErrUnmatched = errors.New("the object no longer matches")
)

// Rules are the options that depend on an object. Each function may be nil, and otherwise replaces the
// setting for all objects.
type Rules[T client.Object] struct {
	Selector labels.Selector
	When     func(T) bool

	Schedule         slots.Schedule
	ScheduleFor      func(T) (slots.Schedule, error)
	LastRun, NextRun func(T) time.Time

	Settings        steering.Settings
	InitialDelayFor func(T) time.Duration
	WindowsFor      func(T) ([]windows.Spec, error)
	LimiterFor      func(T) *rate.Limiter

	// Controlled is the timer's name if it obeys the annotations. IsControlled says which other timers do.
	Controlled   string
	IsControlled func(name string) bool

	Units *unitcheck.Checker
}

// Result is what the rules say of one state of an object.
type Result struct {
	// Unwanted is why the object should have no task, or nil.
	Unwanted error
	Schedule slots.Schedule
	Record   slots.Record
	NextRun  time.Time
	Settings steering.Settings
	Orders   steering.Orders
	// Err is why the object cannot be scheduled. Orders and the limiter hold all the same.
	Err error
}

// Steers reports whether tasks need a [steering.State] for these rules.
func (r *Rules[T]) Steers() bool {
	return r.Settings != (steering.Settings{}) || r.Controlled != "" ||
		r.NextRun != nil || r.InitialDelayFor != nil || r.WindowsFor != nil || r.LimiterFor != nil
}

// Evaluate does not modify obj. A panic becomes the result's Err.
func (r *Rules[T]) Evaluate(obj T) (v Result) {
	defer usercode.Recover(&v.Err)
	if v.Schedule, v.Settings = r.Schedule, r.Settings; r.Controlled != "" {
		v.Orders = steering.ReadOrders(obj.GetAnnotations(), r.Controlled, r.IsControlled)
	}
	switch {
	case obj.GetDeletionTimestamp() != nil:
		return Result{Unwanted: ErrDeleted}
	case r.Selector != nil && !r.Selector.Matches(labels.Set(obj.GetLabels())), r.When != nil && !r.When(obj):
		return Result{Unwanted: ErrUnmatched}
	}
	v.Err = r.fill(&v, obj)
	return v
}

func (r *Rules[T]) fill(v *Result, obj T) (err error) {
	if r.LimiterFor != nil {
		v.Settings.Limiter = r.LimiterFor(obj)
		if err := CheckLimiter(v.Settings.Limiter); err != nil {
			return fmt.Errorf("invalid limiter: %w", err)
		}
	}
	if r.ScheduleFor != nil {
		if v.Schedule, err = r.ScheduleFor(obj); err == nil {
			err = CheckSchedule(v.Schedule)
		}
		if err != nil {
			return fmt.Errorf("invalid schedule: %w", err)
		}
		r.Units.Check("ScheduleFor", slots.PeriodOf(v.Schedule))
	}
	if r.WindowsFor != nil {
		specs, err := r.WindowsFor(obj)
		if err != nil {
			return fmt.Errorf("invalid windows: %w", err)
		}
		if v.Settings.Windows, err = windows.ParseSet(specs); err != nil {
			return fmt.Errorf("invalid windows%w", err)
		}
	}
	if r.InitialDelayFor != nil {
		delay := r.InitialDelayFor(obj)
		r.Units.Check("InitialDelayFor", delay)
		v.Settings.Delay = min(max(delay, 0), duequeue.FarFuture)
	}
	if r.LastRun != nil {
		v.Record = r.recordOf(obj)
	}
	if r.NextRun != nil {
		v.NextRun = r.NextRun(obj)
	}
	return nil
}

func (r *Rules[T]) recordOf(obj T) slots.Record {
	record := slots.Record{LastRun: r.LastRun(obj), Created: obj.GetCreationTimestamp().Time}
	// Far enough back, the distance to the present no longer fits a Duration.
	if !record.LastRun.IsZero() && record.LastRun.Unix() < 0 {
		record.LastRun = time.Unix(0, 0)
	}
	if r.ScheduleFor != nil {
		for _, entry := range obj.GetManagedFields() {
			if entry.Subresource == "" && entry.Time != nil && entry.Time.After(record.Edited) {
				record.Edited = entry.Time.Time
			}
		}
	}
	return record
}

// CheckSchedule refuses an interval that is not positive.
func CheckSchedule(s slots.Schedule) error {
	if i, ok := s.(slots.Interval); ok && i.Period <= 0 {
		return fmt.Errorf("the interval is %v; set a positive one", i.Period)
	}
	return nil
}

// CheckLimiter refuses a limiter that can give no token. It accepts nil.
func CheckLimiter(limiter *rate.Limiter) error {
	if limiter != nil && limiter.Burst() < 1 && limiter.Limit() != rate.Inf {
		return fmt.Errorf("its burst is %d, so it never gives a token; set that to 1 or more", limiter.Burst())
	}
	return nil
}
