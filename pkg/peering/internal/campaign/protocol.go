package campaign

import (
	"time"

	"github.com/tenure-operator/tenure/internal/election"
	"github.com/tenure-operator/tenure/internal/shard"
)

// protocol grants terms and takes them back. Its exported methods are those of an [election.Member].
type protocol interface {
	// step also starts the requests that it asks for.
	step() election.MemberActions
	// deadline is when every term must be aborted, with a reading of the wall clock.
	deadline() time.Time

	CaughtUp(now election.Instant, numbers []int)
	Drained(numbers []int)
	Abort(now election.Instant)
	Stop()
	SetNotReady(reason string)
	SetStalled(stalled bool)

	Stopping() bool
	Yields() bool
	Left() bool
	HasListed() bool
	View(now election.Instant) election.View
	Unowned(now election.Instant) int
	ShardedElsewhere(now election.Instant) []string
}

// solo is the protocol of one active replica. It grants only the leader's term.
type solo struct {
	*election.Machine
	campaign *campaign
	// reported is the last phase that step has turned into an action.
	reported election.Phase
}

func (s *solo) step() election.MemberActions {
	actions, leader := election.MemberActions{Actions: s.campaign.step()}, []int{shard.Leader}
	switch phase := s.Phase(); {
	case phase == s.reported:
	case phase == election.Active:
		actions.Begin = []election.ShardTerm{{Shard: shard.Leader, Number: int64(s.Term())}}
	case s.reported == election.Standby: // the lock was lost or given up as soon as it was taken
		s.Machine.Drained()
		actions.Wake = 0
	case phase == election.Draining:
		actions.Drain = leader
	default:
		actions.Abort = leader
	}
	s.reported = s.Phase()
	return actions
}

func (s *solo) deadline() time.Time {
	return s.campaign.renewed.Add(s.campaign.store.Timing.Deadline())
}

func (s *solo) Drained([]int) {
	if s.Phase() == election.Active {
		s.Resign() // the term has ended because its cache could not catch up
	}
	s.Machine.Drained()
	s.reported = election.Standby
}

func (s *solo) Abort(now election.Instant)               { s.Fence(now) }
func (*solo) CaughtUp(election.Instant, []int)           {}
func (*solo) SetStalled(bool)                            {}
func (*solo) Yields() bool                               { return true }
func (*solo) HasListed() bool                            { return true }
func (*solo) Unowned(election.Instant) int               { return 0 }
func (*solo) ShardedElsewhere(election.Instant) []string { return nil }
