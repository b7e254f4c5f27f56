package writeback

import (
	"cmp"
	"math"
	"sync"
	"sync/atomic"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tenure-operator/tenure/pkg/timers/internal/duequeue"
)

const (
	// Each queue has minWidth workers. That for statuses has one for each run, up to maxWidth.
	minWidth, maxWidth = 16, 128
	// limiterQueue is how long a removal may have to wait behind other writes in the client's rate limiter.
	limiterQueue = 200 * time.Millisecond
	// retryTurn is how many other writes go before a retry that is due, at the client's rate limit.
	retryTurn = 3
	// heldPoll is how often a writer whose Lease is in doubt looks again.
	heldPoll = 100 * time.Millisecond
)

// Dispatcher decides when the jobs of its Writers start. However many of them there are, they share one
// bound on requests and one back-pressure.
type Dispatcher[T client.Object] struct {
	kind  *Kind[T]
	opts  Options[T]
	clock *duequeue.Clock
	// alarm rings when the next job is due.
	alarm *duequeue.Alarm
	// limiterSlots is the most statuses and additions that may wait in the client's rate limiter, so that a
	// removal never waits long there. It is zero if the limit is too high to matter. The timers that use the
	// limiter divide it among them, and sharers counts those.
	limiterSlots int
	sharers      *atomic.Int32

	mu sync.Mutex
	// additions has the finalizers to add, and the records.
	removals, statuses, additions jobQueue[T]
	// records counts those that are queued or being written.
	records int
	// additionsNext makes additions and statuses take turns at the rate limit.
	additionsNext bool
	// sinceRetry counts the statuses and additions that have started since a retry did.
	sinceRetry int
	// inLimiter counts the statuses and additions that are still waiting in the client's rate limiter.
	inLimiter int
	pressure  pressure[T]
}

// NewDispatcher returns a Dispatcher, on which the caller must call Stop.
func NewDispatcher[T client.Object](kind *Kind[T], opts Options[T]) *Dispatcher[T] {
	d := &Dispatcher[T]{kind: kind, opts: opts, clock: duequeue.NewClock(nil)}
	d.alarm = duequeue.NewAlarm(d.clock, func() {
		d.mu.Lock()
		defer d.mu.Unlock()
		d.dispatchLocked()
	})
	d.removals.init(minWidth)
	d.additions.init(minWidth)
	d.statuses.init(min(max(opts.Runs, minWidth), maxWidth))
	limit, limiter := kind.rateLimit()
	d.sharers = opts.Sharers.counter(limiter)
	d.sharers.Add(1)
	if slots := math.Ceil(limit * limiterQueue.Seconds()); slots < float64(d.statuses.width+d.additions.width) {
		d.limiterSlots = int(slots)
	}
	d.pressure = newPressure[T](limit, d.sharers, d.statuses.width, opts.Grace)
	return d
}

// Stop must be called once, after every Writer was closed.
func (d *Dispatcher[T]) Stop() { d.sharers.Add(-1) }

func (d *Dispatcher[T]) now() time.Duration { return d.clock.Now().Elapsed }

// ownLimiterSlots is this dispatcher's part of limiterSlots.
func (d *Dispatcher[T]) ownLimiterSlots() int {
	return max(d.limiterSlots/int(max(d.sharers.Load(), 1)), 1)
}

// dispatchLocked starts every job that is due and has a worker, and sets the alarm for the next.
func (d *Dispatcher[T]) dispatchLocked() {
	now := d.now()
	for q := d.nextQueueLocked(now); q != nil; q = d.nextQueueLocked(now) {
		j := q.tickets.First().job
		switch w := j.object.writer; {
		case w.ctx.Err() != nil:
			j.dequeue() // the writes of other terms go on
		case w.mayWrite(j.object.cached):
			w.startLocked(q, j, now)
		default:
			d.alarm.Set(now + heldPoll)
			return
		}
	}
	d.setAlarmLocked(now)
	if !d.statuses.hasDue(now) {
		d.pressure.relieve()
	}
}

// startLocked gives a job one of its queue's workers.
func (w *Writer[T]) startLocked(q *jobQueue[T], j *job[T], now time.Duration) {
	isStatus := j == &j.object.statusJob
	limited := q != &w.removals && q != w.removals.retries && w.limiterSlots > 0
	if limited {
		w.inLimiter++
		w.additionsNext = isStatus
	}
	w.sinceRetry++
	if q.retries == nil {
		w.sinceRetry = 0
	}
	if isStatus {
		w.pressure.started(now)
	}
	j.dequeue()
	j.state = running
	q.active++
	w.goLocked(func() { w.work(q, j, limited) })
}

// setAlarmLocked sets the alarm for the first job that is not due yet. One that is due waits for a worker.
func (d *Dispatcher[T]) setAlarmLocked(now time.Duration) {
	var next time.Duration
	for _, q := range []*jobQueue[T]{&d.removals, &d.statuses, &d.additions, d.removals.retries, d.statuses.retries, d.additions.retries} {
		if due, _ := q.tickets.Peek(); due > now && (next == 0 || due < next) {
			next = due
		}
	}
	if next == 0 {
		d.alarm.Stop()
	} else {
		d.alarm.Set(next)
	}
}

// nextQueueLocked returns the most urgent queue that can start a job, or nil.
func (d *Dispatcher[T]) nextQueueLocked(now time.Duration) *jobQueue[T] {
	switch removals := d.removals.next(now); {
	case removals != nil:
		return removals
	case d.limiterSlots > 0 && d.inLimiter >= d.ownLimiterSlots():
		return nil
	case d.sinceRetry >= retryTurn && d.oldestRetriesLocked(now) != nil:
		return d.oldestRetriesLocked(now)
	case d.additionsNext && d.additions.canStart(now):
		return &d.additions
	case d.statuses.canStart(now):
		return &d.statuses
	default:
		return cmp.Or(d.additions.next(now), d.statuses.next(now))
	}
}

// oldestRetriesLocked returns the queue whose retry of a status or an addition is most overdue, or nil.
func (d *Dispatcher[T]) oldestRetriesLocked(now time.Duration) (oldest *jobQueue[T]) {
	earliest := now
	for _, q := range []*jobQueue[T]{d.additions.retries, d.statuses.retries} {
		if due, _ := q.tickets.Peek(); q.canStart(now) && due <= earliest {
			oldest, earliest = q, due
		}
	}
	return oldest
}
