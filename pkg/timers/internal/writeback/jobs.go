package writeback

import (
	"time"

	"sigs.k8s.io/controller-runtime/pkg/client"
)

const (
	// statusHeadStart is how long a removal waits for the object's last status to land.
	statusHeadStart = 250 * time.Millisecond
	// restorePause bounds the rate of a fight with another writer that removes the finalizer.
	restorePause = time.Second
)

// scheduleLocked queues the jobs that the object needs, and only those.
func (w *Writer[T]) scheduleLocked(o *Object[T]) {
	status, finalizer := &o.statusJob, &o.finalizerJob
	lost := o.trackFinalizerLocked()
	needsStatus, write := o.needsStatusLocked(), o.finalizerWriteLocked()
	// A job that failed and is no longer needed still runs once, to report that all is well.
	needsFinalizer := write != Leave || finalizer.err != nil && !o.finished
	if write != Remove {
		o.releaseAt = 0
	}
	if w.phase == closed || !needsStatus && !needsFinalizer && !o.needsRecordLocked() && !o.counted {
		return
	}

	now := w.now()
	if lost {
		o.lost, finalizer.retryAt = true, max(finalizer.retryAt, now+restorePause)
	}
	if write == Remove && o.releaseAt == 0 {
		o.releaseAt, finalizer.retryAt = now+statusHeadStart, 0
	}
	for j := range o.jobsLocked {
		if j.state == idle {
			j.since = now
		}
	}

	statusDue := max(status.since, status.retryAt)
	finalizerDue, finalizerQueue := max(finalizer.since, finalizer.retryAt), &w.additions
	if write == Remove {
		finalizerQueue = &w.removals
		if needsStatus && status.failures == 0 {
			statusDue, finalizerDue = urgently, max(finalizerDue, o.releaseAt)
		}
	}
	place(status, needsStatus, &w.statuses, statusDue)
	place(finalizer, needsFinalizer, finalizerQueue, finalizerDue)
	busy := status.state != idle || finalizer.state != idle
	if o.record != nil {
		place(&o.record.job, o.needsRecordLocked(), &w.additions, o.recordDueLocked())
		o.countRecordLocked(o.record.job.state != idle)
		busy = busy || o.record.counted
	}

	if pending := !o.finished && busy; pending && !o.counted {
		w.pending[o], o.counted = struct{}{}, true
	} else if !pending && o.counted {
		o.counted = false
		delete(w.pending, o)
	}
	w.dispatchLocked()
}

func place[T client.Object](j *job[T], needed bool, q *jobQueue[T], due time.Duration) {
	switch {
	case j.state == running:
	case needed:
		q.put(j, due)
	default:
		j.dequeue()
	}
}
