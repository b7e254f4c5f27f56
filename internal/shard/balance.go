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

// Surplus returns how many shards a member must give up for the shares of the recipients to differ
// by at most one. Those who have most keep the odd shards. A member that is no recipient keeps none.
func (a *Assignment) Surplus(instance string, recipients []string) int {
	if len(recipients) == 0 {
		return 0
	}
	own := slices.Index(recipients, instance)
	if own < 0 {
		return a.Shares([]string{instance})[0]
	}
	shares, fuller := a.Shares(recipients), 0
	for i, share := range shares {
		if share > shares[own] || share == shares[own] && i > own {
			fuller++
		}
	}
	quota := a.Count / len(recipients)
	if fuller < a.Count%len(recipients) {
		quota++
	}
	return max(shares[own]-quota, 0)
}
