// Package shardqueue keeps the keys of other replicas' shards out of a controller's queue, and puts a
// shard's keys in when this replica gains it.
//
// Every replica sees every event, since only a handler knows which keys an event leads to. The cache
// can announce a shard's objects again, but not what other handlers and sources have requested. So a
// [Filter] remembers recent and such requests, in bounded memory (memory.go).
//
// The package makes no request. It calls the controller's queue with its lock released.
package shardqueue
