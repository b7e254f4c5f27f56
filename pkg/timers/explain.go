package timers

import (
	"context"
	"errors"
	"fmt"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/tenure-operator/tenure/internal/inquiry"
	"github.com/tenure-operator/tenure/internal/seam"
	"github.com/tenure-operator/tenure/internal/text"
)

// This file says what one object waits for, in the words that `kubectl tenure explain` prints.

// cacheTimeout bounds a read of the cache, which waits while a kind or a namespace syncs.
const cacheTimeout = 200 * time.Millisecond

func because(reason inquiry.Reason, format string, args ...any) *inquiry.Task {
	return &inquiry.Task{Reason: reason, Message: text.Clip(fmt.Sprintf(format, args...), inquiry.MaxText)}
}

func errorText(err error) string {
	if err == nil {
		return ""
	}
	return text.Clip(err.Error(), inquiry.MaxText)
}

func moment(t time.Time) string { return t.UTC().Format(time.RFC3339) }

// explain returns nil unless this replica has the object's key. s may be nil.
func (s *scheduler[T]) explain(ctx context.Context, q inquiry.Question) *inquiry.Task {
	if s == nil || !s.held() {
		return nil
	}
	namespace := s.cache.ReportOn(q.Namespace)
	answer, obj, state := s.explainTask(q)
	switch {
	case state == StateInactive:
		return nil
	case answer == nil && state == StateStopping:
		return s.explainStop()
	case answer == nil:
		return s.explainAbsence(ctx, q, namespace)
	}

	if answer.LastRun == nil && answer.Reason != inquiry.Deleting {
		if recorded := s.evaluate(obj).LastRun; !recorded.IsZero() {
			answer.LastRun = &inquiry.Run{Result: inquiry.Recorded, Time: showable(recorded)}
		}
	}
	if namespace.Degraded != nil {
		answer.Warning = errorText(fmt.Errorf("its namespace is degraded, so a run may see an old state of it: %w", namespace.Degraded))
	}
	return answer
}

// showable drops a time of the adopter's that JSON cannot hold.
func showable(t time.Time) time.Time {
	t = t.UTC()
	if t.Year() < 1 || t.Year() > 9999 {
		return time.Time{}
	}
	return t
}

func (s *scheduler[T]) explainStop() *inquiry.Task {
	return because(inquiry.Stopping, "This replica is stopping or handing the object over, and starts no more runs.")
}

// explainTask gives no answer if the object has neither a task nor a clean-up.
func (s *scheduler[T]) explainTask(q inquiry.Question) (answer *inquiry.Task, obj T, _ State) {
	s.mu.Lock()
	defer s.mu.Unlock()
	t, now := s.tasks[q.Namespace][q.Name], s.clock.Now()
	if t == nil || t.obj.GetUID() != q.UID {
		return nil, obj, s.state
	}
	if !t.Live() {
		return s.explainEndLocked(t, now), t.obj, s.state
	}

	answer = s.explainWaitLocked(t, now)
	answer.Since, answer.NextRun = showable(now.At(t.Seen())), showable(answer.NextRun)
	answer.Failures, answer.Error = int(t.Failures()), errorText(t.Err())
	answer.LastRun = t.describeLastRun()
	return answer, t.obj, s.state
}

// explainEndLocked is for a task that has ended. It returns nil unless that holds up a deletion.
func (s *scheduler[T]) explainEndLocked(t *taskEntry[T], now instant) (answer *inquiry.Task) {
	if t.writes == nil || !t.writes.HoldsDeletion() {
		return nil
	}
	const prefix = "It is being deleted, and the finalizer %s "
	switch c := s.cleanups[t]; {
	case t.run != nil && t.run.cleansUp:
		return because(inquiry.Deleting, prefix+"stays until OnDelete has returned.", s.opts.Finalizer)
	case t.run != nil:
		return because(inquiry.Deleting, prefix+"stays until its cancelled run has returned.", s.opts.Finalizer)
	case c != nil && !c.done && c.failures > 0:
		answer = because(inquiry.Deleting, prefix+"stays until OnDelete succeeds, which is tried again at %s.", s.opts.Finalizer, moment(now.At(c.retryAt)))
		answer.Failures, answer.Error, answer.NextRun = int(c.failures), errorText(c.err), showable(now.At(c.retryAt))
	case s.needsCleanupLocked(t):
		return because(inquiry.Deleting, prefix+"stays until a worker has called OnDelete.", s.opts.Finalizer)
	default:
		answer = because(inquiry.Deleting, prefix+"has yet to be removed.", s.opts.Finalizer)
		answer.Error = errorText(t.writes.Err())
	}
	return answer
}

// explainWaitLocked is for a live task.
func (s *scheduler[T]) explainWaitLocked(t *taskEntry[T], now instant) (answer *inquiry.Task) {
	reason, at := t.Wait(&s.policy, now)
	switch r, k := t.run, s.waitingTicks[t]; {
	case r != nil && r.stuck:
		return because(inquiry.Stuck, "The run that began at %s has not returned, and runs never overlap.", moment(s.realClock.At(r.started)))
	case r != nil:
		answer = because(inquiry.Running, "It has been running since %s.", moment(s.realClock.At(r.started)))
		at = t.Forecast(&s.policy, true, now)
	case s.state == StateStopping:
		return s.explainStop()
	case k != nil && reason != inquiry.Paused && t.Failures() > 0:
		return because(inquiry.Backoff, "Its reconcile has failed, and waits for the controller to retry it.")
	case k != nil && reason != inquiry.Paused:
		return because(inquiry.Backlog, "Its tick waits in the controller's queue.")
	case t.awaitsWrites && reason != inquiry.Paused && s.opts.Finalizer != "" && !s.writer.HasFinalizer(t.obj):
		return because(inquiry.Writing, "No run starts until the finalizer %s is stored.", s.opts.Finalizer)
	case reason == inquiry.Backlog:
		return s.explainBacklogLocked(t, at)
	default:
		answer = s.explainScheduleLocked(t, reason, at)
	}
	answer.NextRun = at
	return answer
}

