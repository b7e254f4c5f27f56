package timers

import "sync"

// deferringMutex can put off calls until it is released. The scheduler uses that for the adopter's code, which
// may call back into the timer.
type deferringMutex struct {
	sync.Mutex
	deferred []func()
}

// afterUnlock makes the next Unlock call fn, which may take the lock again.
func (m *deferringMutex) afterUnlock(fn func()) { m.deferred = append(m.deferred, fn) }

// Unlock releases the lock, and then makes the calls that were put off, in order.
func (m *deferringMutex) Unlock() {
	deferred := m.deferred
	if deferred != nil {
		m.deferred = nil
	}
	m.Mutex.Unlock()
	for _, fn := range deferred {
		fn()
	}
}
