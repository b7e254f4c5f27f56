package election

// ForgetLock makes the machine believe that it has never seen the lock exist.
func (m *Machine) ForgetLock() { m.existed = nil }

// ForgetEviction makes the machine take a lock that someone else freed for one that was released.
func (m *Machine) ForgetEviction() { m.evictedUntil = 0 }

// Bare returns l without the Lease that it came from.
func (l *Lock) Bare() *Lock {
	bare := *l
	bare.stored = nil
	return &bare
}
