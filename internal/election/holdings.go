package election

import "github.com/tenure-operator/tenure/internal/shard"

// holdings is the terms that a Member has begun.
type holdings struct {
	// held has the last term of shard.Leader, and then of each shard.
	held []holding
	// running counts the terms whose work has not returned, working those of them that are not
	// aborted, and draining those of these that are ending.
	running, working, draining int
	// deadline is when the working terms must be aborted, and abandonAt when aborted work must have returned.
	deadline, abandonWorkAt Instant
	drainBegan              Instant

	// rescan says that held must be compared with the assignment again.
	rescan bool
	// finished has the shards that are still granted to this member for a term that is over.
	finished []int
}

// holding is one term. The same grant never begins a second, because a write that gives it up may still land.
type holding struct {
	group string
	term  int64
	phase Phase
	// aborted is true if the member did not choose to end the term.
	aborted bool
	// caughtUp is true once work has started in the term.
	caughtUp bool
	// taker is the member for which the term is ending, if it ends to even out the shares.
	taker string
}

func (m *Member) holding(number int) *holding { return &m.held[number-shard.Leader] }

// Deadline returns when every term must be aborted, unless a later call says otherwise.
func (m *Member) Deadline() Instant { return m.deadline }

// Drained says that the work of terms has returned, or that they will never begin.
func (m *Member) Drained(numbers []int) {
	for _, number := range numbers {
		m.setPhase(m.holding(number), Standby)
	}
	m.rescan = true
}

// Abort ends every term as if the deadline had passed. The next step names them.
func (m *Member) Abort(now Instant) {
	if m.working > 0 {
		m.abortAll(now)
	}
}

func (m *Member) setPhase(h *holding, phase Phase) {
	for _, change := range [...]struct {
		phase Phase
		delta int
	}{{h.phase, -1}, {phase, 1}} {
		if change.phase != Standby {
			m.running += change.delta
		}
		if change.phase == Active || change.phase == Draining {
			m.working += change.delta
		}
		if change.phase == Draining {
			m.draining += change.delta
		}
	}
	h.phase = phase
}

func (m *Member) inPhase(phase Phase) (numbers []int) {
	for i := range m.held {
		if m.held[i].phase == phase {
			numbers = append(numbers, i+shard.Leader)
		}
	}
	return numbers
}

func (m *Member) abortAll(now Instant) {
	if m.running == m.working {
		m.abandonWorkAt = m.deadline - m.timing.Deadline() + m.timing.LeaseDuration - m.timing.margin()
		if now > m.abandonWorkAt {
			m.abandonWorkAt = now + wakingMoment // as in Machine.Fence
		}
	}
	for i := range m.held {
		if h := &m.held[i]; h.phase == Active || h.phase == Draining {
			h.aborted = true
			m.setPhase(h, Fenced)
			m.orders.Abort = append(m.orders.Abort, i+shard.Leader)
		}
	}
}

// endGently lets nothing new start in a term.
func (m *Member) endGently(now Instant, h *holding) {
	if m.draining == 0 {
		m.drainBegan = now
	}
	m.setPhase(h, Draining)
}

// drain also begins the grace of a term that was only retiring.
func (m *Member) drain(now Instant, number int) {
	h := m.holding(number)
	m.endGently(now, h)
	h.taker = ""
	m.orders.Drain = append(m.orders.Drain, number)
}

func (m *Member) stepHoldings(now Instant) {
	if m.running > m.working {
		m.actions.Abandon = m.due(now, m.abandonWorkAt)
	}
	if m.rescan {
		m.followGrants(now)
	}
	m.stepBalance(now)
	if m.working > 0 {
		m.due(now, m.deadline)
	}
}

// followGrants begins the terms that have been granted, and ends them all if the member yields.
func (m *Member) followGrants(now Instant) {
	m.rescan, m.finished = false, m.finished[:0]
	if m.joinedPlan == nil {
		return
	}
	for number, grant := range m.joinedPlan.Grants {
		h := m.holding(number)
		granted := grant.Owner == m.self.Instance
		known := h.group == m.joined.name && h.term >= grant.Term
		switch {
		case (h.phase == Active || h.phase == Draining) && (!granted || !known):
			m.abortAll(now) // only a person can have done this
		case m.yielding && (h.phase == Active || h.phase == Draining && h.taker != ""):
			m.drain(now, number)
		case h.phase != Standby || !granted:
		case known:
			m.finished = append(m.finished, number)
		case m.yielding:
			*h = holding{group: m.joined.name, term: grant.Term}
			m.finished = append(m.finished, number)
		case now >= m.deadline || m.running > m.working:
			m.rescan = true // the process may yet have to exit for work that was aborted
		default:
			*h = holding{group: m.joined.name, term: grant.Term}
			m.setPhase(h, Active)
			m.orders.Begin = append(m.orders.Begin, ShardTerm{Shard: number, Number: grant.Term})
		}
	}
}
