package term

import (
	"context"
	"sync/atomic"

	"k8s.io/apimachinery/pkg/types"

	"github.com/tenure-operator/tenure/internal/shard"
)

// Shards is the [Owner] of a replica that has a share of the keys. Each shard has its own series of
// terms, and so has the leader's work.
type Shards struct {
	layout shard.Layout
	leader *Sequence
	shards []*Sequence
	gained atomic.Pointer[chan struct{}]
}

var _ Owner = (*Shards)(nil)

// NewShards returns Shards that own nothing yet. leader has the terms of [shard.Leader].
func NewShards(layout shard.Layout, leader *Sequence) *Shards {
	s := &Shards{layout: layout, leader: leader, shards: make([]*Sequence, layout.Count)}
	for i := range s.shards {
		s.shards[i] = newSequence(leader)
	}
	s.gained.Store(new(make(chan struct{})))
	return s
}

// ShardsFrom returns the Shards that ctx was given by [WithOwner]. It is false for the context of a term.
func ShardsFrom(ctx context.Context) (*Shards, bool) {
	s, ok := OwnerFrom(ctx).(*Shards)
	return s, ok
}

// Layout returns how the keys are divided.
func (s *Shards) Layout() shard.Layout { return s.layout }

// Sequence returns the terms of one shard, or of [shard.Leader].
func (s *Shards) Sequence(number int) *Sequence {
	if number == shard.Leader {
		return s.leader
	}
	return s.shards[number]
}

// TermOf returns the term of key's shard that began last, which may be over. It is never nil.
// To keep the shard from moving until some clean-up is done, call [Term.Enter], start the clean-up
// when [Term.Open] ends, and then call [Term.Leave].
func (s *Shards) TermOf(key types.NamespacedName) *Term {
	return s.Sequence(s.layout.Of(key)).Current()
}

// Announce closes the channel of [Shards.Gained]. Call it once terms have begun in their Sequences.
func (s *Shards) Announce() { close(*s.gained.Swap(new(make(chan struct{})))) }

// Enter implements [Owner].
func (s *Shards) Enter(key types.NamespacedName) (context.Context, func(), bool) {
	return s.Sequence(s.layout.Of(key)).Enter(key)
}

// Join implements [Owner]. Work that belongs to a term may write any key, as a reconciler writes its children.
func (s *Shards) Join(ctx context.Context, key types.NamespacedName) (func(), bool) {
	return s.Sequence(s.layout.Of(key)).Join(ctx, key)
}

// Gained implements [Owner].
func (s *Shards) Gained() <-chan struct{} { return *s.gained.Load() }
