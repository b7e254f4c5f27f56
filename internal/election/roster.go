package election

import (
	"slices"
	"strings"
	"time"

	"github.com/tenure-operator/tenure/internal/shard"
)

// roster joins the members of the assignment to their heartbeats.
type roster struct {
	// joinedPlan and joinedOthersVersion are what members was made from.
	joinedPlan          *shard.Assignment
	joinedOthersVersion int
	members             []assignedMember
	// own is nil unless this replica is a member.
	own *shard.Member
	// unowned has the shards with no owner.
	unowned []int

	// yielding is true if this member must give up every shard, and available if it takes more.
	yielding, available bool
	// recipients are the members that take shards, in the order in which they joined.
	recipients []string
	// rank is how many members that seem alive come before this one. The first does what any could do.
	rank int
	// stableSince is when recipients last changed, or a member with shards last seemed silent.
	stableSince Instant
	ownSettings string
}

// assignedMember is a member of the assignment.
type assignedMember struct {
	*shard.Member
	// peer is nil for this member itself, and if the heartbeat is gone.
	peer *otherPeer
	// missingSince is when the heartbeat of its epoch was found gone, or Never.
	missingSince Instant
}

// heartbeat returns nil if the Lease is gone or has another epoch. The assignment and the heartbeats come
// through one watch, and an epoch is stored in its heartbeat first, so such an epoch has ended for good.
func (c *assignedMember) heartbeat() *Heartbeat {
	if c.peer == nil || c.peer.Heartbeat == nil || c.peer.Heartbeat.Epoch != c.Epoch {
		return nil
	}
	return c.peer.Heartbeat
}

// isLively reports whether the replica's heartbeat is recent enough for it to be at work.
func (r *otherPeer) isLively(now Instant) bool {
	return r != nil && r.Heartbeat != nil && !r.Heartbeat.Fenced && now < r.expires-r.Duration/3
}

func (m *Member) settingsText() string {
	if m.ownSettings == "" {
		m.ownSettings = m.settings.String()
	}
	return m.ownSettings
}

func (m *Member) stepRoster(now Instant) {
	var plan *shard.Assignment
	if m.joined != (groupID{}) {
		plan = m.assignment.Plan
	}
	planChanged := plan != m.joinedPlan
	if planChanged || m.othersVersion != m.joinedOthersVersion {
		m.joinRoster(plan)
	}

	best := m.best(now)
	// A member that can write heartbeats but cannot get the lock renewed must not sit on its shards.
	stranded := m.own != nil && m.hasHeartbeat(now) && now >= m.coveredUntil() &&
		m.due(now, max(m.coveredUntil(), m.steadySince, m.joinedAt)+m.timing.RenewDeadline)
	if yielding := m.stopping || best != nil || stranded; yielding != m.yielding {
		m.yielding, m.rescan = yielding, true
	}
	m.available = !m.yielding && m.self.NotReady == ""
	if m.available {
		best = m.self
	}

	recipients, stable := m.findRecipients(now, best)
	changed := !slices.Equal(recipients, m.recipients)
	if changed || !stable {
		m.recipients, m.stableSince = recipients, now
	}
	if plan == nil {
		m.moves = nil
	} else if changed || planChanged {
		m.moves = plan.Moves(recipients)
	}
}

// findRecipients also notes which heartbeats are missing, and this member's rank. best may be nil. stable
// is false while a member with shards is silent.
func (m *Member) findRecipients(now Instant, best *Candidate) (recipients []string, stable bool) {
	plan := m.joinedPlan
	recipients, stable, alive := make([]string, 0, len(m.members)), true, 0
	m.rank = len(m.members)
	for i := range m.members {
		c := &m.members[i]
		receives := m.available
		if c.Member == m.own {
			m.rank = alive
		} else {
			if c.heartbeat() != nil {
				c.missingSince = Never
			} else {
				c.missingSince = min(c.missingSince, now)
			}
			if c.missingSince != Never || !c.peer.isLively(now) {
				stable = stable && plan.NewestTerm(c.Instance) == 0
				continue
			}
			receives = c.Available && c.peer.NotReady == "" && (best == nil || !best.Outranks(c.peer.Candidate))
		}
		alive++
		if receives {
			recipients = append(recipients, c.Instance)
		}
	}
	if plan != nil && len(plan.Crashed) > 0 {
		recipients = withoutCrashing(plan, recipients, func(c shard.Member) bool { return keepsCrashing(plan, c.Identity) })
	}
	return recipients, stable
}

func (m *Member) joinRoster(plan *shard.Assignment) {
	old := m.members
	if plan != m.joinedPlan {
		m.own, m.unowned, m.rescan = nil, nil, true
		if plan != nil {
			m.own, m.unowned = plan.Member(m.self.Instance), plan.Owned("")
		}
	}
	m.joinedPlan, m.joinedOthersVersion, m.members = plan, m.othersVersion, nil
	if plan == nil {
		return
	}
	m.members = make([]assignedMember, len(plan.Members))
	for i := range plan.Members {
		c := assignedMember{Member: &plan.Members[i], missingSince: Never}
		if j := slices.IndexFunc(m.others, func(r *otherPeer) bool { return r.Instance == c.Instance }); j >= 0 {
			c.peer = m.others[j]
		}
		if j := slices.IndexFunc(old, func(o assignedMember) bool { return o.Instance == c.Instance && o.Epoch == c.Epoch }); j >= 0 {
			c.missingSince = old[j].missingSince
		}
		m.members[i] = c
	}
}

// turn is how long this member leaves a repair to those before it.
func (m *Member) turn() time.Duration { return time.Duration(min(m.rank, 8)) * m.timing.briefly() / 2 }

// othersAreJoining reports whether a new group still lacks replicas that will want a share.
func (m *Member) othersAreJoining(now Instant) bool {
	return !m.due(now, m.joinedAt+m.timing.briefly()) && slices.ContainsFunc(m.others, func(r *otherPeer) bool {
		return r.isLively(now) && r.NotReady == "" && r.Heartbeat.Settings == m.settingsText() &&
			!m.self.Outranks(r.Candidate) && m.joinedPlan.Member(r.Instance) == nil
	})
}

// hostOf returns what an identity keeps when its process restarts. A default one is the host's name,
// an underscore and a random suffix.
func hostOf(identity string) string {
	host, _, _ := strings.Cut(identity, "_")
	return host
}
