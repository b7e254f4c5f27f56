package timers

import "sync"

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
