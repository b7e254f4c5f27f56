package writeback

import (
	"context"
	"slices"

	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tenure-operator/tenure/internal/term"
)

// phase is where a Writer is in its life.
type phase uint8

const (
	serving  phase = iota
	draining       // no run starts; what is pending is written
	closed         // no request starts
)

// Writer writes for the objects of one term. It has goroutines only while it has requests to make.
type Writer[T client.Object] struct {
	*Dispatcher[T]
	// ctx ends when writes must, and owner admits each.
	ctx    context.Context
	owner  term.Owner
	notify func(*Object[T], Result[T])

	// The dispatcher's lock guards these.
	phase phase
	// pending has the objects that have a job.
	pending    map[*Object[T]]struct{}
	goroutines int
	// stopped is closed when the last goroutine of a closed writer ends.
	stopped chan struct{}
}

// NewWriter returns a Writer whose requests end with ctx, and whose writes need the consent of
// ctx's [term.Owner]. The caller must call Close.
//
// notify is called when an object's [State] may have changed, and just before its finalizer is written.
// It should call [Object.Want].
func (d *Dispatcher[T]) NewWriter(ctx context.Context, notify func(*Object[T], Result[T])) *Writer[T] {
	return &Writer[T]{
		Dispatcher: d, ctx: ctx, owner: term.OwnerFrom(ctx), notify: notify,
		pending: map[*Object[T]]struct{}{}, stopped: make(chan struct{}),
	}
}

// Track returns the write state for an object that the cache has just shown.
func (w *Writer[T]) Track(obj T) *Object[T] {
	o := &Object[T]{writer: w, cached: obj, newest: obj, inCache: true}
	o.statusJob.object, o.finalizerJob.object = o, o
	return o
}

// HasFinalizer reports whether obj shows the finalizer.
func (w *Writer[T]) HasFinalizer(obj T) bool {
	return w.opts.Finalizer != "" && slices.Contains(obj.GetFinalizers(), w.opts.Finalizer)
}

// MayHideFinalizer reports whether only the server can say if an object has the finalizer: it waits
// to be deleted, and the cache shows nothing that it waits for.
func (w *Writer[T]) MayHideFinalizer(obj T, inInitialList bool) bool {
	return w.opts.Finalizer != "" && obj.GetDeletionTimestamp() != nil && len(obj.GetFinalizers()) == 0 &&
		ptr.Deref(obj.GetDeletionGracePeriodSeconds(), 0) == 0 && (inInitialList || w.kind.hidesFinalizers.Load())
}

// Pending returns the number of objects for which something is still to be written.
func (w *Writer[T]) Pending() int {
	w.mu.Lock()
	defer w.mu.Unlock()
	return len(w.pending)
}

// Drain begins a stop: every write that waits for a retry is tried again at once.
func (w *Writer[T]) Drain() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.phase = max(w.phase, draining)
	for o := range w.pending {
		for j := range o.jobsLocked {
			if j.state == queued {
				j.failures, j.retryAt = 0, 0
			}
		}
		w.scheduleLocked(o)
	}
}

// Close starts no more requests. It returns a channel that is closed when those under way have
// ended, which they do with the writer's context.
func (w *Writer[T]) Close() <-chan struct{} {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.phase == closed {
		return w.stopped
	}
	w.phase = closed
	for o := range w.pending {
		for j := range o.jobsLocked {
			j.dequeue()
		}
		o.countRecordLocked(false)
	}
	w.dispatchLocked()
	if w.goroutines == 0 {
		close(w.stopped)
	}
	return w.stopped
}

// goLocked runs fn on a goroutine that Close waits for.
func (w *Writer[T]) goLocked(fn func()) {
	w.goroutines++
	go func() {
		fn()
		w.mu.Lock()
		defer w.mu.Unlock()
		w.goroutines--
		if w.goroutines == 0 && w.phase == closed {
			close(w.stopped)
		}
	}()
}
