// Package shardfeed divides the events of one informer among the shards that a replica owns.
//
// A [Division] says which shard has a key, and runs a function during each term of each shard. A [Router]
// is the informer's only handler. It remembers the last state of every object by shard, so that gaining a
// shard costs only as much as that shard has objects, and gives each [Subscription] the events of its own.
//
// The package reads the cache and makes no request. Each shard has a lock, which is held while its handler
// is called. Only other events of that shard wait for it: ending a subscription does not.
package shardfeed
