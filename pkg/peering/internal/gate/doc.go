// Package gate runs a manager's leader-only work during terms, and at no other time.
//
// A [Workload] knows the replica's terms (config.go), holds the Runnables (workload.go),
// and warms their informers on a standby (warmup.go). It puts each controller's reconciler behind a gate
// (gate.go), and adapts its sources (sources.go).
//
// A controller that outlives a term must begin the next as a new leader's does. So its event handlers hear
// nothing between terms, and of every object when one begins (feed.go, follower.go, refill.go). Requests
// that no cache can announce again are remembered (remembered.go). With shards, a filter keeps other
// replicas' keys out of its queue (shardfilter.go), and a gained shard's objects are announced (gain.go).
//
// All reflection on controller-runtime is in controllerfields.go and handlerfields.go.
//
// Locks are taken in this order: the Workload's, a feed's, a follower's, a shard filter's, a term's.
package gate
