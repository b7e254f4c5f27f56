package writeback

import (
	"context"
	"math"
	"slices"
	"sync"
	"sync/atomic"
	"time"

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

func (w *Writer[T]) carriesFinalizer(obj T) bool {
	return w.opts.Finalizer != "" && slices.Contains(obj.GetFinalizers(), w.opts.Finalizer)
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
