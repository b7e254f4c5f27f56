package term

import (
	"cmp"
	"context"
	"sync/atomic"

	"k8s.io/apimachinery/pkg/types"
)

// Owner admits work on the keys that this replica owns. Its methods never block. After one has
// returned true the caller must call leave, and until then no other replica gets the key.
type Owner interface {
	// Enter admits new work that will end by itself. The context ends a grace after the key's term does, or at once if
	// the Lease is lost.
	Enter(key types.NamespacedName) (work context.Context, leave func(), ok bool)
	// Join admits a write. If ctx belongs to a term of this Owner, that succeeds until the term has
	// drained or is lost, and never in a later one. For any other ctx it succeeds when Enter does.
	Join(ctx context.Context, key types.NamespacedName) (leave func(), ok bool)
	// Gained returns a channel that closes when the Owner next gains keys.
	Gained() <-chan struct{}
}

type ownerKey struct{}

// WithOwner returns a context for which [OwnerFrom] returns owner.
func WithOwner(ctx context.Context, owner Owner) context.Context {
	return context.WithValue(ctx, ownerKey{}, owner)
}

// OwnerFrom returns the Owner of the term that ctx belongs to. Outside a term it returns one that
// admits everything, since then nothing but the end of ctx stops work.
func OwnerFrom(ctx context.Context) Owner {
	if owner, ok := ctx.Value(ownerKey{}).(Owner); ok {
		return owner
	}
	return alwaysOwner{}
}

type alwaysOwner struct{}

func (alwaysOwner) Enter(types.NamespacedName) (context.Context, func(), bool) {
	return context.Background(), func() {}, true
}

func (alwaysOwner) Join(context.Context, types.NamespacedName) (func(), bool) { return func() {}, true }
func (alwaysOwner) Gained() <-chan struct{}                                   { return nil }

// Sequence is the [Owner] for one shard that holds every key: a series of terms, one at a time.
type Sequence struct {
	current atomic.Pointer[Term]
	// peer tells the Sequences of one peer from those of another. It is that peer's leader's.
	peer *Sequence
}

var _ Owner = (*Sequence)(nil)

// NewSequence returns a Sequence that admits nothing until [Sequence.Begin].
func NewSequence() *Sequence { return newSequence(nil) }

func newSequence(leader *Sequence) *Sequence {
	s := &Sequence{}
	s.peer = cmp.Or(leader, s)
	none := s.NewTerm(Config{})
	none.Abort(context.Canceled)
	s.current.Store(none)
	return s
}

// Begin makes t, which must come from [Sequence.NewTerm], the current term.
func (s *Sequence) Begin(t *Term) { close(s.current.Swap(t).replaced) }

// Current returns the term that began last, which may be over. It is never nil.
func (s *Sequence) Current() *Term { return s.current.Load() }

// Enter implements [Owner].
func (s *Sequence) Enter(types.NamespacedName) (context.Context, func(), bool) {
	t := s.Current()
	leave, ok := t.enterPiece()
	if !ok {
		return nil, nil, false
	}
	return t.work, leave, true
}

// Join implements [Owner].
func (s *Sequence) Join(ctx context.Context, _ types.NamespacedName) (func(), bool) {
	if own, ok := ctx.Value(peerKey{s.peer}).(*Term); ok {
		return own.leave, own.join()
	}
	t := s.Current()
	return t.leave, t.Enter()
}

// Covers reports whether ctx belongs to a term of the same peer as s.
func (s *Sequence) Covers(ctx context.Context) bool { return ctx.Value(peerKey{s.peer}) != nil }

// Gained implements [Owner].
func (s *Sequence) Gained() <-chan struct{} { return s.Current().replaced }
