package timers

import (
	"sync"
	"time"
)

const (
	// Waking a worker costs more than a job shorter than quickJob. After quickStreak such jobs in a row,
	// one worker takes them all, and gets help only if a job keeps it for longer than patience.
	quickJob    = 50 * time.Microsecond
	quickStreak = 64
	patience    = time.Millisecond

	// prefetchBatch is about as many cache misses as a core can have under way.
	prefetchBatch = 32

	// barredPoll is how often a lane that may not start work looks again.
	barredPoll = 100 * time.Millisecond
)

// mutex is a lock that can put off calls to loggers and recorders until it is released.
type mutex struct {
	sync.Mutex
	deferred []func()
}

func (m *mutex) afterUnlock(fn func()) { m.deferred = append(m.deferred, fn) }

func (m *mutex) Unlock() {
	deferred := m.deferred
	if deferred != nil {
		m.deferred = nil
	}
	m.Mutex.Unlock()
	for _, fn := range deferred {
		fn()
	}
}

// lane does jobs at their deadlines, on a bounded number of goroutines that exist only while jobs are due.
// Its methods are called with mu held.
type lane[J job] struct {
	mu       *mutex
	timeline *timeline
	limit    int
	// allowed is asked before each job.
	allowed func() bool
	// do is called with mu held, and may release it meanwhile. It returns the time at which it ended.
	do func(j J, now instant) instant
	// prefetch, if set, is shown the jobs that are likely to come next.
	prefetch func([]entry[J])

	queue   queue[J]
	alarm   alarm
	closed  bool
	workers int
	// waking is true while a worker has been started and has not yet looked at the queue.
	waking    bool
	streak    int
	lastStart time.Duration
}

func newLane[J job](mu *mutex, timeline *timeline, limit int, allowed func() bool, do func(J, instant) instant) *lane[J] {
	l := &lane[J]{mu: mu, timeline: timeline, limit: limit, allowed: allowed, do: do}
	l.alarm = alarm{timeline: timeline, ring: l.ring}
	return l
}

func (l *lane[J]) put(j J, due time.Duration, now instant) {
	if !l.closed {
		l.queue.put(j, due)
		l.cover(now)
	}
}

func (l *lane[J]) remove(j J, now instant) {
	if *j.queuedFor() != 0 && !l.closed {
		l.queue.remove(j)
		l.cover(now)
	}
}

// close starts no more jobs. It does not wait for those under way.
func (l *lane[J]) close() {
	l.closed, l.queue = true, queue[J]{}
	l.alarm.stop()
}

// cover sees to it that a worker will take the earliest job.
func (l *lane[J]) cover(now instant) {
	due, ok := l.queue.peek()
	switch {
	case !ok:
		l.alarm.stop()
	case l.waking || l.workers == l.limit:
	case l.patient(now):
		if at := max(due, l.lastStart+patience); l.alarm.at == 0 || at < l.alarm.at {
			l.alarm.set(at)
		}
	case due > now.elapsed:
		l.alarm.set(due)
	default:
		l.waking = true
		go l.wake()
	}
}

// patient reports whether a worker is likely to be back sooner than another could be woken.
func (l *lane[J]) patient(now instant) bool {
	return l.workers > 0 && l.streak >= quickStreak && now.elapsed < l.lastStart+patience
}

// wake and ring defer nothing: a job that ends its goroutine, as t.Fatal does, has released the lock.
func (l *lane[J]) wake() {
	l.mu.Lock()
	l.waking = false
	l.work()
	l.mu.Unlock()
}

func (l *lane[J]) ring() {
	l.mu.Lock()
	l.alarm.stop()
	l.work()
	l.mu.Unlock()
}

func (l *lane[J]) work() {
	now := l.timeline.now()
	if l.workers == l.limit || l.patient(now) {
		l.cover(now)
		return
	}
	if l.workers > 0 {
		l.streak = 0
	}

	l.workers++
	for {
		if due, ok := l.queue.peek(); !ok || due > now.elapsed {
			break
		}
		if !l.allowed() {
			l.workers--
			l.alarm.set(now.elapsed + barredPoll)
			return
		}
		if line := &l.queue.line; l.prefetch != nil && line.front%prefetchBatch == 0 && l.queue.lineIsFirst() {
			l.prefetch(line.upcoming(prefetchBatch))
		}
		j, start := l.queue.pop(), now.elapsed
		l.lastStart = start
		l.cover(now)
		now = l.do(j, now)
		// An injected clock cannot tell how long a job took, nor end the patience.
		if l.streak++; now.elapsed-start > quickJob || l.timeline.injected != nil {
			l.streak = 0
		}
	}
	l.workers--
	l.cover(now)
}
