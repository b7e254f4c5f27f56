package seam

import "context"

// Sharded is a Runnable that divides its work by key. Under shards, peering starts it once on every
// replica, with a context for which term.ShardsFrom succeeds. That context ends when the peer stops. As a
// controller's source, it yields each key on the replica that owns it.
type Sharded interface {
	Sharded() bool
}

// ShareFollower is a cache that can hold only the namespaces of this replica's shards.
type ShareFollower interface {
	// FollowsShards reports whether the adopter has asked for that.
	FollowsShards() bool
	// SetShare says which namespaces belong to this replica. Peering calls it before the cache
	// starts, before a shard's term begins, and after a shard's term has drained. It never blocks, and
	// reads see the new share when it returns. includes never changes its answers.
	SetShare(includes func(namespace string) bool)
	// AwaitShare returns once the cache serves the namespaces that match, each from a consistent list
	// that began after SetShare included it. It does not wait for one that the cache would start without.
	AwaitShare(ctx context.Context, matches func(namespace string) bool) error
}
