package writeback

import (
	"cmp"
	"slices"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tenure-operator/tenure/internal/versions"
	"github.com/tenure-operator/tenure/pkg/timers/internal/statusedit"
)

// Goal is what should become of an object's finalizer.
type Goal uint8

const (
	// Leave writes nothing.
	Leave Goal = iota
	// Add stores the finalizer, and puts it back if another writer removes it.
	Add
	// Remove removes it.
	Remove
	// RemoveIfUnmatched removes it once the server agrees with the cache that the object is being
	// deleted, or that [Options.Matches] is false for it.
	RemoveIfUnmatched
)

// finalizerState is what is known of the stored finalizer, beyond what the newest object shows.
type finalizerState uint8

const (
	unseen   finalizerState = iota // it has not been seen since the goal became Add
	seen                           // it has, so its absence is another writer's doing
	doubtful                       // a write may or may not have landed; only the server can tell
)

// Object is the write state of one UID. Its methods are safe for concurrent use.
type Object[T client.Object] struct {
	writer *Writer[T]

	// cached is the cache's last object. newest is the same, or a later one from the server if isAhead.
	cached, newest   T
	inCache, isAhead bool
	// finished is true once nothing can or need be written to this UID.
	finished bool
	// counted is true while the object is among the writer's pending ones.
	counted bool

	// awaited is a version that the server has shown and the cache has yet to reach, or empty.
	awaited string

	// sent are the edits of a request that is under way, or whose outcome is unknown. queued
	// combines those that have not landed for certain.
	sent      []*statusedit.Edit
	queued    *statusedit.Edit
	statusJob job[T]

	goal      Goal
	finalizer finalizerState
	// hidden is true while the server has the finalizer and the cache's objects lack it.
	hidden bool
	// lost is true from noticing that another writer removed the finalizer until the caller is told.
	lost bool
	// releaseAt is until when a removal waits for the last status, and zero if none is needed.
	releaseAt    time.Duration
	finalizerJob job[T]

	// record is nil until there is one to write.
	record *record[T]
}

// State is what an object's writes mean for its runs.
type State struct {
	// Runnable is false while the object lacks its finalizer, is known to be gone or going, or may be
	// out of date in the cache.
	Runnable bool
	// Settled is true if nothing would be lost by forgetting the object.
	Settled bool
	// LostFinalizer is true once for each time that another writer has removed the finalizer.
	LostFinalizer bool
}

// Observe takes in a state from the cache, and reports whether it may stem from the writer's own write.
func (o *Object[T]) Observe(obj T) (own bool) {
	w := o.writer
	w.mu.Lock()
	defer w.mu.Unlock()
	own = o.statusJob.state == running || o.finalizerJob.state == running || len(o.sent) > 0 || o.isAhead && !isNewer(obj, o.newest)
	if o.isAhead && obj.GetResourceVersion() == o.newest.GetResourceVersion() {
		o.compareFinalizersLocked(obj, o.newest)
	}
	// Versions go back when etcd is restored, and what was ahead then never comes.
	restored := isNewer(o.cached, obj)
	if restored || !o.isAhead || !isNewer(o.newest, obj) {
		o.newest, o.isAhead = obj, false
	}
	if restored || !versions.IsOlder(obj.GetResourceVersion(), o.awaited) {
		o.awaited = ""
	}
	if !o.inCache {
		o.finished = false // the object is back, and so may be the permission to write it
	}
	o.cached, o.inCache = obj, true
	return own
}

// Uncache says that the cache will tell no more of the object. It may still exist, so its writes go on.
func (o *Object[T]) Uncache() {
	o.writer.mu.Lock()
	defer o.writer.mu.Unlock()
	o.inCache = false
}

// DoubtFinalizer says that the server may have the finalizer although the cache does not show it.
func (o *Object[T]) DoubtFinalizer() {
	o.writer.mu.Lock()
	defer o.writer.mu.Unlock()
	if !o.finalizerStoredLocked() {
		o.finalizer = doubtful
	}
}

// Want sets the goal for the finalizer, and starts whatever writes the object needs. Call it after
// any other change.
func (o *Object[T]) Want(goal Goal) State {
	w := o.writer
	w.mu.Lock()
	defer w.mu.Unlock()
	o.goal = goal
	w.scheduleLocked(o)
	state := State{
		Runnable: o.runnableLocked(),
		// A cache that lags would bring a forgotten object back with its finalizer.
		Settled:       !o.counted && (!o.inCache || !o.isAhead && !o.finished),
		LostFinalizer: o.lost,
	}
	o.lost = false
	return state
}

// Forget ends the object's writes. A request that is under way may still land.
func (o *Object[T]) Forget() {
	w := o.writer
	w.mu.Lock()
	defer w.mu.Unlock()
	o.finished, o.inCache = true, false
	delete(w.pressure.recent, o)
	w.scheduleLocked(o)
}

// IsBehind reports whether the server has shown a state that the cache has yet to reach.
func (o *Object[T]) IsBehind() bool {
	o.writer.mu.Lock()
	defer o.writer.mu.Unlock()
	return o.awaited != ""
}

// HasUnwrittenStatus reports whether a run's change may not be stored yet.
func (o *Object[T]) HasUnwrittenStatus() bool {
	o.writer.mu.Lock()
	defer o.writer.mu.Unlock()
	return o.needsStatusLocked()
}

