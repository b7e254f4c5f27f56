package shard

import "slices"

// Shares returns how many shards each of the instances has. [Leader] does not count.
func (a *Assignment) Shares(instances []string) []int {
	shares := make([]int, len(instances))
	for _, grant := range a.grants[1:] {
		if i := slices.Index(instances, grant.Owner); i >= 0 {
			shares[i]++
		}
	}
	return shares
}

// Spread takes shards from their owners and gives each to the emptiest of the recipients, who must be
// in the order in which they joined. Of equals, a shard stays with its owner or else goes to the
// newest, which a rollout replaces last. So does [Leader]. With no recipients the shards have no owner.
func (a *Assignment) Spread(numbers []int, recipients []string) {
	former := make([]string, len(numbers))
	for i, number := range numbers {
		former[i] = a.Grant(number).Owner
	}
	a.Release(numbers)
	if len(recipients) == 0 {
		return
	}
	shares := a.Shares(recipients)
	for i, number := range numbers {
		best := len(recipients) - 1
		if number != Leader {
			for j, share := range slices.Backward(shares) {
				if share < shares[best] || share == shares[best] && recipients[j] == former[i] {
					best = j
				}
			}
			shares[best]++
		}
		a.GrantTo(recipients[best], number)
	}
}

// Move is a number of shards that one member should give to another.
type Move struct {
	From, To string
	Count    int
	// First is true while the taker has less than half of its share.
	First bool
}

// Moves returns the fewest moves after which the shares of the recipients differ by at most one. Making some
// of them leaves the others as they are, so members that act at the same time never overfill a taker.
func (a *Assignment) Moves(recipients []string) (moves []Move) {
	shares := a.Shares(recipients)
	quotas := quotasFor(shares)
	left, from := slices.Clone(shares), 0
	for to := range recipients {
		for left[to] < quotas[to] {
			for left[from] <= quotas[from] {
				from++
			}
			count := min(quotas[to]-left[to], left[from]-quotas[from])
			moves = append(moves, Move{From: recipients[from], To: recipients[to], Count: count, First: 2*shares[to] < quotas[to]})
			left[from] -= count
			left[to] += count
		}
	}
	return moves
}

// quotasFor divides the sum of the shares evenly. The odd shards go first to those who can keep them.
func quotasFor(shares []int) []int {
	total := 0
	for _, share := range shares {
		total += share
	}
	even := total / max(len(shares), 1)
	quotas, odd := slices.Repeat([]int{even}, len(shares)), total-even*len(shares)
	for _, keeps := range []bool{true, false} {
		for i, share := range shares {
			if odd > 0 && keeps == (share > even) {
				quotas[i]++
				odd--
			}
		}
	}
	return quotas
}
