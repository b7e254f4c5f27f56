package timers

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"time"
	"unicode/utf8"

	"golang.org/x/time/rate"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tenure-operator/tenure/internal/backoff"
	"github.com/tenure-operator/tenure/internal/controls"
	"github.com/tenure-operator/tenure/internal/term"
	"github.com/tenure-operator/tenure/pkg/timers/internal/schedule"
	"github.com/tenure-operator/tenure/pkg/timers/internal/task"
)

const (
	defaultWorkers     = 16
	defaultBackoff     = time.Second
	defaultMaxBackoff  = 5 * time.Minute
	defaultStuckAfter  = time.Minute
	defaultStopTimeout = 30 * time.Second
)

// Func is the work for one object. obj is the function's own copy of the newest known state.
// ctx carries a logger and the [Run], and ends when the function returns.
//
// An error is retried with backoff; see also [RetryAfter]. A reconcile.TerminalError parks the object
// until its spec, labels or annotations change. A panic counts as an error.
type Func[T client.Object] func(ctx context.Context, obj T) error

// Options configure [New] and [NewSource].
//
// Like predicates, the functions here are called on every change with the cache's own object.
// They must be quick and safe for concurrent use, and must not modify it.
type Options[T client.Object] struct {
	// Name identifies the timer in logs, metrics and Events. It is required.
	// Two timers with one name share their metrics and their checkpoint, so give each its own.
	Name string

	// Schedule is the schedule of every object. Set it, ScheduleFor, NextRun or Idle.
	Schedule Schedule
	// ScheduleFor derives the schedule from the object. A nil Schedule is never. An error stops the
	// object's runs, and is reported, until the object changes.
	ScheduleFor func(T) (Schedule, error)
	// LastRun reads the last run that the object records, or the zero time. An object that has missed slots since
	// then runs once. It carries [Every] and [FixedDelay] across restarts; other schedules need only the checkpoint.
	LastRun func(T) time.Time
	// NextRun reads a time that only the work knows, such as when to renew a certificate, or the zero time.
	// Each new value is as a call of [Timer.SetNextRun], unless LastRun shows that it has had its run.
	// With no schedule, an object that has no such time runs once, so that it can get one.
	NextRun func(T) time.Time
	// MaxLateness skips a slot that cannot start within this time of being due. Default: no limit.
	// It counts from the slot, so it can also skip one that falls in a pause or between windows.
	MaxLateness time.Duration
	// InitialDelay holds back an object's first run until this long after it was first seen.
	// It applies again in each term.
	InitialDelay time.Duration
	// InitialDelayFor is InitialDelay from the object. Set at most one of the two.
	InitialDelayFor func(T) time.Duration
	// Idle holds back runs until the object's spec, labels and annotations have been unchanged this long.
	// With no schedule, the object runs once in each such quiet spell.
	Idle time.Duration
	// Spread shifts each object's slots by a stable hash of its UID, by less than this. For [Every], set
	// it to the interval or more for an even load; the first run then waits for the object's slot.
	// The slots of Every then count from the Unix epoch, so all processes agree on them. A run that catches
	// up after a gap is not spread, and of [FixedDelay] only the first run is.
	Spread time.Duration

	// Windows limit when runs start: in no Deny window, and in one of the others if there are any. Slots and
	// retries wait for the next opening. Default: at any time.
	// What one window leaves over goes first in the next, and with Spread the slots that fall outside are
	// spread over the next one. Requested runs do not wait. See also [Run.WindowCloses].
	Windows []Window
	// WindowsFor is Windows from the object. Set at most one of the two. An error is as one of ScheduleFor.
	WindowsFor func(T) ([]Window, error)
	// Limiter gives each run a token, retries too. Objects wait for it in turn, and hold no worker meanwhile.
	// Several timers may share one. Default: no limit.
	// A limiter belongs to one process, so under shards divide its rate by the number of replicas.
	Limiter *rate.Limiter
	// LimiterFor is Limiter from the object, and may return nil. Set at most one of the two. It must return
	// a limiter that is kept, and not a new one for each call.
	LimiterFor func(T) *rate.Limiter
	// Controls obeys [PausedAnnotation] and [RunNowAnnotation]. The timer records each request's result in
	// an annotation, so it needs permission to patch the kind, and Name must be valid as a label's value.
	Controls bool

	// When limits the timer to objects for which it is true. Default: every object.
	When func(T) bool
	// Selector limits the timer to objects whose labels match. Default: every object.
	// Neither it nor When narrows the cache. An object that stops matching loses Finalizer, with no OnDelete.
	Selector labels.Selector

	// PatchStatus writes back what the function changed in its object's status, also when it failed.
	// While those writes succeed but lag, runs wait for them.
	PatchStatus bool
	// Finalizer, if set, holds an object's deletion until its run has returned. The timer adds and
	// removes it, so nothing else may use the same one.
	// The first run waits until it is stored. Before you remove this option, ship a version whose When is
	// false, or the objects keep the finalizer.
	Finalizer string
	// OnDelete cleans up after an object that is being deleted, once its last run has returned. It is retried
	// until it succeeds, also by later terms, and only then does the finalizer go. It may be called again after
	// a success. It needs Finalizer.
	// It uses a worker, Timeout and the backoff of Retry, and no pause, window or limiter holds it up.
	OnDelete func(context.Context, T) error

	// Workers is how many runs may be under way at once. Default: 16.
	Workers int
	// Timeout cancels a run after this long, with [ErrTimeout]. Default: no limit.
	// The run fails only if it then returns an error.
	Timeout time.Duration
	// StuckAfter is when a run that has not returned is reported. Default: Timeout plus Grace, or a
	// minute if there is no Timeout.
	StuckAfter time.Duration
	// Retry paces the attempts after a failure. The next slot runs if it comes first.
	Retry Retry
	// Grace is how long runs may go on after a stop or a hand-over has begun. Default: 5 seconds.
	Grace time.Duration

	// DisableEvents turns off the Events that mark an object failing, being parked and recovering.
	DisableEvents bool
	// Home says in which namespace the timer keeps the Lease with its checkpoint, and how that Lease's name
	// begins. Two deployments must not share one. Default: the operator's election, else its ServiceAccount.
	Home types.NamespacedName
	// Clock drives schedules, idling and retries; tests may set a fake one. Timeouts, the grace and
	// API writes stay on real time.
	// Wait for each run before you step a fake clock again, since slots that pass together give one run.
	Clock clock.WithDelayedExecution
}

