package writeback

import (
	"math"
	"sync"
	"sync/atomic"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/client"
)

const (
	// Each queue has minWidth workers. That for statuses has one for each run, up to maxWidth.
	minWidth, maxWidth = 16, 128
	// limiterQueue is how much of the client's rate limit the less urgent writes may have booked. A
	// removal waits behind that.
	limiterQueue = 200 * time.Millisecond
	// heldPoll is how often a writer whose Lease is in doubt looks again.
	heldPoll = 100 * time.Millisecond
)

// Dispatcher decides when the jobs of its Writers start. However many of them there are, they share one
// bound on requests and one back-pressure.
type Dispatcher[T client.Object] struct {
	kind  *Kind[T]
	opts  Options[T]
	epoch time.Time
	// bookable bounds the unsent writes of all the dispatchers that share a rate limiter, and sharers counts
	// those. It is zero if the limit is too high to matter.
	bookable int
	sharers  *atomic.Int32

	mu sync.Mutex
	// additions has the finalizers to add, and the records.
	removals, statuses, additions jobQueue[T]
	// records counts those that are queued or being written.
	records int
	// additionsNext makes additions and statuses take turns at the rate limit.
	additionsNext bool
	// unsent counts the statuses and additions that are still waiting in the client's rate limiter.
	unsent   int
	timer    *time.Timer
	timerAt  time.Duration
	pressure pressure[T]
}

// NewDispatcher returns a Dispatcher, on which the caller must call Stop.
func NewDispatcher[T client.Object](kind *Kind[T], opts Options[T]) *Dispatcher[T] {
	d := &Dispatcher[T]{kind: kind, opts: opts, epoch: time.Now().Add(-time.Second)}
	d.removals.width, d.additions.width, d.statuses.width = minWidth, minWidth, min(max(opts.Runs, minWidth), maxWidth)
	limit, limiter := kind.rateLimit()
	d.sharers = opts.Sharers.counter(limiter)
	d.sharers.Add(1)
	if booked := math.Ceil(limit * limiterQueue.Seconds()); booked < float64(d.statuses.width+d.additions.width) {
		d.bookable = int(booked)
	}
	d.pressure = newPressure[T](limit, d.sharers, d.statuses.width, opts.Grace)
	return d
}

// Stop must be called once, after every Writer was closed.
func (d *Dispatcher[T]) Stop() { d.sharers.Add(-1) }

func (d *Dispatcher[T]) now() time.Duration { return time.Since(d.epoch) }

// maxUnsent is this dispatcher's part of bookable.
func (d *Dispatcher[T]) maxUnsent() int { return max(d.bookable/int(max(d.sharers.Load(), 1)), 1) }

// dispatchLocked starts every job that is due and has a worker, and sets the timer for the next.
func (d *Dispatcher[T]) dispatchLocked() {
	now := d.now()
	for l := d.nextQueueLocked(now); l != nil; l = d.nextQueueLocked(now) {
		o := l.jobs[0].object
		w := o.writer
		if w.ctx.Err() != nil {
			l.jobs[0].dequeue() // the writes of other terms go on
			continue
		}
		if !w.mayWrite(o.cached) {
			d.setTimerLocked(now + heldPoll)
			return
		}
		limited := l != &d.removals && d.bookable > 0
		if limited {
			d.unsent++
			d.additionsNext = l == &d.statuses
		}
		if l == &d.statuses {
			d.pressure.started(now)
		}
		j := l.take()
		w.goLocked(func() { w.work(l, j, limited) })
	}

	var next time.Duration
	for _, l := range []*jobQueue[T]{&d.removals, &d.statuses, &d.additions} {
		if len(l.jobs) > 0 && l.jobs[0].due > now && (next == 0 || l.jobs[0].due < next) {
			next = l.jobs[0].due
		}
	}
	d.setTimerLocked(next)
	if !d.statuses.hasDue(now) {
		d.pressure.relieve()
	}
}

// nextQueueLocked returns the most urgent queue that can start a job, or nil.
func (d *Dispatcher[T]) nextQueueLocked(now time.Duration) *jobQueue[T] {
	switch {
	case d.removals.canStart(now):
		return &d.removals
	case d.bookable > 0 && d.unsent >= d.maxUnsent():
		return nil
	case d.additions.canStart(now) && (d.additionsNext || !d.statuses.canStart(now)):
		return &d.additions
	case d.statuses.canStart(now):
		return &d.statuses
	default:
		return nil
	}
}

// setTimerLocked stops the timer if at is zero.
func (d *Dispatcher[T]) setTimerLocked(at time.Duration) {
	if at == d.timerAt {
		return
	}
	if d.timer != nil {
		d.timer.Stop()
	}
	if d.timerAt = at; at != 0 {
		d.timer = time.AfterFunc(at-d.now(), func() {
			d.mu.Lock()
			defer d.mu.Unlock()
			d.setTimerLocked(0)
			d.dispatchLocked()
		})
	}
}
