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

// WithVersion returns a copy of c.
func (c *Candidate) WithVersion(version string) *Candidate {
	changed := *c
	changed.Version = version
	return &changed
}

// AssumeLockRenewed leaves the heartbeat as the only bound on the member's work.
func (m *Member) AssumeLockRenewed(now Instant) {
	if m.covered != longAgo {
		m.covered = now
	}
}

// AssumeMissingHaveStopped makes the member take a deleted heartbeat for a fenced one.
func (m *Member) AssumeMissingHaveStopped() {
	for i := range m.members {
		if m.members[i].missingSince != Never {
			m.members[i].missingSince = longAgo
		}
	}
}

// ForgetFinishedTerms makes the member begin a term again while it is giving it up.
func (m *Member) ForgetFinishedTerms() {
	for _, number := range m.finished {
		if h := m.holding(number); h.phase == Standby && m.assignmentWrites.busy {
			*h, m.rescan = holding{}, true
		}
	}
}

// AssumeFormerHolds makes the machine go by the lock's annotations, which a stock successor leaves as they were.
func (m *Machine) AssumeFormerHolds() {
	if m.lock != nil && m.lock.Former != nil && m.isDead(m.lock.Former.Instance) {
		misread := *m.lock
		misread.Instance, misread.Serial = m.lock.Former.Instance, 1
		m.lock = &misread
	}
}

// AssumeHolderWrote makes the machine take a lock that was put back for one that its holder wrote.
func (m *Machine) AssumeHolderWrote() {
	if m.lock != nil && m.isDead(m.lock.Instance) {
		misread := *m.lock
		misread.Serial = 1
		m.lock = &misread
	}
}
