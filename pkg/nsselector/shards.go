package nsselector

import (
	"context"
	"errors"
	"fmt"

	"github.com/tenure-operator/tenure/internal/seam"
	"github.com/tenure-operator/tenure/pkg/nsselector/internal/nscache"
)

// ErrOutsideShare is what a read matches that [Options.FollowShards] keeps this replica from answering:
// one in a namespace of another replica's shard, or a List across namespaces. It is never a NotFound.
var ErrOutsideShare = nscache.ErrOutsideShare

var (
	errNoShards = errors.New("Options.FollowShards (--namespace-follow-shards) is set, but the manager has no shards; " +
		"make it with peering.NewManager, with leader election and Options.Shards (--peering-shards), or unset FollowShards")
	errListAcrossShards = fmt.Errorf("nsselector: %w: %w; list one namespace, pass AllowPartial() for this replica's share, or use the APIReader",
		ErrIncomplete, ErrOutsideShare)
)

var _ seam.ShareFollower = (*selectorCache)(nil)

// FollowsShards implements seam.ShareFollower.
func (c *selectorCache) FollowsShards() bool { return c.s.opts.FollowShards }

// SetShare implements seam.ShareFollower.
func (c *selectorCache) SetShare(includes func(namespace string) bool) {
	c.stores.RequireFresh()
	c.s.set.SetShare(includes)
}

// AwaitShare implements seam.ShareFollower.
func (c *selectorCache) AwaitShare(ctx context.Context, matches func(namespace string) bool) error {
	return c.s.set.AwaitShare(ctx, matches)
}