// DaemonOptions configure [NewDaemon]. Its functions follow the rules of those in [Options].
type DaemonOptions[T client.Object] struct {
	// Name identifies the daemon in logs, metrics and Events. It is required.
	Name string

	// When limits the daemon to objects for which it is true. Default: every object.
	When func(T) bool
	// Selector limits the daemon to objects whose labels match. Default: every object.
	Selector labels.Selector
	// Finalizer, if set, holds an object's deletion until its daemon has returned or is abandoned.
	// The daemon adds and removes it, so nothing else may use the same one.
	Finalizer string
	// OnDelete is as in [Options]. It is called once the daemon has returned or is abandoned.
	OnDelete func(context.Context, T) error

	// InitialDelay holds back an object's daemon until this long after the object was first seen.
	InitialDelay time.Duration
	// InitialDelayFor is InitialDelay from the object. Set at most one of the two.
	InitialDelayFor func(T) time.Duration
	// Limiter and LimiterFor give each start and restart a token, as in [Options].
	Limiter    *rate.Limiter
	LimiterFor func(T) *rate.Limiter
	// Controls is as in [Options]. A pause cancels the daemon with [ErrSuspended] until it ends. A request
	// starts it, after cancelling it with [ErrRequested] if it is running.
	Controls bool
	// RestartOnChange cancels the daemon with [ErrChanged] and starts it again when the object's generation
	// changes, even if it had returned. Status changes never count.
	RestartOnChange bool
	// Retry paces restarts after an error. A daemon that lasted Retry.MaxDelay counts as recovered.
	Retry Retry
	// StopTimeout is how long a cancelled daemon has to return. After that it is reported and abandoned:
	// its finalizer goes, and a successor may start. Default: 30 seconds.
	StopTimeout time.Duration
	// Grace is how long daemons have to return after a stop or a hand-over, which cancels them at once.
	// Default: 5 seconds.
	Grace time.Duration

	// DisableEvents turns off the Events that mark an object failing, being parked and recovering.
	DisableEvents bool
	// Home is as in [Options]. A daemon has no checkpoint, and its Lease only makes it known to `kubectl tenure`.
	Home types.NamespacedName
	// Clock drives the initial delay and restarts; tests may set a fake one.
	Clock clock.WithDelayedExecution
}

// Retry is an exponential backoff.
type Retry struct {
	// Delay is the pause after a first failure. It doubles with each further one. Default: 1 second.
	Delay time.Duration
	// MaxDelay caps the pause. Default: 5 minutes, or Delay if that is longer.
	MaxDelay time.Duration
	// Limit is how many retries follow a failure. After them a timer waits for its next slot, and a
	// daemon is parked. Zero is no limit, and a negative value no retry.
	Limit int
}

func (o *Options[T]) validateSchedule() error {
	switch {
	case o.Schedule != nil && o.ScheduleFor != nil:
		return badField("Schedule", "and ScheduleFor are both set; keep one")
	case o.Schedule != nil:
		if err := checkSchedule(o.Schedule); err != nil {
			return badField("Schedule", "is invalid: %w", err)
		}
	case o.ScheduleFor != nil, o.NextRun != nil:
	case o.Idle == 0:
		return badField("Schedule", "is nil; set it, ScheduleFor, NextRun or Idle")
	case o.LastRun != nil || o.Spread != 0:
		return badField("Idle", "alone has no slots to catch up or spread; set a Schedule, or unset LastRun and Spread")
	}
	return nil
}

