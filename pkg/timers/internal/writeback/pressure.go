package writeback

import (
	"maps"
	"math"
	"sync/atomic"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tenure-operator/tenure/pkg/timers/internal/statusedit"
)

const (
	// outageFailures is how many status writes must fail in a row to count as an outage.
	outageFailures = minWidth
	// Writes that get no answer for the grace, within these bounds, also count as one.
	minSilence, maxSilence = 2 * time.Second, 5 * time.Second
	// paceLife is how long the pace of past writes is taken for that of the next.
	paceLife = time.Minute
	// burstTime is how long a rate limiter's burst can make the first writes look faster than later ones.
	burstTime = 10 * time.Second
)

// pressure decides when runs must wait for status writes.
//
// A run waits while any status is waiting for a worker. The backlog is then at most one round of
// writes and one round of runs, and that round is kept to what a stop can flush.
// In an outage waiting would gain nothing, so runs go on, and each object's edits combine into one.
type pressure[T client.Object] struct {
	// failures counts the writes that have failed since the last one succeeded.
	failures int
	// active counts the writes under way. answeredAt is when one last succeeded, or when the first
	// began after a pause.
	active              int
	answeredAt, silence time.Duration
	// relief is closed when it is worth looking again. It is nil if nobody waits.
	relief chan struct{}

	// recent has the start of each run under way. A stop must be able to write the results of those that
	// started within window, so their number is limited to what can be written in that time.
	recent map[*Object[T]]time.Duration
	window time.Duration
	// width is how many writes may be under way, and minGap the time between two at the client's rate limit.
	width  int
	minGap time.Duration
	// sharers counts the writers on that limit.
	sharers *atomic.Int32
	// took and gap are moving averages of a write's duration, and of the time between two while all workers
	// are busy. gap is longer than minGap if others share the limit, or the server is slower.
	took, gap                   time.Duration
	firstMeasuredAt, measuredAt time.Duration
}

func newPressure[T client.Object](rateLimit float64, sharers *atomic.Int32, width int, grace time.Duration) pressure[T] {
	p := pressure[T]{
		silence: min(max(grace, minSilence), maxSilence),
		recent:  map[*Object[T]]time.Duration{}, window: grace / 2, width: width, sharers: sharers,
	}
	if rateLimit > 0 {
		p.minGap = time.Duration(float64(time.Second) / rateLimit)
	}
	return p
}

// measure takes in a write that succeeded. limiterGap is the time between two that its wait in the
// client's rate limiter implies.
func (p *pressure[T]) measure(now, took, limiterGap time.Duration) {
	gap := max(took/time.Duration(p.width), limiterGap)
	if !p.knowsPace(now) {
		p.took, p.gap, p.firstMeasuredAt = took, gap, now
	}
	p.took += (took - p.took) / 4
	p.gap += (gap - p.gap) / 4
	p.measuredAt = now
}

func (p *pressure[T]) knowsPace(now time.Duration) bool {
	return p.measuredAt != 0 && now-p.measuredAt < paceLife
}

// maxRecent returns how many runs may be recent.
func (p *pressure[T]) maxRecent(now time.Duration) int {
	gap, known := p.minGap, p.knowsPace(now)
	if !known || now-p.firstMeasuredAt < burstTime {
		gap *= time.Duration(p.sharers.Load()) // at the start of a term they are all busy at once
	}
	if known {
		gap = max(gap, p.gap)
	}
	most := max(int(min(p.window/max(gap, 1), math.MaxInt32)), 1)
	switch {
	case known && p.took > p.window:
		return min(most, p.width-p.active) // a stop has time for only the writes that start at once
	case known && most > p.width:
		return most - most%p.width // part of a round of writes takes as long as a whole one
	default:
		return most
	}
}

func (p *pressure[T]) started(now time.Duration) {
	p.active++
	if p.active == 1 && p.failures < outageFailures {
		p.answeredAt = now
	}
}

func (p *pressure[T]) ended(now time.Duration, succeeded bool) {
	wasOutage := p.isOutage(now)
	p.active--
	switch {
	case succeeded:
		p.failures, p.answeredAt = 0, now
	case wasOutage || p.failures+1 >= outageFailures:
		p.failures = outageFailures
		p.relieve()
	default:
		p.failures++
	}
}

func (p *pressure[T]) isOutage(now time.Duration) bool {
	return p.failures >= outageFailures || p.active > 0 && now-p.answeredAt >= p.silence
}

func (p *pressure[T]) hasTooManyRecentRuns(now time.Duration) bool {
	most := p.maxRecent(now)
	if len(p.recent) < most {
		return false
	}
	maps.DeleteFunc(p.recent, func(_ *Object[T], started time.Duration) bool { return now-started >= p.window })
	return len(p.recent) >= most
}

func (p *pressure[T]) relieve() {
	if p.relief != nil {
		close(p.relief)
		p.relief = nil
	}
}

// BackpressurePoll is the longest that a caller should wait on the channel of [Object.Backpressure] before asking again.
const BackpressurePoll = 100 * time.Millisecond

// Backpressure returns nil if a run that may change the object's status can start. Otherwise writes lag, and
// the channel is closed when they have made progress.
func (o *Object[T]) Backpressure() <-chan struct{} {
	w := o.writer
	w.mu.Lock()
	defer w.mu.Unlock()
	now, p := w.now(), &w.pressure
	// An edit that combines with a queued one adds nothing to the backlog.
	if o.queued != nil || p.isOutage(now) || !w.statuses.hasDue(now) && !p.hasTooManyRecentRuns(now) {
		return nil
	}
	if p.relief == nil {
		p.relief = make(chan struct{})
	}
	return p.relief
}

// BeginRun returns the state that a run starts from. Call EndRun when that has returned.
func (o *Object[T]) BeginRun() View[T] {
	w := o.writer
	w.mu.Lock()
	defer w.mu.Unlock()
	w.pressure.recent[o] = w.now()
	return o.viewLocked()
}

// EndRun queues what a run changed in the status, which may be nothing.
func (o *Object[T]) EndRun(edit *statusedit.Edit) {
	w := o.writer
	w.mu.Lock()
	defer w.mu.Unlock()
	if edit != nil {
		o.queued = o.queued.Then(edit, w.kind.schema.known())
		w.scheduleLocked(o)
	}
	delete(w.pressure.recent, o)
	if w.pressure.relief != nil && !w.statuses.hasDue(w.now()) {
		w.pressure.relieve()
	}
}