// HoldsDeletion reports whether the object is being deleted, and may be waiting for the finalizer.
func (o *Object[T]) HoldsDeletion() bool {
	o.writer.mu.Lock()
	defer o.writer.mu.Unlock()
	return !o.finished && o.newest.GetDeletionTimestamp() != nil && (o.finalizer == doubtful || o.finalizerStoredLocked())
}

// Err returns why the last write of any kind failed, if one did.
func (o *Object[T]) Err() error {
	o.writer.mu.Lock()
	defer o.writer.mu.Unlock()
	err := cmp.Or(o.finalizerJob.err, o.statusJob.err)
	if err == nil && o.record != nil {
		return o.record.job.err
	}
	return err
}

// View is the newest known state of an object, and the status edits that it may not show yet. Its
// parts are shared, and never modified.
type View[T client.Object] struct {
	// Object lacks the edits.
	Object T
	edits  []*statusedit.Edit
}

// View returns the newest known state.
func (o *Object[T]) View() View[T] {
	o.writer.mu.Lock()
	defer o.writer.mu.Unlock()
	return o.viewLocked()
}

func (o *Object[T]) viewLocked() View[T] {
	view := View[T]{Object: o.newest, edits: o.sent}
	if o.queued != nil {
		view.edits = append(slices.Clip(o.sent), o.queued)
	}
	return view
}

// WithEdits returns obj with the view's edits made. obj must be a private copy of view.Object.
func (k *Kind[T]) WithEdits(obj T, view View[T]) (T, error) {
	if len(view.edits) == 0 {
		return obj, nil
	}
	status, err := k.statusOf(obj)
	if err != nil {
		return obj, err
	}
	edited := rebaseAll(view.edits, status, k.schema.known())
	if statusedit.Diff(status, edited) == nil {
		return obj, nil
	}
	return k.withStatus(obj, edited)
}

func rebaseAll(edits []*statusedit.Edit, status fields, schema *statusedit.Schema) fields {
	for _, edit := range edits {
		status = edit.Rebase(status, schema)
	}
	return status
}

// learnLocked takes in a state that the server has returned.
func (o *Object[T]) learnLocked(stored T) {
	switch {
	case isNewer(o.newest, stored):
	case stored.GetResourceVersion() == o.cached.GetResourceVersion():
		o.compareFinalizersLocked(o.cached, stored)
	default:
		o.newest, o.isAhead = stored, true
		o.hidden = o.hidden && o.writer.HasFinalizer(stored)
	}
}

// compareFinalizersLocked finds out from two views of one version whether the cache strips finalizers.
func (o *Object[T]) compareFinalizersLocked(cached, stored T) {
	w := o.writer
	o.hidden = w.HasFinalizer(stored) && !w.HasFinalizer(cached)
	if o.hidden {
		w.kind.hidesFinalizers.Store(true)
	}
}

// awaitLocked holds the object back if the cache has not reached this version.
func (o *Object[T]) awaitLocked(version string) {
	o.awaited = ""
	if versions.IsOlder(o.cached.GetResourceVersion(), version) {
		o.awaited = version
	}
}

// finalizerStoredLocked also knows of a finalizer that the cache hides.
func (o *Object[T]) finalizerStoredLocked() bool { return o.hidden || o.writer.HasFinalizer(o.newest) }

func (o *Object[T]) runnableLocked() bool {
	if o.finished || o.awaited != "" || o.newest.GetDeletionTimestamp() != nil || o.record != nil && o.record.awaited {
		return false
	}
	return o.writer.opts.Finalizer == "" || o.finalizer != doubtful && o.finalizerStoredLocked()
}

func (o *Object[T]) jobsLocked(yield func(*job[T]) bool) {
	_ = yield(&o.statusJob) && yield(&o.finalizerJob) && o.record != nil && yield(&o.record.job)
}

func (o *Object[T]) needsStatusLocked() bool {
	return !o.finished && (len(o.sent) > 0 || o.queued != nil)
}

// finalizerWriteLocked returns the write that the finalizer needs: Add, Remove, or Leave for none.
func (o *Object[T]) finalizerWriteLocked() Goal {
	has, inDoubt := o.finalizerStoredLocked(), o.finalizer == doubtful
	switch {
	case o.finished, o.goal == Leave, o.goal == RemoveIfUnmatched && o.awaited != "" && o.newest.GetDeletionTimestamp() == nil:
		return Leave
	case o.goal == Add && (!has || inDoubt) && o.newest.GetDeletionTimestamp() == nil:
		return Add
	case o.goal != Add && (has || inDoubt):
		return Remove
	default:
		return Leave
	}
}

// trackFinalizerLocked reports whether another writer has just been found to have removed the finalizer.
func (o *Object[T]) trackFinalizerLocked() (lost bool) {
	switch {
	case o.finalizer == doubtful:
	case o.goal == Add && o.finalizerStoredLocked():
		o.finalizer = seen
	default:
		lost = o.finalizer == seen && o.finalizerWriteLocked() == Add
		o.finalizer = unseen
	}
	return lost
}

// isNewer reports whether a is known to be a later state than b.
func isNewer(a, b client.Object) bool {
	return versions.IsOlder(b.GetResourceVersion(), a.GetResourceVersion())
}