// validate checks what timers, daemons and sources share.
func (o *Options[T]) validate() error {
	switch {
	case strings.TrimSpace(o.Name) == "" || !utf8.ValidString(o.Name):
		return badField("Name", `is empty or not text; set it to a word for logs and metrics, such as "ping"`)
	case o.InitialDelay != 0 && o.InitialDelayFor != nil:
		return badField("InitialDelay", "and InitialDelayFor are both set; keep one")
	case len(o.Windows) > 0 && o.WindowsFor != nil:
		return badField("Windows", "and WindowsFor are both set; keep one")
	case o.Limiter != nil && o.LimiterFor != nil:
		return badField("Limiter", "and LimiterFor are both set; keep one")
	case o.OnDelete != nil && o.Finalizer == "":
		return badField("OnDelete", `is set, but nothing would hold the object for it; set Finalizer, such as "example.com/ping"`)
	case o.Workers < 0:
		return badField("Workers", "is %d; set a positive number, or zero for the default", o.Workers)
	case o.Retry.MaxDelay > 0 && o.Retry.MaxDelay < o.Retry.Delay:
		return badField("Retry.MaxDelay", "is %v; set it to at least Retry.Delay, %v", o.Retry.MaxDelay, o.Retry.Delay)
	case o.Finalizer != "" && (!strings.Contains(o.Finalizer, "/") || len(validation.IsQualifiedName(o.Finalizer)) > 0):
		return badField("Finalizer", `is %q; set it to a name with a domain, such as "example.com/ping"`, o.Finalizer)
	}
	if err := checkLimiter(o.Limiter); err != nil {
		return badField("Limiter", "is invalid: %w", err)
	}
	if err := controls.CheckName(o.Name); o.Controls && err != nil {
		return badField("Name", "does not suit Controls: %w; choose one such as \"backup\"", err)
	}
	return cmp.Or(
		checkHome(o.Home),
		notNegative("MaxLateness", o.MaxLateness), notNegative("InitialDelay", o.InitialDelay),
		notNegative("Idle", o.Idle), notNegative("Spread", o.Spread),
		notNegative("Timeout", o.Timeout), notNegative("StuckAfter", o.StuckAfter), notNegative("Grace", o.Grace),
		notNegative("Retry.Delay", o.Retry.Delay), notNegative("Retry.MaxDelay", o.Retry.MaxDelay),
	)
}

func (o *Options[T]) setDefaults() {
	if o.Schedule == nil && o.ScheduleFor == nil {
		o.Schedule = schedule.Once{}
	}
	o.Workers = cmp.Or(o.Workers, defaultWorkers)
	o.Grace = min(cmp.Or(o.Grace, term.DefaultGrace), farFuture)
	o.Timeout, o.Idle = min(o.Timeout, farFuture), min(o.Idle, farFuture)
	o.Retry.Delay = cmp.Or(o.Retry.Delay, defaultBackoff)
	o.Retry.MaxDelay = cmp.Or(o.Retry.MaxDelay, max(defaultMaxBackoff, o.Retry.Delay))
	if o.Timeout > 0 {
		o.StuckAfter = cmp.Or(o.StuckAfter, o.Timeout+o.Grace)
	}
	o.StuckAfter = min(cmp.Or(o.StuckAfter, defaultStuckAfter), farFuture)
}

// policy needs the defaults set. daemon is nil for timers and sources.
func (o *Options[T]) policy(daemon *daemonRules) task.Policy {
	steers := daemon != nil || o.Idle > 0 || o.Controls || o.NextRun != nil ||
		o.InitialDelay > 0 || o.InitialDelayFor != nil ||
		len(o.Windows) > 0 || o.WindowsFor != nil ||
		o.Limiter != nil || o.LimiterFor != nil
	return task.Policy{
		Name: o.Name, Spread: o.Spread, Idle: o.Idle, MaxLateness: o.MaxLateness, Steers: steers,
		Backoff: backoff.Exponential{Initial: o.Retry.Delay, Max: o.Retry.MaxDelay}, RetryLimit: o.Retry.Limit,
		ReadsLastRun: o.LastRun != nil, ReadsSchedule: o.ScheduleFor != nil,
		Daemon: daemon != nil, RestartOnChange: daemon != nil && daemon.restartOnChange,
	}
}

func checkHome(home types.NamespacedName) error {
	if home != (types.NamespacedName{}) && (home.Name == "" || len(validation.IsDNS1123Label(home.Namespace)) > 0) {
		return badField("Home", "is %q; set its Namespace to a namespace and its Name to the operator's, or unset both", home)
	}
	return nil
}

func notNegative(field string, d time.Duration) error {
	if d < 0 {
		return badField(field, "is %v; set a positive duration, or zero for the default", d)
	}
	return nil
}

// badField makes the part of a message that follows "timers: Options.".
func badField(field, format string, args ...any) error {
	return fmt.Errorf(field+" "+format, args...)
}
