package duequeue

import (
	"cmp"
	"container/list"
	"sync"
	"time"

	"golang.org/x/time/rate"
)

// shutPoll is how often a limiter that gives no tokens is asked again, in case its limit was raised.
const shutPoll = time.Second

// Lines has a line for each limiter that jobs wait for. It is safe for concurrent use.
//
// A line reserves one token at a time. So the lines of several timers take turns at a limiter that they
// share, also with callers of its Wait, and a job that leaves its line costs no token.
type Lines[J comparable] struct {
	clock *Clock
	wake  func(J, Instant)

	mu     sync.Mutex
	lines  map[*rate.Limiter]*line
	places map[J]place
	closed bool
}

// line exists only while a job is in it.
type line struct {
	limiter *rate.Limiter
	alarm   *Alarm
	// The jobs in urgent go before those in rest. woken is the one that was last told of the token.
	urgent, rest list.List
	woken        *list.Element
	// hasToken is true if the first job may start. reservation is for the next token, or nil.
	hasToken    bool
	reservation *rate.Reservation
}

type place struct {
	line    *line
	list    *list.List
	element *list.Element
}

// NewLines returns Lines that call wake, under their lock, for a job whose next Take will succeed.
// So wake must not take a lock that callers of Lines hold.
func NewLines[J comparable](clock *Clock, wake func(J, Instant)) *Lines[J] {
	return &Lines[J]{clock: clock, wake: wake, lines: map[*rate.Limiter]*line{}, places: map[J]place{}}
}

// Take reports whether job has got a token. If not, it keeps a place in line until it gets one or calls Leave.
func (q *Lines[J]) Take(job J, limiter *rate.Limiter, urgent bool) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	now := q.clock.Now() // a limiter that is given an old time counts the time since twice
	if p, waits := q.places[job]; waits && (p.line.limiter != limiter || urgent != (p.list == &p.line.urgent)) {
		q.leaveLocked(job, now)
	}
	if q.closed {
		return false
	}
	if q.lines[limiter] == nil && limiter.AllowN(now.Time, 1) {
		return true
	}

	p := q.enterLocked(job, limiter, urgent)
	l := p.line
	l.fetchToken(now)
	if !l.hasToken || l.first() != p.element {
		q.settleLocked(l, now)
		return false
	}
	// If the token has waited for a worker until the limiter is full again, it would come on top of the burst.
	l.hasToken = false
	if limiter.TokensAt(now.Time) >= float64(limiter.Burst()) {
		limiter.AllowN(now.Time, 1)
	}
	q.leaveLocked(job, now)
	return true
}

// PassOn gives a token that was taken and not used to the next job in line, if there is one.
func (q *Lines[J]) PassOn(limiter *rate.Limiter) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if l := q.lines[limiter]; l != nil {
		l.hasToken = true
		q.settleLocked(l, q.clock.Now())
	}
}

// Leave takes a job out of its line, if it is in one.
func (q *Lines[J]) Leave(job J) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.leaveLocked(job, q.clock.Now())
}

// Close empties every line for good.
func (q *Lines[J]) Close() {
	q.mu.Lock()
	defer q.mu.Unlock()
	for _, l := range q.lines {
		l.end(q.clock.Now())
	}
	q.closed, q.lines, q.places = true, nil, nil
}

func (q *Lines[J]) enterLocked(job J, limiter *rate.Limiter, urgent bool) place {
	if p, waits := q.places[job]; waits {
		return p
	}
	l := q.lines[limiter]
	if l == nil {
		l = &line{limiter: limiter}
		l.alarm = NewAlarm(q.clock, func() {
			q.mu.Lock()
			defer q.mu.Unlock()
			if q.lines[limiter] == l {
				q.settleLocked(l, q.clock.Now())
			}
		})
		q.lines[limiter] = l
	}
	p := place{line: l, list: &l.rest}
	if urgent {
		p.list = &l.urgent
	}
	p.element = p.list.PushBack(job)
	q.places[job] = p
	return p
}

func (q *Lines[J]) leaveLocked(job J, now Instant) {
	if p, waits := q.places[job]; waits {
		delete(q.places, job)
		p.list.Remove(p.element)
		q.settleLocked(p.line, now)
	}
}

// settleLocked ends an empty line. For any other it wakes the first job, or sets the alarm for its token.
func (q *Lines[J]) settleLocked(l *line, now Instant) {
	first := l.first()
	if first == nil {
		l.end(now)
		delete(q.lines, l.limiter)
		return
	}
	l.fetchToken(now)
	if !l.hasToken {
		l.woken = nil
	} else if l.woken != first {
		l.woken = first
		q.wake(first.Value.(J), now)
	}
}

func (l *line) first() *list.Element { return cmp.Or(l.urgent.Front(), l.rest.Front()) }

// fetchToken gets the line a token, or sets the alarm for when that may work.
func (l *line) fetchToken(now Instant) {
	if l.hasToken {
		return
	}
	if l.reservation == nil && l.limiter.Limit() > 0 {
		if reservation := l.limiter.ReserveN(now.Time, 1); reservation.OK() {
			l.reservation = reservation
		}
	}
	wait := shutPoll
	if l.reservation != nil {
		wait = min(l.reservation.DelayFrom(now.Time), FarFuture)
	} else if l.limiter.AllowN(now.Time, 1) {
		wait = 0
	}
	if wait > 0 {
		l.alarm.Set(now.Elapsed + wait)
	} else {
		l.hasToken, l.reservation = true, nil
	}
}

func (l *line) end(now Instant) {
	l.alarm.Stop()
	if l.reservation != nil {
		l.reservation.CancelAt(now.Time)
	}
}