// explainBacklogLocked is for a task that is due.
func (s *scheduler[T]) explainBacklogLocked(t *taskEntry[T], due time.Time) (answer *inquiry.Task) {
	switch {
	case t.awaitsWrites:
		answer = because(inquiry.Writing, "It is due, and waits until the cache shows the last write to it.")
	case t.awaitsToken:
		answer = because(inquiry.Limiter, "It is due, and waits for a token of its rate limiter.")
	case s.opts.PatchStatus && t.writes.Backpressure() != nil:
		answer = because(inquiry.Backlog, "It is due, and waits for status writes that the API server or the client's rate limit slows down.")
	default:
		answer = because(inquiry.Backlog, "It is due, and waits behind other objects for a free worker; Workers is %d.", s.opts.Workers)
	}
	answer.NextRun = due
	return answer
}

// explainScheduleLocked is for a task that is not due.
func (s *scheduler[T]) explainScheduleLocked(t *taskEntry[T], reason inquiry.Reason, next time.Time) *inquiry.Task {
	switch {
	case reason == inquiry.Paused:
		pause, _ := s.pauseOf(t.obj)
		return because(reason, "%s", pause.Sentence())
	case reason == inquiry.BadSchedule:
		return because(reason, "It has no runs until its schedule is fixed: %v", t.Err())
	case reason == inquiry.Parked:
		return because(reason, "It is parked after an error that is not retried, until its spec, labels or annotations change.")
	case reason == inquiry.Window && next.IsZero():
		return because(reason, "It waits for a window, and its windows never open.")
	case reason == inquiry.Window:
		return because(reason, "It waits for its window, and runs at %s.", moment(next))
	case reason == inquiry.Backoff:
		return because(reason, "Its last run failed, and it waits out the backoff to retry at %s.", moment(next))
	case reason == inquiry.Delayed && s.opts.Idle > 0:
		return because(reason, "It waits until %s, when it will have been idle for %v unless it is edited.", moment(next), s.opts.Idle)
	case reason == inquiry.Delayed:
		return because(reason, "It waits for its initial delay, until %s.", moment(next))
	case reason == inquiry.Scheduled:
		return because(reason, "It waits for its next slot, at %s.", moment(next))
	case s.daemon != nil:
		return because(reason, "The daemon has returned with no error, so it is not restarted.")
	case s.opts.Idle > 0 && t.lastRun != 0:
		return because(reason, "It has had its run for this idle spell, and waits for an edit.")
	case s.opts.ScheduleFor != nil:
		return because(reason, "The schedule that the operator derives from it has no slot; see whether its spec suspends it, and its status.")
	default:
		return because(reason, "Its schedule has no further slot.")
	}
}

// explainAbsence is for an object that has no task.
func (s *scheduler[T]) explainAbsence(ctx context.Context, q inquiry.Question, namespace seam.NamespaceReport) *inquiry.Task {
	switch selected := s.cache.Selected(q.Namespace); {
	case namespace.Degraded != nil:
		return because(inquiry.NamespaceDegraded, "Its namespace is degraded, so the operator cannot see it: %v", namespace.Degraded)
	case !selected && s.cache.Departure(q.Namespace) == seam.HandedOver:
		return because(inquiry.NamespaceUnselected, "Its namespace is no longer selected, and was handed over to another deployment.")
	case !selected && namespace.Draining:
		return because(inquiry.NamespaceDraining, "Its namespace is no longer selected and is draining, so no run starts there.")
	case !selected:
		return because(inquiry.NamespaceUnselected, "Its namespace is not selected by the operator.")
	}

	ctx, cancel := context.WithTimeout(ctx, cacheTimeout)
	defer cancel()
	cached, err := s.cache.Get(ctx, q.Key())
	obj, _ := cached.(T)
	synced := s.follower.HasSynced() && s.hasSynced()
	switch {
	case err == nil && obj.GetUID() == q.UID:
	case !synced, namespace.Syncing, ctx.Err() != nil:
		answer := because(inquiry.Starting, "The operator has yet to list every %s; if that lasts, check its rights to list and watch them.", s.gvk.Kind)
		answer.Error = errorText(s.cache.Err())
		return answer
	case err != nil && !apierrors.IsNotFound(err): // a stock cache has no type for this error
		return because(inquiry.NamespaceUnselected, "Its namespace is not one that the operator's cache covers: %v", err)
	default:
		return because(inquiry.NotCached, "The operator's cache does not have it: a label or field selector leaves it out, or the cache is behind.")
	}

	switch unwanted := s.evaluate(obj).Unwanted; {
	case errors.Is(unwanted, ErrDeleted):
		return because(inquiry.Deleting, "It is being deleted, so it has no more runs.")
	case unwanted == nil:
		return because(inquiry.Starting, "The timer is starting, and has yet to come to it.")
	case s.opts.Selector != nil && !s.opts.Selector.Matches(labels.Set(obj.GetLabels())):
		return because(inquiry.Unmatched, "Its labels do not match the timer's Selector, %s.", s.opts.Selector)
	default:
		return because(inquiry.Unmatched, "It does not match: the timer's When is false for it.")
	}
}
