// Package feed brings a timer the objects of its kind from the manager's cache.
//
// A [View] knows what the cache covers, and a [Follower] keeps a [Handler] on its informer. Under shards that
// handler is a [Router], which gives each shard's events to the [Subscription] of its current term. A
// [Division] says which shard has a key, and runs a function during each term of each shard.
//
// The package makes no request, except by starting an informer. Each shard has a lock, which is held while
// its handler is called. Only other events of that shard wait for it: ending a subscription does not.
package feed
