package timers

import "sync"

// mutex is a lock that can put off calls until it is released. Methods that hold the scheduler's lock
// use that for the adopter's code: loggers, Event recorders and Schedule.Next.
type mutex struct {
	sync.Mutex
	deferred []func()
}

// afterUnlock makes the next Unlock call fn, which may take the lock again.
func (m *mutex) afterUnlock(fn func()) { m.deferred = append(m.deferred, fn) }

// Unlock releases the lock, and then makes the calls that were put off, in order.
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
