package election

import (
	"cmp"
	"slices"
	"time"

	"github.com/tenure-operator/tenure/internal/shard"
)

// balance is how a Member evens out the shares. No such move is needed, so none may do harm: the taker asks
// for it, once it has shown that it can begin shards, and the giver waits for shards that it can spare.
type balance struct {
	// moves is what remains to be done among the recipients.
	moves []shard.Move

	// stalled is true while the member's cache cannot catch up.
	stalled bool
	// caughtUpAt is when its cache last did, and rehearsing is true while it is trying with no new shard.
	caughtUpAt Instant
	rehearsing bool
	// asks is the heartbeat's Asks.
	asks int64

	busyFor func(shard int) time.Duration
	// sparingSince is when this member was first asked for the batch that it has yet to give, or Never.
	sparingSince Instant
}

// settleTime is how long the members must stay the same before shares are evened out. A rollout ends an
// old replica about one readiness probe after a new one is up, and its shards then go straight there.
func (t Timing) settleTime() time.Duration {
	return min(max(t.LeaseDuration*2/3, 4*time.Second), 10*time.Second)
}

// CaughtUp says that the cache is as new as the server, and that work starts in these terms. With none,
// it answers [MemberActions.Rehearse].
func (m *Member) CaughtUp(now Instant, numbers []int) {
	m.caughtUpAt = now
	m.rehearsing = m.rehearsing && len(numbers) > 0
	for _, number := range numbers {
		m.holding(number).caughtUp = true
	}
}

// SetStalled says whether the reason given to [Machine.SetNotReady] is only that the member cannot begin
// new shards. It then keeps those that it has.
func (m *Member) SetStalled(stalled bool) { m.stalled = stalled }

func (m *Member) stepBalance(now Instant) {
	if asks := m.nextAsk(now); asks != m.asks {
		m.asks, m.heartbeatAt = asks, 0
	}
	switch {
	case m.own == nil || m.yielding:
	case m.available:
		m.give(now)
	case !m.stalled && len(m.recipients) > 0 && m.due(now, m.stableSince+m.timing.settleTime()):
		// Its cache cannot serve, so its shards are better off anywhere else.
		for _, number := range m.activeShards() {
			m.drain(now, number)
		}
	}
}

// activeShards leaves out the leader's term.
func (m *Member) activeShards() []int {
	return slices.DeleteFunc(m.inPhase(Active), func(number int) bool { return number == shard.Leader })
}

// nextAsk returns the heartbeat's Asks.
func (m *Member) nextAsk(now Instant) int64 {
	isShort := slices.ContainsFunc(m.moves, func(move shard.Move) bool { return move.To == m.self.Instance })
	if !isShort || !m.due(now, m.stableSince+m.timing.settleTime()) {
		return 0
	}
	for _, number := range m.joinedPlan.Owned(m.self.Instance) {
		if h := m.holding(number); h.phase != Active || !h.caughtUp {
			return m.asks // the new grants have used it up, so it need not be taken back
		}
	}
	if m.due(now, m.caughtUpAt+2*m.timing.LeaseDuration) {
		m.orders.Rehearse, m.rehearsing = !m.rehearsing, true
		return m.asks // to take it back would restart the giver's wait for shards with long work
	}
	return m.joinedPlan.NewestTerm(m.self.Instance) + 1
}

// isAsking reports whether a member wants shards, and has been granted none since it said so.
func (m *Member) isAsking(now Instant, instance string) bool {
	i := slices.IndexFunc(m.members, func(c assignedMember) bool { return c.Instance == instance })
	beat := m.members[i].heartbeat()
	if beat != nil && beat.Asks == nil {
		return m.due(now, m.stableSince+m.timing.settleTime())
	}
	return beat != nil && *beat.Asks > m.joinedPlan.NewestTerm(instance)
}

// promisedTo counts the shards that are on their way to a member.
func (m *Member) promisedTo(instance string) (count int) {
	for _, number := range m.joinedPlan.Owned(m.self.Instance) {
		if m.holding(number).taker == instance {
			count++
		}
	}
	return count
}

// give retires a batch of shards for each member that asks.
func (m *Member) give(now Instant) {
	waits := false
	for _, move := range m.moves {
		if move.From != m.self.Instance || len(m.unowned) > 0 || !m.isAsking(now, move.To) {
			continue
		}
		batch := move.Count
		if move.First {
			batch = (batch + 1) / 2
		}
		batch -= m.promisedTo(move.To)
		if batch <= 0 {
			continue
		}
		m.sparingSince = min(m.sparingSince, now)
		spare := m.spareShards(now - m.sparingSince)
		if len(spare) < batch {
			waits = true
			m.due(now, now+m.timing.briefly())
			if now < m.sparingSince+m.timing.settleTime() {
				continue // each part of a batch would cost the taker a list
			}
		}
		for _, number := range spare[:min(batch, len(spare))] {
			h := m.holding(number)
			m.endGently(now, h)
			h.taker = move.To
			m.orders.Retire = append(m.orders.Retire, number)
		}
	}
	if !waits {
		m.sparingSince = Never
	}
}

// spareShards returns the shards that are idle, and then those whose work is younger than the wait for them.
// Older work may go on for long yet, and would hold up the other keys of its shard.
func (m *Member) spareShards(waited time.Duration) []int {
	busyFor := map[int]time.Duration{}
	numbers := slices.DeleteFunc(m.activeShards(), func(number int) bool {
		if m.holding(number).caughtUp {
			busyFor[number] = m.busyFor(number)
		}
		return busyFor[number] > waited
	})
	// Of equals, those that have been here longest go, so that no shard moves again before the others have.
	slices.SortStableFunc(numbers, func(a, b int) int {
		return cmp.Or(cmp.Compare(busyFor[a], busyFor[b]), cmp.Compare(m.holding(a).term, m.holding(b).term))
	})
	return numbers
}

// batchIsWhole reports whether the shards that were retired together have all drained, or have had a moment to.
func (m *Member) batchIsWhole(now Instant) bool {
	return m.yielding || m.draining == 0 || m.due(now, m.drainBegan+m.timing.briefly())
}
