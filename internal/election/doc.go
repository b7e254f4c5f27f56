// Package election is the peering protocols without their I/O: the formats of the Leases, and state
// machines that say what to write and when to work. A [Machine] elects one active replica, and a
// [Member] shares shards with others under the same lock.
//
// It makes no request, reads no clock and holds no lock. One goroutine owns each machine.
package election
