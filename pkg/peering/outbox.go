package peering

import (
	"sync"
	"time"

	"github.com/tenure-operator/tenure/internal/usercode"
)

const (
	// outboxSize bounds what waits behind a logger that has blocked. The rest is dropped.
	outboxSize = 1000
	// outboxCourtesy is how long a sender waits for a call that has none ahead of it. With a logger
	// that works, a line is then out before whatever follows from it.
	outboxCourtesy = 100 * time.Millisecond
)

// outbox runs calls in order on another goroutine, so that a logger that blocks cannot cost the Lease.
type outbox struct {
	mu    sync.Mutex
	calls []func()
	// idle is nil while no goroutine runs, and otherwise closes when that ends.
	idle chan struct{}
}

func (o *outbox) send(call func()) {
	o.mu.Lock()
	first := o.idle == nil
	if len(o.calls) < outboxSize {
		o.calls = append(o.calls, call)
	}
	if first {
		o.idle = make(chan struct{})
		go o.run()
	}
	o.mu.Unlock()
	if first {
		o.wait(outboxCourtesy)
	}
}

func (o *outbox) run() {
	for call := o.next(); call != nil; call = o.next() {
		_ = usercode.Call(func() error { call(); return nil }) // there is nowhere to report a logger's panic
	}
}

func (o *outbox) next() (call func()) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if len(o.calls) == 0 {
		close(o.idle)
		o.calls, o.idle = nil, nil
		return nil
	}
	call, o.calls = o.calls[0], o.calls[1:]
	return call
}

// wait returns when all calls have run, or after limit.
func (o *outbox) wait(limit time.Duration) {
	o.mu.Lock()
	idle := o.idle
	o.mu.Unlock()
	if idle != nil {
		select {
		case <-idle:
		case <-time.After(limit):
		}
	}
}
