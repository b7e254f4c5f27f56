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
type lane[V any] struct {
	mu       *mutex
	timeline *timeline
	limit    int
	// allowed is asked before each job.
	allowed func() bool
	// do is called with mu held, and may release it meanwhile. It returns the time at which it ended.
	do func(job V, now instant) instant

	queue   queue[V]
	alarm   alarm
	closed  bool
	workers int
	// waking is true while a worker has been started and has not yet looked at the queue.
	waking    bool
	streak    int
	lastStart time.Duration
}

func newLane[V any](mu *mutex, timeline *timeline, limit int, allowed func() bool, do func(V, instant) instant) *lane[V] {
	l := &lane[V]{mu: mu, timeline: timeline, limit: limit, allowed: allowed, do: do}
	l.alarm = alarm{timeline: timeline, ring: l.ring}
	return l
}

func (l *lane[V]) put(t *ticket[V], due time.Duration, now instant) {
	if !l.closed {
		l.queue.put(t, due)
		l.cover(now)
	}
}

func (l *lane[V]) remove(t *ticket[V], now instant) {
	if t.due != 0 && !l.closed {
		l.queue.remove(t)
		l.cover(now)
	}
}

// close starts no more jobs. It does not wait for those under way.
func (l *lane[V]) close() {
	l.closed, l.queue = true, queue[V]{}
	l.alarm.stop()
}

// cover sees to it that a worker will take the earliest job.
func (l *lane[V]) cover(now instant) {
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
func (l *lane[V]) patient(now instant) bool {
	return l.workers > 0 && l.streak >= quickStreak && now.elapsed < l.lastStart+patience
}

func (l *lane[V]) wake() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.waking = false
	l.work()
}

func (l *lane[V]) ring() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.alarm.stop()
	l.work()
}

func (l *lane[V]) work() {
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
		job, start := l.queue.pop(), now.elapsed
		l.lastStart = start
		l.cover(now)
		now = l.do(job, now)
		// An injected clock cannot tell how long a job took, nor end the patience.
		if l.streak++; now.elapsed-start > quickJob || l.timeline.injected != nil {
			l.streak = 0
		}
	}
	l.workers--
	l.cover(now)
}
