package writeback

import (
	"context"
	"errors"
	"fmt"
	"math"
	"net/http/httptrace"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tenure-operator/tenure/internal/backoff"
	"github.com/tenure-operator/tenure/internal/stop"
	"github.com/tenure-operator/tenure/internal/term"
	"github.com/tenure-operator/tenure/internal/usercode"
)

const (
	// Each queue has minWidth workers. That for statuses has one for each run, up to maxWidth.
	minWidth, maxWidth = 16, 128
	// limiterQueue is how much of the client's rate limit the less urgent writes may have booked. A
	// removal waits behind that.
	limiterQueue = 200 * time.Millisecond
	// statusHeadStart is how long a removal waits for the object's last status to land.
	statusHeadStart = 250 * time.Millisecond
	// outagePause idles a worker that the server has failed, which bounds the rate over all objects.
	outagePause = 100 * time.Millisecond
	// restorePause bounds the rate of a fight with another writer that removes the finalizer.
	restorePause = time.Second
	// heldPoll is how often a writer whose Lease is in doubt looks again.
	heldPoll = 100 * time.Millisecond
	// conflictTries is how often a write is rebased at once before it backs off.
	conflictTries = 4
	// uncachedTries ends the writes to an object that has left the cache along with its kind or the
	// permission to write it.
	uncachedTries = 10
)

var retryPace = backoff.Exponential{Initial: 250 * time.Millisecond, Max: 10 * time.Second}

// Options configure a [Writer].
type Options[T client.Object] struct {
	// Finalizer is the one that goals are about. It may be empty if they are all Leave.
	Finalizer string
	// Runs is how many runs may be under way at once, and Grace how long a stop waits for writes.
	Runs  int
	Grace time.Duration
	// Sharers is shared by the writers of one manager. It may be nil.
	Sharers *Sharers
	// Matches reports whether an object from the server should keep its finalizer.
	Matches func(T) bool
	// Notify is called when an object's [State] may have changed, and just before its finalizer is
	// written. It should call [Object.Want].
	Notify func(*Object[T], Result[T])
}

// Operation is a kind of job.
type Operation string

// The values complete "error while ...".
const (
	WriteStatus    Operation = "writing the status"
	WriteFinalizer Operation = "writing the finalizer"
	CheckCache     Operation = "checking that the cache is fresh"
)

// Result is the outcome of an attempt.
type Result[T client.Object] struct {
	// Object is the cache's last state of the object.
	Object T
	// Operation is empty if nothing was attempted.
	Operation Operation
	Err       error
	// Failures counts the failed attempts in a row. GaveUp is true if no other will follow.
	Failures int
	GaveUp   bool
}

// phase is where a Writer is in its life.
type phase uint8

const (
	serving  phase = iota
	draining       // no run starts; what is pending is written
	closed         // no request starts
)

// Writer writes for many objects. It has goroutines only while it has requests to make.
type Writer[T client.Object] struct {
	kind *Kind[T]
	opts Options[T]
	// owner admits each write.
	owner term.Owner
	// ctx ends when writes must, and checkCtx when no run will start any more.
	ctx, checkCtx context.Context
	endChecks     context.CancelFunc
	epoch         time.Time
	// bookable bounds the unsent writes of all the writers that share a rate limiter, and sharers counts
	// those writers. It is zero if the limit is too high to matter.
	bookable int
	sharers  *atomic.Int32

	mu                            sync.Mutex
	phase                         phase
	removals, statuses, additions jobQueue[T]
	// additionsNext makes additions and statuses take turns at the rate limit.
	additionsNext bool
	// unsent counts the statuses and additions that are still waiting in the client's rate limiter.
	unsent int
	// pending counts the objects that have a job, and goroutines the workers.
	pending, goroutines int
	// stopped is closed when the last goroutine of a closed writer ends.
	stopped  chan struct{}
	timer    *time.Timer
	timerAt  time.Duration
	pressure pressure[T]
	checks   checks[T]
}

// NewWriter returns a Writer whose requests end with ctx, and whose writes need the consent of
// ctx's [term.Owner]. The caller must call Close.
func NewWriter[T client.Object](ctx context.Context, kind *Kind[T], opts Options[T]) *Writer[T] {
	w := &Writer[T]{kind: kind, opts: opts, owner: term.OwnerFrom(ctx), ctx: ctx, epoch: time.Now().Add(-time.Second), stopped: make(chan struct{})}
	w.checkCtx, w.endChecks = context.WithCancel(ctx)
	w.removals.width, w.additions.width, w.statuses.width = minWidth, minWidth, min(max(opts.Runs, minWidth), maxWidth)
	limit, limiter := kind.rateLimit()
	w.sharers = opts.Sharers.counter(limiter)
	w.sharers.Add(1)
	if booked := math.Ceil(limit * limiterQueue.Seconds()); booked < float64(w.statuses.width+w.additions.width) {
		w.bookable = int(booked)
	}
	w.pressure = newPressure[T](limit, w.sharers, w.statuses.width, opts.Grace)
	return w
}

