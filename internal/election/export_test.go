package election

// ForgetLock makes the machine believe that it has never seen the lock exist.
func (m *Machine) ForgetLock() { m.existed = nil }

// Bare returns l without the Lease that it came from.
func (l *Lock) Bare() *Lock {
	bare := *l
	bare.stored = nil
	return &bare
}
