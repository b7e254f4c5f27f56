package writeback

import (
	"maps"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tenure-operator/tenure/pkg/timers/internal/statusedit"
)

const (
	// outageFailures is how many status writes must fail in a row to count as an outage.
	outageFailures = minWidth
	// Writes that get no answer for the grace, within these bounds, also count as one.
	minSilence, maxSilence = 2 * time.Second, 5 * time.Second
)

// pressure decides when runs must wait for status writes.
//
// A run waits while any status is waiting for a worker. The backlog is then at most one round of
// writes and one round of runs, which a stop can flush. In an outage waiting would gain nothing, so
// runs go on, and each object's edits combine into one.
type pressure[T client.Object] struct {
	// failures counts the writes that have failed since the last one succeeded.
	failures int
	// active counts the writes under way. answeredAt is when one last succeeded, or when the first
	// began after a pause.
	active              int
	answeredAt, silence time.Duration
	// relief is closed when it is worth looking again. It is nil if nobody waits.
	relief chan struct{}

	// One round of runs may itself be more than the client's rate limit lets a stop flush. Then
	// recent has the start of each run under way, and at most maxRecent may be younger than window.
	recent    map[*Object[T]]time.Duration
	maxRecent int
	window    time.Duration
}

func newPressure[T client.Object](rateLimit float64, runs int, grace time.Duration) pressure[T] {
	p := pressure[T]{silence: min(max(grace, minSilence), maxSilence), window: grace / 2}
	if flushable := rateLimit * p.window.Seconds(); rateLimit > 0 && flushable < float64(runs) {
		p.recent, p.maxRecent = map[*Object[T]]time.Duration{}, max(int(flushable), 1)
	}
	return p
}

func (p *pressure[T]) started(now time.Duration) {
	if p.active++; p.active == 1 && p.failures < outageFailures {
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
	if p.recent == nil || len(p.recent) < p.maxRecent {
		return false
	}
	maps.DeleteFunc(p.recent, func(_ *Object[T], started time.Duration) bool { return now-started >= p.window })
	return len(p.recent) >= p.maxRecent
}

func (p *pressure[T]) relieve() {
	if p.relief != nil {
		close(p.relief)
		p.relief = nil
	}
}

// HoldPoll is the longest that a caller should wait on the channel of [Object.Hold] before asking again.
const HoldPoll = 100 * time.Millisecond

// Hold returns nil if a run that may change the object's status can start. Otherwise writes lag, and
// the channel is closed when they have made progress.
func (o *Object[T]) Hold() <-chan struct{} {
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
	if w.pressure.recent != nil {
		w.pressure.recent[o] = w.now()
	}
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
	if w.pressure.recent != nil {
		delete(w.pressure.recent, o)
		if !w.statuses.hasDue(w.now()) {
			w.pressure.relieve()
		}
	}
}
