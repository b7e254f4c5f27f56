package feed

import (
	"context"
	"sync"

	"k8s.io/apimachinery/pkg/types"

	"github.com/tenure-operator/tenure/internal/shard"
	"github.com/tenure-operator/tenure/internal/term"
)

// Division is how a replica's keys are divided. Its shards count from 0, and the leader's keys are the last.
type Division struct {
	owner term.Owner
	// layout is zero if the leader has every key.
	layout    shard.Layout
	sequences []*term.Sequence
}

// DivisionFrom returns nil unless ctx has an owner whose terms it outlasts. That is so for a timer under
// shards, and under any peering for a source, which lives as long as its controller.
func DivisionFrom(ctx context.Context) *Division {
	if _, inTerm := term.InfoFrom(ctx); inTerm {
		return nil
	}
	switch owner := term.OwnerFrom(ctx).(type) {
	case *term.Sequence:
		return &Division{owner: owner, sequences: []*term.Sequence{owner}}
	case *term.Shards:
		d := &Division{owner: owner, layout: owner.Layout()}
		for number := range d.layout.Count {
			d.sequences = append(d.sequences, owner.Sequence(number))
		}
		d.sequences = append(d.sequences, owner.Sequence(shard.Leader))
		return d
	default:
		return nil
	}
}

// Len returns the number of shards. A nil Division has one.
func (d *Division) Len() int {
	if d == nil {
		return 1
	}
	return len(d.sequences)
}

// Of returns the shard of key.
func (d *Division) Of(key types.NamespacedName) int {
	if d.Len() == 1 {
		return 0
	}
	if number := d.layout.Of(key); number != shard.Leader {
		return number
	}
	return d.layout.Count
}

// Shard returns the layout, and the number that it gives to a shard. They are zero if the leader has every key.
func (d *Division) Shard(index int) (layout shard.Layout, number int) {
	switch {
	case d.Len() == 1:
		return shard.Layout{}, 0
	case index == d.layout.Count:
		return d.layout, shard.Leader
	default:
		return d.layout, index
	}
}

// Held reports whether the Lease for key is good at this instant.
func (d *Division) Held(key types.NamespacedName) bool {
	return d.sequences[d.Of(key)].Current().Held()
}

// EachTerm calls serve for each term of each shard, with a context that ends when that term closes or ctx ends.
// It then calls the function that serve has returned, and the shard does not move until that returns. No goroutine
// waits in between. Calls for one shard never overlap. EachTerm returns once ctx has ended and every call has returned.
func (d *Division) EachTerm(ctx context.Context, serve func(ctx context.Context, number int) (finish func())) {
	var serving sync.WaitGroup
	defer serving.Wait()
	busy, returned := make([]bool, d.Len()), make(chan int, d.Len())
	begin := func(number int) {
		if t := d.sequences[number].Current(); !busy[number] && ctx.Err() == nil && t.Enter() {
			busy[number] = true
			serving.Add(1)
			go serveTerm(ctx, t, func(ctx context.Context) func() { return serve(ctx, number) }, func() {
				returned <- number
				serving.Done()
			})
		}
	}

	// The channel is fetched before the terms are looked at, so that none is missed.
	gained := d.owner.Gained()
	for number := range busy {
		begin(number)
	}
	for {
		select {
		case <-ctx.Done():
			return
		case number := <-returned:
			busy[number] = false
			begin(number) // after a lost Lease, the next term does not wait for the last one's work
		case <-gained:
			gained = d.owner.Gained()
			for number := range busy {
				begin(number)
			}
		}
	}
}

func serveTerm(life context.Context, t *term.Term, serve func(context.Context) (finish func()), done func()) {
	ctx, cancel := context.WithCancelCause(t.RunnableContext(life))
	unhook := context.AfterFunc(life, func() { cancel(term.Cause(life)) })
	finish := serve(ctx)
	context.AfterFunc(ctx, func() {
		defer done()
		defer t.Leave()
		unhook()
		finish()
	})
}
