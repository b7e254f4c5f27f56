package writeback

import (
	"context"
	"errors"
	"fmt"
	"net/http/httptrace"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tenure-operator/tenure/internal/backoff"
	"github.com/tenure-operator/tenure/internal/term"
	"github.com/tenure-operator/tenure/internal/usercode"
)

const (
	// retryPause idles a worker whose retry has failed, which bounds the rate of failures over all objects.
	retryPause = 500 * time.Millisecond
	// conflictTries is how often a write is rebased at once before it backs off.
	conflictTries = 4
	// uncachedTries ends the writes to an object that has left the cache along with its kind or the
	// permission to write it.
	uncachedTries = 10
)

// work makes one attempt at a job.
func (w *Writer[T]) work(q *jobQueue[T], j *job[T], limited bool) {
	ctx, leftLimiter := w.ctx, func() {}
	began, limiterGap := w.now(), time.Duration(0)
	if limited {
		leftLimiter = sync.OnceFunc(func() {
			w.mu.Lock()
			defer w.mu.Unlock()
			w.inLimiter--
			limiterGap = (w.now() - began) / time.Duration(w.ownLimiterSlots())
			w.dispatchLocked()
		})
		// A request asks for a connection once it is past the rate limiter.
		ctx = httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{GetConn: func(string) { leftLimiter() }})
	}
	operation, write := WriteRecord, w.writeRecord
	switch j {
	case &j.object.statusJob:
		operation, write = WriteStatus, w.writeStatus
	case &j.object.finalizerJob:
		operation, write = WriteFinalizer, w.writeFinalizer
	}
	err := usercode.Call(func() error { return write(ctx, j.object) })
	leftLimiter()

	result := w.finish(j, operation, err)
	w.notify(j.object, result)
	if result.Failures > 0 && q.retries == nil {
		backoff.Sleep(w.ctx, retryPause)
	}

	w.mu.Lock()
	defer w.mu.Unlock()
	if now := w.now(); operation == WriteStatus && err == nil {
		w.pressure.measure(now, now-began, limiterGap)
	}
	q.active--
	w.dispatchLocked()
}

// finish records the outcome of an attempt, and decides whether another follows.
func (w *Writer[T]) finish(j *job[T], operation Operation, err error) Result[T] {
	gone := errors.Is(err, errGone)
	_, dropped := errors.AsType[droppedError](err)
	forbidden, notFound := apierrors.IsForbidden(err), apierrors.IsNotFound(err)
	if err != nil {
		err = fmt.Errorf("%s: %w", operation, err)
	}

	w.mu.Lock()
	defer w.mu.Unlock()
	o, now := j.object, w.now()
	o.finished = o.finished || gone
	if o.finished {
		err = nil
	}
	j.state, j.err = idle, err
	j.isFailing = err != nil && !dropped && (classify(err) != outdated || j.failures > 0)
	if err == nil || dropped {
		j.failures, j.retryAt = 0, 0
	} else {
		j.failures++
		j.retryAt = now + backoff.Standard.Jittered(int(j.failures))
	}

	// Without a permission a stop would only wait out its grace. The object's other job may still land.
	forbiddenInStop := forbidden && w.phase != serving
	outOfReach := (forbidden || notFound) && !o.inCache && j.failures >= uncachedTries
	gaveUp := j.failures > 0 && (forbiddenInStop || outOfReach)
	switch {
	case gaveUp && operation == WriteStatus:
		o.sent, o.queued = nil, nil
	case gaveUp && operation == WriteRecord:
		o.record.value = ""
	case gaveUp:
		o.finished = true
	}
	if operation == WriteRecord {
		o.record.awaited = false
	}
	if operation == WriteStatus {
		w.pressure.ended(now, j.failures == 0)
	}
	w.scheduleLocked(o)
	return Result[T]{Object: o.cached, Operation: operation, Err: err, Failures: int(j.failures), GaveUp: gaveUp || dropped}
}

// mayWrite reports whether the owner would admit a write to obj at this moment.
func (w *Writer[T]) mayWrite(obj T) bool {
	leave, ok := w.owner.Join(w.ctx, client.ObjectKeyFromObject(obj))
	if ok {
		leave()
	}
	return ok
}

// patch sends a patch if the owner admits it. No other replica gets the object until the request has ended.
func (w *Writer[T]) patch(ctx context.Context, obj T, patch client.Patch, toSubresource bool) (T, error) {
	leave, ok := w.owner.Join(w.ctx, client.ObjectKeyFromObject(obj))
	if !ok {
		return obj, term.ErrLeaseLost
	}
	defer leave()
	return w.kind.patch(ctx, obj, patch, toSubresource)
}
