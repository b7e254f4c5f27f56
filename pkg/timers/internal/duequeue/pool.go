package duequeue

import (
	"sync"
	"time"
)

const (
	// Waking a worker costs more than a job shorter than quickJob. After quickStreak such jobs in a row,
	// one worker takes them all, and gets help only if a job keeps it for longer than helpAfter.
	quickJob    = 50 * time.Microsecond
	quickStreak = 64
	helpAfter   = time.Millisecond
	// A slow job shortens the streak by slowPenalty, so that a few of them, such as the first failures
	// of an outage, do not start every worker. longestStreak bounds how many that may be.
	slowPenalty   = 16
	longestStreak = 4 * quickStreak

	// blockedPoll is how often a pool that may not start jobs asks again.
	blockedPoll = 100 * time.Millisecond
)

// Options configure a [Pool]. All are required.
type Options[J Job] struct {
	Clock *Clock
	// Workers is how many jobs may run at once.
	Workers int
	// MayStart is asked before each job, under the pool's lock. It must not block.
	MayStart func() bool
	// Run does a job that has left the queue, and returns the time at which it ended.
	//
	// The pool's lock is released first, so the job may meanwhile have been removed or put again, or
	// the pool closed. Run must check that the job is still wanted.
	Run func(job J, now Instant) Instant
}

// Pool runs jobs at their deadlines, on a bounded number of goroutines that exist only while jobs
// are due. It is safe for concurrent use.
type Pool[J Job] struct {
	opts  Options[J]
	alarm *Alarm

	mu      sync.Mutex
	queue   Queue[J]
	closed  bool
	workers int
	// waking is true while a worker has been started and has not yet looked at the queue.
	waking bool
	// quickJobs is the length of the streak. lastStart is when the last job began.
	quickJobs int
	lastStart time.Duration
}

// NewPool returns an empty pool, which has no goroutine.
func NewPool[J Job](opts Options[J]) *Pool[J] {
	p := &Pool[J]{opts: opts}
	p.alarm = NewAlarm(opts.Clock, func() { p.work(false) })
	return p
}

// Put queues a job for a positive deadline, or moves it there.
func (p *Pool[J]) Put(job J, deadline time.Duration, now Instant) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !p.closed {
		p.queue.Put(job, deadline)
		p.wakeWorkerLocked(now)
	}
}

// Remove takes a job out of the queue, if it is there.
func (p *Pool[J]) Remove(job J, now Instant) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if job.item().deadline != 0 && !p.closed {
		p.queue.Remove(job)
		p.wakeWorkerLocked(now)
	}
}

// Deadline returns what a job is queued for, or zero if it is not queued.
func (p *Pool[J]) Deadline(job J) time.Duration {
	p.mu.Lock()
	defer p.mu.Unlock()
	return job.item().deadline
}

// Earliest returns the first deadline, if any job is queued.
func (p *Pool[J]) Earliest() (deadline time.Duration, ok bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.queue.Peek()
}

// IsIdle reports whether no job is due or under way.
func (p *Pool[J]) IsIdle() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	deadline, queued := p.queue.Peek()
	return p.workers == 0 && (!queued || deadline > p.opts.Clock.Now().Elapsed)
}

// Resync measures the wait for the earliest job again, in case an injected clock has jumped without
// moving its timers.
func (p *Pool[J]) Resync() { p.alarm.resync() }

// Close empties the queue for good. It does not wait for the jobs under way.
func (p *Pool[J]) Close() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.closed, p.queue = true, Queue[J]{}
	p.alarm.Stop()
}

// wakeWorkerLocked starts a worker, or sets the alarm for one, if none is about to take the earliest job.
func (p *Pool[J]) wakeWorkerLocked(now Instant) {
	deadline, ok := p.queue.Peek()
	switch {
	case !ok:
		p.alarm.Stop()
	case p.waking || p.workers == p.opts.Workers:
	case p.expectsWorkerLocked(now):
		if at, set := max(deadline, p.lastStart+helpAfter), p.alarm.Deadline(); set == 0 || at < set {
			p.alarm.Set(at)
		}
	case deadline > now.Elapsed:
		p.alarm.Set(deadline)
	default:
		p.waking = true
		go p.work(true)
	}
}

// expectsWorkerLocked reports whether a busy worker is likely to be back before another could be woken.
func (p *Pool[J]) expectsWorkerLocked(now Instant) bool {
	return p.workers > 0 && p.quickJobs >= quickStreak && now.Elapsed < p.lastStart+helpAfter
}

// work runs jobs until none is due. woken is false if the alarm started the goroutine.
func (p *Pool[J]) work(woken bool) {
	now, ok := p.join(woken)
	if !ok {
		return
	}
	for quick := false; ; {
		job, ok := p.take(now, quick)
		if !ok {
			return
		}
		start := now.Elapsed
		now = p.opts.Run(job, now)
		// An injected clock cannot tell how long a job took, nor bring help after helpAfter.
		quick = now.Elapsed-start <= quickJob && p.opts.Clock.IsReal()
		if !quick {
			p.shortenStreak()
		}
	}
}

// join makes the calling goroutine a worker, if the pool needs one more.
func (p *Pool[J]) join(woken bool) (now Instant, ok bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if woken {
		p.waking = false
	}
	now = p.opts.Clock.Now()
	if p.workers == p.opts.Workers || p.expectsWorkerLocked(now) {
		p.wakeWorkerLocked(now)
		return now, false
	}
	if p.workers > 0 {
		p.shortenStreakLocked()
	}
	p.workers++
	return now, true
}

// take gives a worker its next job. If there is none to start, the goroutine stops being a worker.
func (p *Pool[J]) take(now Instant, lastWasQuick bool) (job J, ok bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if lastWasQuick {
		p.quickJobs = min(p.quickJobs+1, longestStreak)
	}
	switch deadline, queued := p.queue.Peek(); {
	case !queued || deadline > now.Elapsed:
		p.workers--
	case !p.opts.MayStart():
		p.workers--
		p.alarm.Set(now.Elapsed + blockedPoll)
		return job, false
	default:
		job, ok = p.queue.Pop(), true
		p.lastStart = now.Elapsed
	}
	p.wakeWorkerLocked(now)
	return job, ok
}

func (p *Pool[J]) shortenStreak() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.shortenStreakLocked()
}

func (p *Pool[J]) shortenStreakLocked() { p.quickJobs = max(p.quickJobs-slowPenalty, 0) }
