package listwatch

import (
	"context"
	"math/rand/v2"
	"sync"
	"time"
)

const (
	// maxConnecting bounds the requests that have no connection yet. Each request that finds all
	// connections full dials its own, although one new connection would serve a hundred of them.
	maxConnecting = 6
	// sendTime is how long a request counts as connecting while a wrapper of the transport holds it.
	sendTime = 4 * time.Millisecond
	// dialTime is how long it counts otherwise. Far from the server, several dials must overlap.
	dialTime = 250 * time.Millisecond
	// coolDown is how long a request still counts against the width after a 429, or after a failure
	// while the server is down. Without it, quick refusals would be answered with quick requests.
	coolDown = 500 * time.Millisecond
)

// Priority orders the requests that wait. Within one priority the oldest goes first.
type Priority int

const (
	// Urgent is for requests that a deletion, or the whole cache, waits for.
	Urgent Priority = iota
	// FollowUp is for requests that finish what another began, such as the watch after a list.
	FollowUp
	// Normal is for first attempts.
	Normal
	// Retry is for requests that have failed before.
	Retry
)

// Limiter lets a bounded number of requests await an answer. The bound grows with the server's
// latency, and shrinks on 429s and during an outage. Requests must go through [Limiter.Wrap].
// The zero value is ready.
type Limiter struct {
	mu                   sync.Mutex
	window               window
	waiting              [Retry + 1][]*permit
	inFlight, connecting int
	connectingLate       int // like connecting, for requests that a wrapper held for longer than sendTime
	stats                Stats
}

// Stats is what a Limiter has seen of the server.
type Stats struct {
	// Answers counts the requests that were answered, except urgent ones. While it grows, the queue is moving.
	Answers int64
	// Latency is the recent mean.
	Latency time.Duration
	// DownAt is when a long series of requests last failed, or zero.
	DownAt time.Time
}

// permit is the right to send one HTTP request. Limiter.mu guards it.
type permit struct {
	priority  Priority
	granted   chan struct{}
	grantedAt time.Time
	timer     *time.Timer // ends the connecting, then the patience, then the cool-down

	inFlight, connecting, connectingLate bool // whether it is part of the Limiter's counts
	ended                                bool
}

// Stats returns a snapshot.
func (l *Limiter) Stats() Stats {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.stats
}

// acquire waits for a permit, which the caller must release.
func (l *Limiter) acquire(ctx context.Context, priority Priority) (*permit, error) {
	p := &permit{priority: priority, granted: make(chan struct{})}
	l.mu.Lock()
	l.waiting[priority] = append(l.waiting[priority], p)
	l.grantLocked()
	l.mu.Unlock()

	select {
	case <-p.granted:
		return p, nil
	case <-ctx.Done():
		l.release(p, unsent)
		return nil, context.Cause(ctx)
	}
}

func (l *Limiter) grantLocked() {
	for l.inFlight < l.window.width() && l.connecting < maxConnecting {
		p := l.nextLocked()
		if p == nil {
			return
		}
		l.inFlight++
		l.connecting++
		p.inFlight, p.connecting, p.grantedAt = true, true, time.Now()
		p.timer = time.AfterFunc(dialTime, func() { l.onTimer(p) })
		close(p.granted)
	}
}

func (l *Limiter) nextLocked() *permit {
	for priority := range l.waiting {
		for queue := &l.waiting[priority]; len(*queue) > 0; {
			if l.window.isDown() {
				// The failures may all be of one kind, which the oldest requests would only confirm.
				other := rand.N(len(*queue))
				(*queue)[0], (*queue)[other] = (*queue)[other], (*queue)[0]
			}
			p := (*queue)[0]
			(*queue)[0], *queue = nil, (*queue)[1:]
			if !p.ended {
				return p
			}
		}
	}
	return nil
}

func (l *Limiter) onTimer(p *permit) {
	l.mu.Lock()
	defer l.mu.Unlock()
	switch patienceLeft := l.window.patience() - time.Since(p.grantedAt); {
	case p.ended:
		l.stopCountingLocked(p)
	case patienceLeft > 0:
		l.stopConnectingLocked(p)
		p.timer.Reset(patienceLeft)
	default:
		l.observeLocked(failed)
		l.stopCountingLocked(p)
	}
	l.grantLocked()
}

// onSending is called when the request is given to the transport.
func (l *Limiter) onSending(p *permit) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if p.connecting {
		p.timer.Reset(sendTime)
	}
}

// onConnecting is called when net/http looks for a connection. It returns false for a request that
// a wrapper has held, and that now finds too many others waiting for one.
func (l *Limiter) onConnecting(p *permit) (mayDial bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	switch {
	case p.connecting:
		p.timer.Reset(dialTime)
	case p.ended, p.connectingLate:
	case l.connectingLate >= maxConnecting:
		return false
	default:
		p.connectingLate = true
		l.connectingLate++
	}
	return true
}

func (l *Limiter) onConnected(p *permit) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.stopConnectingLocked(p)
	l.grantLocked()
}

func (l *Limiter) release(p *permit, result outcome) {
	l.mu.Lock()
	defer l.mu.Unlock()
	p.ended = true
	if p.timer == nil {
		return // It was never granted, and nextLocked will skip it.
	}
	// Urgent requests, such as the list of all Namespaces, are not like the many that the width is for.
	if result == answered && p.priority != Urgent {
		l.window.observeLatency(time.Since(p.grantedAt))
		l.stats.Latency = l.window.latency
		l.stats.Answers++
	}
	l.observeLocked(result)
	if result == throttled || result == failed && l.window.isDown() {
		l.stopConnectingLocked(p)
		p.timer.Reset(coolDown)
	} else {
		p.timer.Stop()
		l.stopCountingLocked(p)
	}
	l.grantLocked()
}

func (l *Limiter) observeLocked(result outcome) {
	l.window.observe(result, l.inFlight)
	if result == failed && l.window.isDown() {
		l.stats.DownAt = time.Now()
	}
}

func (l *Limiter) stopConnectingLocked(p *permit) {
	if p.connecting {
		p.connecting = false
		l.connecting--
	}
	if p.connectingLate {
		p.connectingLate = false
		l.connectingLate--
	}
}

func (l *Limiter) stopCountingLocked(p *permit) {
	l.stopConnectingLocked(p)
	if p.inFlight {
		p.inFlight = false
		l.inFlight--
	}
}
