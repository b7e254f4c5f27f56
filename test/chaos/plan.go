package main

import (
	"cmp"
	"context"
	"math/rand/v2"
	"slices"
	"time"
)

// action is a kind of fault, or of change to the cluster. It returns when it is over, and says
// whether it is known to have taken effect.
type action struct {
	name string
	do   func(*world, context.Context, step) (bool, error)
}

// step is one action at one time. Its dice choose among whatever exists by then.
type step struct {
	action
	at, lasts time.Duration
	dice      [3]uint32
}

// pick returns the item that a die chooses. items must not be empty.
func pick[T any](die uint32, items ...T) T { return items[int(die)%len(items)] }

// plan returns the steps of a run, in order. Faults last about as long as the gap between them, so
// some overlap, and some leave the operator time to work.
func plan(seed uint64, duration time.Duration) []step {
	return planWith(faults(), 3*time.Second, seed, duration)
}

func planWith(faults []action, meanGap time.Duration, seed uint64, duration time.Duration) []step {
	steps := slices.Concat(
		deal(rand.New(rand.NewPCG(seed, 1)), faults, meanGap, duration),
		deal(rand.New(rand.NewPCG(seed, 2)), changes(), 700*time.Millisecond, duration),
		deal(rand.New(rand.NewPCG(seed, 4)), bulkActions(), 15*time.Second, duration),
	)
	slices.SortStableFunc(steps, func(a, b step) int { return cmp.Compare(a.at, b.at) })
	return steps
}

// deal goes through the deck again and again, shuffled, so that a short run has every action too.
func deal(random *rand.Rand, deck []action, meanGap, duration time.Duration) []step {
	between := func(low, high time.Duration) time.Duration {
		return low + time.Duration(random.Int64N(int64(high-low)))
	}
	var steps []step
	for at := time.Duration(0); ; {
		for _, i := range random.Perm(len(deck)) {
			at += between(meanGap/10, meanGap*19/10)
			if at >= duration {
				return steps
			}
			steps = append(steps, step{
				action: deck[i], at: at,
				lasts: between(leaseDuration/8, 2*leaseDuration), // on both sides of an expiry
				dice:  [3]uint32{random.Uint32() >> 1, random.Uint32() >> 1, random.Uint32() >> 1},
			})
		}
	}
}
