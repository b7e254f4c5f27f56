package writeback

import (
	"time"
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

func (w *Writer[T]) now() time.Duration { return time.Since(w.epoch) }

// maxUnsent is this writer's part of bookable.
func (w *Writer[T]) maxUnsent() int { return max(w.bookable/int(max(w.sharers.Load(), 1)), 1) }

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
