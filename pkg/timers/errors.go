package timers

import (
	"errors"
	"time"

	"github.com/tenure-operator/tenure/internal/term"
	"github.com/tenure-operator/tenure/pkg/timers/internal/task"
)

// The causes with which a run's context ends. Match them with [errors.Is] on [context.Cause].
var (
	// ErrDeleted means that the object has a deletionTimestamp, is gone, or was replaced by another of its name.
	ErrDeleted = errors.New("the object was deleted")
	// ErrUnmatched means that When or Selector no longer accepts the object.
	ErrUnmatched = errors.New("the object no longer matches")
	// ErrLeftCache means that the cache no longer shows an object that may well exist: it stopped
	// matching the cache's selectors, or its informer was removed. Do not clean up as for a deletion.
	ErrLeftCache = errors.New("the object has left the cache")
	// ErrNamespaceLeft means that the cache no longer selects the object's namespace.
	ErrNamespaceLeft = errors.New("the object's namespace is no longer selected")
	// ErrTimeout means that the run outlasted [Options.Timeout].
	ErrTimeout = task.ErrTimeout
	// ErrChanged means that a daemon is being restarted for [DaemonOptions.RestartOnChange].
	ErrChanged = errors.New("the object's spec changed")
	// ErrSuspended means that a daemon is being stopped because its object has [PausedAnnotation].
	ErrSuspended = errors.New("the object was paused")
	// ErrRequested means that a daemon is being restarted for a new value of [RunNowAnnotation].
	ErrRequested = errors.New("a new run was asked for")
	// ErrPaused means that this replica is handing over to another.
	ErrPaused = term.ErrPaused
	// ErrLeaseLost means that this replica lost its Lease, and another may start at any moment.
	ErrLeaseLost = term.ErrLeaseLost
	// ErrShuttingDown means that the manager is stopping.
	ErrShuttingDown = term.ErrShuttingDown
)

var (
	// ErrNotActive is returned by [Timer.RunNow] and [Timer.Task] on a standby, for an object of another
	// replica's shard, before the objects are known and after the stop.
	ErrNotActive = errors.New("the timer is not active on this replica")
	// ErrNoTask is returned by [Timer.RunNow] and [Timer.Task] for an object that does not exist, does not
	// match or is being deleted.
	ErrNoTask = errors.New("the object has no task")
	// ErrStuck marks a run that does not return: in a task's LastError, and from Start.
	ErrStuck = errors.New("the run has not returned")
)

// RetryAfter wraps err so that the next attempt comes after delay, in place of the backoff.
// Slots before then wait for it too. It counts as a failure even if err is nil.
// A delay that is not positive leaves the backoff in force.
func RetryAfter(err error, delay time.Duration) error {
	return task.RetryAfter(err, delay)
}