// Track returns the write state for an object that the cache has just shown.
func (w *Writer[T]) Track(obj T) *Object[T] {
	o := &Object[T]{writer: w, cached: obj, newest: obj, inCache: true}
	o.statusJob.object, o.finalizerJob.object = o, o
	return o
}

// MayHideFinalizer reports whether only the server can say if an object has the finalizer: it waits
// to be deleted, and the cache shows nothing that it waits for.
func (w *Writer[T]) MayHideFinalizer(obj T, inInitialList bool) bool {
	return w.opts.Finalizer != "" && obj.GetDeletionTimestamp() != nil && len(obj.GetFinalizers()) == 0 &&
		ptr.Deref(obj.GetDeletionGracePeriodSeconds(), 0) == 0 && (inInitialList || w.kind.hidesFinalizers.Load())
}

// Pending returns the number of objects whose status or finalizer is still to be written.
func (w *Writer[T]) Pending() int {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.pending
}

// Drain begins a stop: every write that waits for a retry is tried again at once.
func (w *Writer[T]) Drain() {
	w.endChecks()
	w.mu.Lock()
	defer w.mu.Unlock()
	w.phase = max(w.phase, draining)
	for _, j := range slices.Concat(w.removals.jobs, w.statuses.jobs, w.additions.jobs) {
		j.failures, j.retryAt = 0, 0
		w.scheduleLocked(j.object)
	}
}

// Close starts no more requests. It returns a channel that is closed when those under way have
// ended, which they do with the writer's context.
func (w *Writer[T]) Close() <-chan struct{} {
	w.endChecks()
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.phase != closed {
		w.phase = closed
		w.sharers.Add(-1)
		w.setTimerLocked(0)
		w.checks.dropListings()
		if w.goroutines == 0 {
			close(w.stopped)
		}
	}
	return w.stopped
}

func (w *Writer[T]) now() time.Duration { return time.Since(w.epoch) }

// maxUnsent is this writer's part of bookable.
func (w *Writer[T]) maxUnsent() int { return max(w.bookable/int(max(w.sharers.Load(), 1)), 1) }

func (w *Writer[T]) carriesFinalizer(obj T) bool {
	return w.opts.Finalizer != "" && slices.Contains(obj.GetFinalizers(), w.opts.Finalizer)
}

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
	if !needsStatus && !needsFinalizer && !o.counted {
		return
	}

	now := w.now()
	if lost {
		o.lost, finalizer.retryAt = true, max(finalizer.retryAt, now+restorePause)
	}
	if write == Remove && o.releaseAt == 0 {
		o.releaseAt, finalizer.retryAt = now+statusHeadStart, 0
	}
	for _, j := range []*job[T]{status, finalizer} {
		if j.state == idle {
			j.since = now
		}
	}

	statusDue, finalizerDue, finalizerQueue := max(status.since, status.retryAt), max(finalizer.since, finalizer.retryAt), &w.additions
	if write == Remove {
		finalizerQueue = &w.removals
		if needsStatus && status.failures == 0 {
			statusDue, finalizerDue = 0, max(finalizerDue, o.releaseAt)
		}
	}
	place(status, needsStatus, &w.statuses, statusDue)
	place(finalizer, needsFinalizer, finalizerQueue, finalizerDue)

	if pending := !o.finished && (status.state != idle || finalizer.state != idle); pending && !o.counted {
		w.pending, o.counted = w.pending+1, true
	} else if !pending && o.counted {
		w.pending, o.counted = w.pending-1, false
	}
	w.dispatchLocked()
}

func place[T client.Object](j *job[T], needed bool, l *jobQueue[T], due time.Duration) {
	switch {
	case j.state == running:
	case needed:
		l.put(j, due)
	default:
		j.dequeue()
	}
}

