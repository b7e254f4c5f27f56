package deferring

import "sync"

// Mutex is a [sync.Mutex] with [Mutex.AfterUnlock]. The zero value is ready.
type Mutex struct {
	sync.Mutex
	deferred []func()
}

// AfterUnlock makes the next Unlock call fn, which may take the lock again.
func (m *Mutex) AfterUnlock(fn func()) { m.deferred = append(m.deferred, fn) }

// Unlock releases the lock, and then makes the calls that were put off, in order.
func (m *Mutex) Unlock() {
	deferred := m.deferred
	if deferred != nil {
		m.deferred = nil
	}
	m.Mutex.Unlock()
	for _, fn := range deferred {
		fn()
	}
}
