package shard

import (
	"fmt"
	"maps"
	"slices"
	"time"
)

// An assignment keeps the marks of its last few hand-overs. An owner that finds none makes a list instead.
const (
	keptMarks      = 8
	keptMarksBytes = 32 << 10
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

// Member is a replica that has shards or wants some.
type Member struct {
	Instance, Identity string
	// Seat numbers the unbroken series of heartbeats that the member's grants depend on.
	Seat uint32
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
	// Marks has, for some terms, the opaque text that their shards' last owner left.
	Marks map[int64]string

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
	clone.Members, clone.Marks, clone.grants = slices.Clone(a.Members), maps.Clone(a.Marks), slices.Clone(a.grants)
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

// NextTerm begins the term that the following grants get, for which marks may be left.
func (a *Assignment) NextTerm(marks string) {
	a.Term++
	if marks == "" {
		return
	}
	kept, size := map[int64]string{}, 0
	for term := a.Term; term > a.Term-keptMarks; term-- {
		if term < a.Term {
			marks = a.Marks[term]
		}
		if size += len(marks); marks != "" && size <= keptMarksBytes {
			kept[term] = marks
		}
	}
	a.Marks = kept
}

// GrantTo gives shards to one member.
func (a *Assignment) GrantTo(instance string, numbers ...int) {
	for _, number := range numbers {
		a.grants[number-Leader] = Grant{Owner: instance, Term: a.Term}
	}
}
