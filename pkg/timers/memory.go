package timers

import (
	"time"

	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tenure-operator/tenure/internal/channels"
	"github.com/tenure-operator/tenure/internal/checkpoint"
	"github.com/tenure-operator/tenure/pkg/timers/internal/task"
)

// This file starts a scheduler's tasks from the last term's checkpoint, and makes the next.

// snapshotBatch is how many tasks are copied before the lock is released.
const snapshotBatch = 256

// inherit reads the checkpoint. It must come before the first event.
func (s *scheduler[T]) inherit() {
	if s.keeper == nil {
		return
	}
	index := s.keeper.load(s.ctx, s.began)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.inherited = index.For(s.scope)
	if own, ok := index.Current(s.scope); !ok || own.Anyone {
		s.noteChange()
	}
}

// startOfLocked says where the task of an object that has just been added starts.
func (s *scheduler[T]) startOfLocked(obj T, v *task.Evaluation, inInitialList bool, now instant) checkpoint.Start {
	id := checkpoint.IDOf(obj.GetUID())
	if start, returns := s.departed[id]; returns {
		delete(s.departed, id)
		return ptr.Deref(start, checkpoint.Start{})
	}
	if s.inherited == nil || !inInitialList && s.isNew(obj) {
		return checkpoint.Start{}
	}
	found := checkpoint.Object{
		Key: client.ObjectKeyFromObject(obj), ID: id, Schedule: v.Fingerprint(),
		Created: obj.GetCreationTimestamp().Time, Initial: inInitialList && !s.knowsAll,
	}
	for _, entry := range obj.GetManagedFields() {
		if entry.Subresource == "" && entry.Time != nil && entry.Time.After(found.Edited) {
			found.Edited = entry.Time.Time
		}
	}
	return s.inherited.Find(found, now.Time)
}

// noteDepartureLocked says where an object that is leaving the cache starts if it returns in this term, when
// the checkpoint is out of date. If only its watch has ended, its slots go on.
func (s *scheduler[T]) noteDepartureLocked(t *taskEntry[T], watchEnded bool, now instant) {
	var start *checkpoint.Start
	switch {
	case s.inherited == nil:
		return
	case watchEnded && t.Live() && t.WaitsForSlots(&s.policy):
		start = &checkpoint.Start{From: now.Time, Exception: checkpoint.Exception{Due: checkpoint.TimeOf(t.unfinishedSlotLocked())}}
		if slot := t.Slot(); start.Due == 0 && !slot.After(now.Time) {
			start.Due = checkpoint.TimeOf(slot)
		}
	case s.isNew(t.obj), t.obj.GetDeletionTimestamp() != nil, t.IsOrdinary(&s.policy):
		return
	}
	s.departed[checkpoint.IDOf(t.obj.GetUID())] = start
}

// isNew reports whether the object was created in this term.
func (s *scheduler[T]) isNew(obj T) bool {
	return !obj.GetCreationTimestamp().Time.Before(s.began.Truncate(time.Second))
}

// resumeLocked is for a task that has just begun, and has been evaluated.
func (s *scheduler[T]) resumeLocked(t *taskEntry[T], start *checkpoint.Start, justCreated bool, now instant) {
	if s.keeper == nil {
		return
	}
	health := t.Resume(&s.policy, start, t.obj.GetCreationTimestamp().Time, now)
	s.countLocked(counts{failing: health.Failing}) // the failure has had its Event
	if justCreated && s.ticks != nil {
		t.SkipFirstRun(&s.policy, now) // its creation has brought a reconcile
	}
	// A later term starts an object that was created since the checkpoint from its creation.
	if !start.Unchanged && !justCreated && t.WaitsForSlots(&s.policy) {
		s.noteChange()
	}
}

// knowsAllTasks reports whether the scheduler has seen every object that it began with.
func (s *scheduler[T]) knowsAllTasks() bool {
	synced := s.follower.HasSynced() && (s.subscription == nil || s.subscription.HasAnnouncedAll())
	s.mu.Lock()
	defer s.mu.Unlock()
	s.knowsAll = s.knowsAll || synced
	return synced
}

// takeCheckpoint returns the state of the tasks, if that has changed and this scheduler may speak for them.
func (s *scheduler[T]) takeCheckpoint() (_ checkpoint.Checkpoint, ok bool) {
	if !s.unsaved.Load() {
		return checkpoint.Checkpoint{}, false
	}
	if !s.knowsAllTasks() {
		if s.ctx.Err() == nil {
			channels.Signal(s.changed)
		}
		return checkpoint.Checkpoint{}, false
	}
	s.unsaved.Store(false)

	type snapshot struct {
		task.Snapshot
		obj T
	}
	through := s.clock.Now().Time
	builder := checkpoint.NewBuilder(s.scope, through, s.opts.Spread)
	var batch []snapshot
	flush := func() {
		for i := range batch {
			obj := batch[i].obj
			batch[i].AddTo(builder, &s.policy, checkpoint.IDOf(obj.GetUID()), obj.GetCreationTimestamp().Time, through)
		}
		batch = batch[:0]
	}

	s.mu.Lock()
	now := s.clock.Now()
	for t := range s.allTasksLocked {
		if !t.Live() || t.IsOrdinary(&s.policy) {
			continue
		}
		batch = append(batch, snapshot{t.Snapshot(&s.policy, t.unfinishedSlotLocked(), now), t.obj})
		if len(batch) == snapshotBatch {
			s.mu.Unlock()
			flush()
			s.mu.Lock()
		}
	}
	ok = s.state != StateInactive
	s.mu.Unlock()
	flush()
	return builder.Done(), ok
}

// unfinishedSlotLocked returns the slot that would be lost if the process died now, or zero.
func (t *taskEntry[T]) unfinishedSlotLocked() time.Time {
	switch r, k := t.run, t.scheduler.waitingTicks[t]; {
	case k != nil && k.servesSlot:
		return k.scheduled
	case r != nil && r.servesSlot && !r.ended:
		return r.scheduled
	case t.writes != nil && t.writes.HasUnwrittenStatus():
		return t.LastSlot()
	default:
		return time.Time{}
	}
}
