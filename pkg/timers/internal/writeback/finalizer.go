package writeback

import (
	"context"
	"fmt"
	"slices"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tenure-operator/tenure/pkg/timers/internal/statusedit"
)

// writeFinalizer makes one attempt to reach the goal. It needs nothing from the cache, which may have
// dropped the object's namespace.
func (w *Writer[T]) writeFinalizer(ctx context.Context, o *Object[T]) (err error) {
	for range conflictTries {
		// Adding one to an object that is being deleted is invalid, and a read shows why.
		err = w.tryFinalizer(ctx, o)
		if err == nil || classify(err) != outdated && classify(err) != invalid {
			break
		}
	}
	return err
}

func (w *Writer[T]) tryFinalizer(ctx context.Context, o *Object[T]) error {
	obj, needsRead, checkMatch := o.finalizerBasis()
	if needsRead {
		live, err := w.kind.read(ctx, obj)
		if err != nil {
			return err
		}
		o.finalizerRead(live, checkMatch && w.opts.Matches(live))
		obj = live
	}

	w.notify(o, Result[T]{Object: obj}) // the goal may rest on something that changed without notice
	write, newest := o.beginFinalizerWrite(needsRead)
	if write == Leave {
		return nil
	}
	if !needsRead {
		obj = newest
	}
	if add := write == Add; add != w.HasFinalizer(obj) {
		var err error
		obj, err = w.patch(ctx, obj, w.finalizerPatch(obj, add), false)
		if err != nil {
			return err
		}
	}
	return o.endFinalizerWrite(write, obj)
}

// finalizerBasis returns the newest object, and whether a write needs a newer one from the server.
func (o *Object[T]) finalizerBasis() (obj T, needsRead, checkMatch bool) {
	o.writer.mu.Lock()
	defer o.writer.mu.Unlock()
	return o.newest, o.finalizerWriteLocked() != Leave && o.mustReadLocked(), o.mustCheckMatchLocked()
}

func (o *Object[T]) mustReadLocked() bool {
	return o.finalizer == doubtful || o.hidden || o.mustCheckMatchLocked()
}

// mustCheckMatchLocked reports whether the goal rests only on the cache, which may be out of date.
func (o *Object[T]) mustCheckMatchLocked() bool {
	return o.goal == RemoveIfUnmatched && o.newest.GetDeletionTimestamp() == nil
}

func (o *Object[T]) finalizerRead(live T, matchesAgain bool) {
	o.writer.mu.Lock()
	defer o.writer.mu.Unlock()
	o.learnLocked(live)
	o.finalizer = unseen
	if matchesAgain {
		o.awaitLocked(live.GetResourceVersion())
	}
}

// beginFinalizerWrite returns the write to make. From then on no run starts until its outcome is known.
func (o *Object[T]) beginFinalizerWrite(wasRead bool) (write Goal, newest T) {
	o.writer.mu.Lock()
	defer o.writer.mu.Unlock()
	write = o.finalizerWriteLocked()
	if write == Leave || !wasRead && o.mustReadLocked() {
		return Leave, o.newest // if the goal has just changed, the next attempt reads first
	}
	o.finalizer = doubtful
	return write, o.newest
}

// endFinalizerWrite checks that the server's reply shows the write.
func (o *Object[T]) endFinalizerWrite(write Goal, reply T) error {
	w := o.writer
	w.mu.Lock()
	defer w.mu.Unlock()
	o.learnLocked(reply)
	o.finalizer = unseen
	// Removing the last finalizer deletes the object, and gives it no newer version to learn from.
	if write == Remove && reply.GetDeletionTimestamp() != nil && len(reply.GetFinalizers()) == 0 {
		o.finished = true
	}
	if o.finalizerWriteLocked() != write {
		return nil
	}
	if write == Add && w.HasFinalizer(reply) && isNewer(o.newest, reply) {
		o.finalizer = seen // it landed, and another writer has already removed it
		return nil
	}
	// Taken for a success, this would be sent again at once.
	o.finalizer = doubtful
	return errFinalizerIgnored
}

// finalizerPatch adds or removes one finalizer, and touches no other.
func (w *Writer[T]) finalizerPatch(obj T, add bool) client.Patch {
	const path = "/metadata/finalizers"
	finalizer := w.opts.Finalizer
	var operations []statusedit.Operation
	switch finalizers := obj.GetFinalizers(); {
	case !add:
		if w.opts.CleansUp && obj.GetDeletionTimestamp() == nil {
			operations = append(operations, statusedit.Operation{Op: "test", Path: "/metadata/deletionTimestamp"})
		}
		for i, stored := range slices.Backward(finalizers) {
			if stored == finalizer {
				operations = append(operations, statusedit.Swap(fmt.Sprint(path, "/", i), finalizer, nil)...)
			}
		}
	case len(finalizers) == 0:
		operations = statusedit.Swap(path, nil, []string{finalizer})
	default:
		operations = statusedit.Swap(path, finalizers, append(slices.Clip(finalizers), finalizer))
	}
	return jsonPatch(obj.GetUID(), operations)
}
