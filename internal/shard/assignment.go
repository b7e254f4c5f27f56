package shard

import (
	"fmt"
	"slices"
	"time"
)

// Settings are what replicas must agree on to share the work.
type Settings struct {
	Layout
	// Singletons names the controllers that only the leader runs, sorted and with commas.
	Singletons string
}

// String is stored in heartbeats and compared there.
func (s Settings) String() string {
	text := fmt.Sprintf("%d shards by %s", s.Count, s.By)
	if s.Singletons != "" {
		text += " with singletons " + s.Singletons
	}
	return text
}

// AllControllers stands for every controller that is there at the start, but the Singletons.
const AllControllers = "*"

// MaxMembers is the most replicas that share the work. Each of them sees every heartbeat.
const MaxMembers = 64

// Member is a replica that has shards or wants some.
type Member struct {
	Instance, Identity string
	// Epoch numbers the unbroken series of heartbeats that the member's grants depend on.
	Epoch uint32
	// Duration is how long the member may work after a heartbeat.
	Duration time.Duration
	// Available is true if the member takes more shards.
	Available bool
}

// Grant gives a shard to a member for one term. The zero value is that of a shard with no owner.
type Grant struct {
	// Owner is the member's Instance.
	Owner string
	Term  int64
}

// Assignment says who owns each shard. One that has been stored is never changed: edit a [Assignment.Clone].
type Assignment struct {
	Settings
	// Group names the hold on the lock that the assignment is good for, and LockUID the lock's Lease.
	Group, LockUID string
	// Closed says that no shard has an owner or will get one, so the lock may be released.
	Closed bool
	// Term is the highest term that has been granted.
	Term int64
	// Members are in the order in which they joined.
	Members []Member
	// Crashed has the host of each member that was dropped without leaving, oldest first. A later member
	// of that host clears its entries once it has lasted.
	Crashed []string

	// grants has the leader's first.
	grants []Grant
}

// NewAssignment returns an assignment with no members.
func NewAssignment(settings Settings) *Assignment {
	return &Assignment{Settings: settings, grants: make([]Grant, settings.Count+1)}
}

// Clone returns a copy to edit.
func (a *Assignment) Clone() *Assignment {
	clone := *a
	clone.Members, clone.grants = slices.Clone(a.Members), slices.Clone(a.grants)
	clone.Crashed = slices.Clone(a.Crashed)
	return &clone
}

// Grant returns the grant of a shard, or of [Leader].
func (a *Assignment) Grant(number int) Grant { return a.grants[number-Leader] }

// Grants yields the grant of [Leader], and then that of each shard.
func (a *Assignment) Grants(yield func(number int, grant Grant) bool) {
	for i, grant := range a.grants {
		if !yield(i+Leader, grant) {
			return
		}
	}
}

// Owned returns the shards of a member in order, or with "" those that have no owner. [Leader] counts as one.
func (a *Assignment) Owned(instance string) (numbers []int) {
	for number, grant := range a.Grants {
		if grant.Owner == instance {
			numbers = append(numbers, number)
		}
	}
	return numbers
}

// HasOwners reports whether anyone may be working.
func (a *Assignment) HasOwners() bool {
	return slices.ContainsFunc(a.grants, func(g Grant) bool { return g.Owner != "" })
}

// Member returns nil if the instance is none.
func (a *Assignment) Member(instance string) *Member {
	for i := range a.Members {
		if a.Members[i].Instance == instance {
			return &a.Members[i]
		}
	}
	return nil
}

// Remove drops a member, and returns the shards that this leaves with no owner.
func (a *Assignment) Remove(instance string) []int {
	numbers := a.Owned(instance)
	a.Release(numbers)
	a.Members = slices.DeleteFunc(a.Members, func(m Member) bool { return m.Instance == instance })
	return numbers
}

// Release leaves shards with no owner.
func (a *Assignment) Release(numbers []int) {
	for _, number := range numbers {
		a.grants[number-Leader] = Grant{}
	}
}

// NextTerm begins the term that the following grants get.
func (a *Assignment) NextTerm() { a.Term++ }

// GrantTo gives shards to one member.
func (a *Assignment) GrantTo(instance string, numbers ...int) {
	for _, number := range numbers {
		a.grants[number-Leader] = Grant{Owner: instance, Term: a.Term}
	}
}

// NewestTerm returns the highest term among a member's grants, or 0.
func (a *Assignment) NewestTerm(instance string) (term int64) {
	for _, grant := range a.grants {
		if grant.Owner == instance {
			term = max(term, grant.Term)
		}
	}
	return term
}
