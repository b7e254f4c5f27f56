package election

import (
	"slices"
	"time"

	"github.com/tenure-operator/tenure/internal/shard"
)

// AfterDeath is how long to wait between a proof of death and [Machine.KnowDead], so that the requests
// which that process had sent can land.
const AfterDeath = 500 * time.Millisecond

const (
	// crashLoop is how many crashes in a row make a host's next member a recipient only if there is no other.
	crashLoop = 2
	// maxCrashed bounds the assignment's list, since a Pod that is deleted never clears its entries.
	maxCrashed = 32
)

// KnowDead says that processes have certainly ended. Their lock is then released, or their heartbeats fenced,
// without waiting for those to expire.
func (m *Machine) KnowDead(instances ...string) { m.dead = append(m.dead, instances...) }

func (m *Machine) isDead(instance string) bool { return slices.Contains(m.dead, instance) }

// deadHoldsLock is false for a lock that someone else put back in the dead peer's name, since a third may be at work.
func (m *Machine) deadHoldsLock() bool { return m.lock.Serial != 0 && m.isDead(m.lock.Instance) }

// expireDead keeps everyone from giving way to the dead.
func (m *Machine) expireDead(now Instant) {
	for _, r := range m.others {
		if m.isDead(r.Instance) {
			r.expires = min(r.expires, now)
		}
	}
}

// probation is how long a member must last before its host's crashes are forgotten.
func (t Timing) probation() time.Duration { return 4 * t.LeaseDuration }

func noteCrash(plan *shard.Assignment, identity string) {
	plan.Crashed = append(plan.Crashed[max(len(plan.Crashed)-maxCrashed+1, 0):], hostOf(identity))
}

func keepsCrashing(plan *shard.Assignment, identity string) bool {
	count := 0
	for _, host := range plan.Crashed {
		if host == hostOf(identity) {
			count++
		}
	}
	return count >= crashLoop
}

// withoutCrashing returns the recipients whose hosts are in no crash loop, or all of them if none is left.
func withoutCrashing(plan *shard.Assignment, recipients []string, crashes func(shard.Member) bool) []string {
	sound := slices.DeleteFunc(slices.Clone(recipients), func(instance string) bool { return crashes(*plan.Member(instance)) })
	if len(sound) == 0 {
		return recipients
	}
	return sound
}

// hasLasted reports whether this member should clear its host's crashes.
func (m *Member) hasLasted(now Instant) bool {
	return slices.Contains(m.joinedPlan.Crashed, hostOf(m.self.Identity)) && m.due(now, m.joinedAt+m.timing.probation())
}

// restartIsSilent reports whether a member of the host has no shards yet and has missed a heartbeat. It has
// most likely crashed too, although it is too early to fence it.
func (m *Member) restartIsSilent(now Instant, host string) bool {
	return slices.ContainsFunc(m.members, func(c assignedMember) bool {
		return c.peer != nil && hostOf(c.Identity) == host && m.joinedPlan.NewestTerm(c.Instance) == 0 &&
			now > c.peer.expires-c.peer.Duration+m.timing.renewEvery()+m.timing.briefly()
	})
}