// dispatchLocked starts every job that is due and has a worker, and sets the timer for the next.
func (w *Writer[T]) dispatchLocked() {
	if w.phase == closed || w.ctx.Err() != nil {
		return
	}
	now := w.now()
	for l := w.nextQueueLocked(now); l != nil; l = w.nextQueueLocked(now) {
		if !w.mayWrite(l.jobs[0].object.cached) {
			w.setTimerLocked(now + heldPoll)
			return
		}
		limited := l != &w.removals && w.bookable > 0
		if limited {
			w.unsent++
			w.additionsNext = l == &w.statuses
		}
		if l == &w.statuses {
			w.pressure.started(now)
		}
		j := l.take()
		w.goLocked(func() { w.work(l, j, limited) })
	}

	var next time.Duration
	for _, l := range []*jobQueue[T]{&w.removals, &w.statuses, &w.additions} {
		if len(l.jobs) > 0 && l.jobs[0].due > now && (next == 0 || l.jobs[0].due < next) {
			next = l.jobs[0].due
		}
	}
	w.setTimerLocked(next)
	if !w.statuses.hasDue(now) {
		w.pressure.relieve()
	}
}

// nextQueueLocked returns the most urgent queue that can start a job, or nil.
func (w *Writer[T]) nextQueueLocked(now time.Duration) *jobQueue[T] {
	switch {
	case w.removals.canStart(now):
		return &w.removals
	case w.bookable > 0 && w.unsent >= w.maxUnsent():
		return nil
	case w.additions.canStart(now) && (w.additionsNext || !w.statuses.canStart(now)):
		return &w.additions
	case w.statuses.canStart(now):
		return &w.statuses
	default:
		return nil
	}
}

// setTimerLocked stops the timer if at is zero.
func (w *Writer[T]) setTimerLocked(at time.Duration) {
	if at == w.timerAt {
		return
	}
	if w.timer != nil {
		w.timer.Stop()
	}
	if w.timerAt = at; at != 0 {
		w.timer = time.AfterFunc(at-w.now(), func() {
			w.mu.Lock()
			defer w.mu.Unlock()
			w.setTimerLocked(0)
			w.dispatchLocked()
		})
	}
}

// goLocked runs fn on a goroutine that Close waits for.
func (w *Writer[T]) goLocked(fn func()) {
	w.goroutines++
	go func() {
		fn()
		w.mu.Lock()
		defer w.mu.Unlock()
		if w.goroutines--; w.goroutines == 0 && w.phase == closed {
			close(w.stopped)
		}
	}()
}

// work makes one attempt at a job.
func (w *Writer[T]) work(l *jobQueue[T], j *job[T], limited bool) {
	ctx, leftLimiter := w.ctx, func() {}
	began, limiterGap := w.now(), time.Duration(0)
	if limited {
		leftLimiter = sync.OnceFunc(func() {
			w.mu.Lock()
			defer w.mu.Unlock()
			w.unsent--
			limiterGap = (w.now() - began) / time.Duration(w.maxUnsent())
			w.dispatchLocked()
		})
		// A request asks for a connection once it is past the rate limiter.
		ctx = httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{GetConn: func(string) { leftLimiter() }})
	}
	operation, write := WriteFinalizer, w.writeFinalizer
	if l == &w.statuses {
		operation, write = WriteStatus, w.writeStatus
	}
	err := usercode.Call(func() error { return write(ctx, j.object) })
	leftLimiter()

	result := w.finish(j, operation, err)
	w.opts.Notify(j.object, result)
	if result.Failures > 0 && classify(err) != outdated && !apierrors.IsForbidden(err) {
		backoff.Sleep(w.ctx, outagePause)
	}

	w.mu.Lock()
	defer w.mu.Unlock()
	if now := w.now(); l == &w.statuses && err == nil {
		w.pressure.measure(now, now-began, limiterGap)
	}
	l.active--
	w.dispatchLocked()
}

// finish records the outcome of an attempt, and decides whether another follows.
func (w *Writer[T]) finish(j *job[T], operation Operation, err error) Result[T] {
	gone := errors.Is(err, ErrGone)
	_, dropped := errors.AsType[droppedError](err)
	forbidden, notFound := apierrors.IsForbidden(err), apierrors.IsNotFound(err)
	if err != nil {
		err = fmt.Errorf("%s: %w", operation, err)
	}

	w.mu.Lock()
	defer w.mu.Unlock()
	o, now := j.object, w.now()
	if o.finished = o.finished || gone; o.finished {
		err = nil
	}
	j.state, j.err = idle, err
	if err == nil || dropped {
		j.failures, j.retryAt = 0, 0
	} else {
		j.failures++
		j.retryAt = now + retryPace.Jittered(int(j.failures))
	}

	// Without a permission a stop would only wait out its grace. The object's other job may still land.
	gaveUp := j.failures > 0 && (forbidden && w.phase != serving || (forbidden || notFound) && !o.inCache && j.failures >= uncachedTries)
	switch {
	case gaveUp && operation == WriteStatus:
		o.sent, o.queued = nil, nil
	case gaveUp:
		o.finished = true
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
		return obj, stop.ErrLeaseLost
	}
	defer leave()
	return w.kind.patch(ctx, obj, patch, toSubresource)
}
