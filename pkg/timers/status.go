package timers

import (
	"cmp"
	"fmt"
	"net/http"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	"github.com/tenure-operator/tenure/internal/text"
)

// State is the state of a [Timer] or [Daemon] as a whole.
type State string

const (
	// StateInactive is before Start, on a standby and after the stop.
	StateInactive State = "Inactive"
	// StateSyncing is from Start until every existing object has been seen.
	StateSyncing State = "Syncing"
	// StateActive is while tasks run.
	StateActive State = "Active"
	// StateStopping is during the grace.
	StateStopping State = "Stopping"
)

// Status is a snapshot of a [Timer] or [Daemon]. Under shards it covers those of this replica, and is
// active if any of them is.
type Status struct {
	State State
	// Tasks counts the objects that have a task, and Failing those whose last run, schedule or write failed.
	Tasks, Failing int
	// Paused counts the tasks that [PausedAnnotation] has paused.
	Paused int
	// Running counts the calls of the function that have not returned.
	Running int
	// PendingWrites counts the objects whose status, finalizer or record of a request is still to be written.
	PendingWrites int
	// Stuck names the objects whose run was reported for not returning, and still has not.
	Stuck []types.NamespacedName
	// LastError is the latest failure of any kind since Start. A later success does not clear it.
	LastError error
}

// TaskStatus is a snapshot of one object's task.
type TaskStatus struct {
	// Running is true while the function has not returned.
	Running bool
	// Parked is true while the object waits for an edit after a terminal error.
	Parked bool
	// Paused is true while [PausedAnnotation] keeps runs from starting.
	Paused bool
	// NextRun is when the next run or retry is due and within a window, or zero if none is.
	NextRun time.Time
	// Failures counts the failed runs since the last success.
	Failures int
	// LastError is why the schedule, the last run or the last write failed. It is nil once they succeed.
	LastError error
}

func (e *engine[T]) status() Status {
	status := Status{State: StateInactive}
	if v := e.current.Load(); v != nil {
		status = v.summarize()
	}
	if err := e.cache.Err(); err != nil {
		status.LastError = err
	}
	return status
}

// statesByActivity decides the state of a timer whose shards are in several.
var statesByActivity = []State{StateInactive, StateStopping, StateSyncing, StateActive}

func (v *supervisor[T]) summarize() Status {
	status := Status{State: StateInactive, LastError: ptr.Deref(v.lastError.Load(), nil)}
	informerSynced := v.follower.HasSynced()
	for i := range v.schedulers {
		if s := v.schedulers[i].Load(); s != nil {
			s.addTo(&status, informerSynced && s.hasSynced())
		}
	}
	return status
}

// hasSynced may be asked once the informer has synced.
func (s *scheduler[T]) hasSynced() bool { return s.subscription == nil || s.subscription.HasSynced() }

func (s *scheduler[T]) addTo(status *Status, synced bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	state := s.state
	if state == StateActive && !synced {
		state = StateSyncing
	}
	if slices.Index(statesByActivity, state) > slices.Index(statesByActivity, status.State) {
		status.State = state
	}
	status.Tasks += s.counts.tasks
	status.Failing += s.counts.failing
	status.Paused += s.counts.paused
	if s.writer != nil && state != StateInactive {
		status.PendingWrites += s.writer.Pending()
	}
	for r := range s.running.all {
		status.Running++
		if r.stuck {
			status.Stuck = append(status.Stuck, r.key())
		}
	}
}

// schedulerOf returns the latest scheduler of the key's shard, or nil.
func (e *engine[T]) schedulerOf(key types.NamespacedName) *scheduler[T] {
	if v := e.current.Load(); v != nil {
		return v.schedulers[v.division.Of(key)].Load()
	}
	return nil
}

// withTask calls fn under the lock, if the object has a task.
func (e *engine[T]) withTask(key types.NamespacedName, fn func(*scheduler[T], *taskEntry[T])) error {
	s := e.schedulerOf(key)
	reason := ErrNotActive
	if s != nil {
		synced := s.follower.HasSynced() && s.hasSynced()
		s.mu.Lock()
		defer s.mu.Unlock()
		switch t := s.tasks[key.Namespace][key.Name]; {
		case s.state != StateActive:
		case t != nil && t.Live():
			fn(s, t)
			return nil
		case synced:
			reason = ErrNoTask
		}
	}
	return fmt.Errorf("timers: %q, %s: %w", e.opts.Name, key, reason)
}

func (e *engine[T]) task(key types.NamespacedName) (status TaskStatus, err error) {
	err = e.withTask(key, func(s *scheduler[T], t *taskEntry[T]) {
		status = TaskStatus{Running: t.run != nil, Parked: t.Parked(), Paused: t.Paused()}
		status.Failures, status.LastError = int(t.Failures()), t.Err()
		if t.run != nil && t.run.stuck {
			status.LastError = ErrStuck
		}
		status.NextRun = t.Forecast(&s.policy, status.Running, s.clock.Now())
	})
	return status, err
}

func (e *engine[T]) ready(*http.Request) error {
	if status := e.status(); status.State == StateSyncing {
		return cmp.Or(status.LastError, fmt.Errorf("%q has not seen every %s yet; if that lasts, check the rights to list and watch them", e.opts.Name, e.gvk.Kind))
	}
	return nil
}

func (e *engine[T]) alive(*http.Request) error {
	if status := e.status(); status.State == StateActive && len(status.Stuck) >= e.opts.Workers {
		return fmt.Errorf("every worker of %q is taken: %w for %s", e.opts.Name, ErrStuck, text.NameSome(status.Stuck))
	}
	return nil
}
