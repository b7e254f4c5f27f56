package tenuretest

import (
	"bytes"
	"io"
	"slices"
	"sync"
	"time"
)

// delayLine is the body of a watch, as [Proxy.Lag] lets it through. From the first lag on, a
// goroutine reads ahead of the client, so that each part's delay counts from its own arrival.
type delayLine struct {
	io.ReadCloser
	exchange *exchange
	// arrived is nil until the read-ahead starts. It then signals that the queue has grown.
	arrived chan struct{}
	current part

	mu    sync.Mutex
	queue []part
}

// part is the result of one read from the server.
type part struct {
	data    []byte
	err     error
	arrival time.Time
	lags    []*Fault
}

func (l *delayLine) Read(buffer []byte) (int, error) {
	if l.arrived == nil {
		n, err := l.ReadCloser.Read(buffer)
		if len(l.exchange.activeLags()) == 0 {
			return n, err
		}
		l.arrived = make(chan struct{}, 1)
		l.push(buffer[:n], err)
		if err == nil {
			l.exchange.proxy.running.Go(l.readAhead)
		}
	}
	if len(l.current.data) == 0 && l.current.err == nil {
		l.current = l.next()
	}
	n := copy(buffer, l.current.data)
	l.current.data = l.current.data[n:]
	if len(l.current.data) > 0 {
		return n, nil
	}
	return n, l.current.err
}

// readAhead returns when the watch ends, or its body is closed.
func (l *delayLine) readAhead() {
	buffer := make([]byte, 32<<10)
	for {
		n, err := l.ReadCloser.Read(buffer)
		l.push(buffer[:n], err)
		if err != nil {
			return
		}
	}
}

func (l *delayLine) push(data []byte, err error) {
	p := part{data: bytes.Clone(data), err: err, arrival: time.Now(), lags: l.exchange.activeLags()}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.queue = append(l.queue, p)
	select {
	case l.arrived <- struct{}{}:
	default:
	}
}

func (l *delayLine) pop() (p part, ok bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.queue) == 0 {
		return part{}, false
	}
	p, l.queue[0] = l.queue[0], part{}
	l.queue = l.queue[1:]
	return p, true
}

// next waits until the oldest part is due.
func (l *delayLine) next() part {
	ctx := l.exchange.ctx
	p, ok := l.pop()
	for ; !ok; p, ok = l.pop() {
		select {
		case <-l.arrived:
		case <-ctx.Done():
			return part{err: ctx.Err()}
		}
	}
	for _, fault := range p.lags {
		select {
		case <-time.After(time.Until(p.arrival.Add(fault.duration))):
		case <-fault.healed:
		case <-ctx.Done():
			return part{err: ctx.Err()}
		}
	}
	return p
}

// activeLags returns the lags that have hit the watch and are not healed.
func (e *exchange) activeLags() []*Fault {
	e.proxy.mu.Lock()
	defer e.proxy.mu.Unlock()
	e.lags = slices.DeleteFunc(e.lags, func(f *Fault) bool { return !slices.Contains(e.proxy.faults, f) })
	return slices.Clone(e.lags)
}
