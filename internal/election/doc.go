// Package election is the peering protocols without their I/O: the formats of the Leases, and state
// machines that say what to write and when to work. A [Machine] elects one active replica, and a
// [Member] shares shards with others under the same lock.
//
// It makes no request, reads no clock and holds no lock. One goroutine owns each machine, and drives it so:
//
//	for {
//		actions := machine.Step(now)
//		// Start the requests in actions, and bring the work in line with the phase or the terms.
//		// Wait for a reply, a watch event or actions.Wake, and tell the machine of it.
//	}
//
// The scenarios below use the default timings: a lease of 15 s, and a deadline of about 12 s. The
// simulations check the invariants, and find an overlap if a protection is left out.
//
// # Invariants of the election
//
// 1. Every write of the lock has a precondition. A and B both see version 7 free, and both claim it. One
// write conflicts. So a stale view can delay a peer, and cannot give it the lock.
//
// 2. A holder stops before anyone else may start. It counts its deadline from when it sent its last good
// renewal, and the others count the lease from when they saw that renewal, which is later. A sends at 0 s,
// and the reply takes 5 s. A works until 12 s, not 17 s. B saw the write at 0 s or later, and waits until 15 s.
// If A's work has not returned at 14 s, its process exits.
//
// 3. A lock is released only after its work has returned. B outranks A while a reconcile runs. A starts
// nothing new, renews until the reconcile returns, and then releases the lock or lets it expire.
//
// 4. A claim gives a right to work only if it is confirmed within its own deadline, and no release has
// followed. A's claim times out, but lands. A sees it in the watch 13 s later, and must claim again.
//
// 5. A lock that someone else has freed is not free. A stock replica loses the lock to A, and clears it on
// its way out. A's annotations still name A, so A stops at once and B waits for a whole lease.
//
// 6. A deleted lock is put back, not taken. Someone deletes it while A works. A create has no version to
// check, so B restores it in A's name and waits. A goes on, or it expires.
//
// 7. Term numbers grow. Each claim has the highest number that its writer has seen, plus one, and by
// invariant 1 that writer has seen the version before.
//
// 8. A proof of death frees only a lock that the dead peer itself wrote last. A is killed, and stock replica S
// takes the lock when it expires. A's annotations stay on it. A's successor goes by the holder, and leaves it
// alone. Nor does it free a lock that someone put back in A's name, since a third peer may be at work.
//
// # Invariants of shards
//
// 1. A member works only while the group's lock is known to be valid. Any member may renew the lock, so the
// others cannot know when that was sent. The renewal names the newest heartbeat that its writer had seen. A
// sends a heartbeat at 0 s, and later sees a renewal that names it. The renewal came after 0 s, so A counts
// from there. That is why the group's lock lasts 21 s.
//
// 2. Only its owner gives a shard up, and only after its work has returned. C joins. A drains shard 3, and
// then names C in the assignment. That write has a precondition too.
//
// 3. A silent member is fenced before its shards are taken. A's heartbeat has not changed for 15 s, but its
// next one may be on its way. B writes into A's heartbeat first. If B's write lands, A's conflicts, and A's
// deadline has passed at 12 s. If A's lands, B's conflicts, and A keeps its shards.
//
// 4. A heartbeat counts only in its own epoch. After anyone else has changed or deleted its Lease, A
// writes a new epoch, and the assignment names the one that A must have. So a late heartbeat cannot
// revive shards that B has taken. A deleted heartbeat cannot be fenced, so B waits for a whole lease instead.
//
// 5. One grant begins one term. A gives up shard 3, and the write times out but may still land. A does not
// work on that shard again until the assignment grants it under a higher term.
//
// 6. An assignment is in force only under the lock that names its UID. Someone deletes the assignment, and a
// new one is created. It says nothing of who is still at work, so every member aborts, and work begins
// again only after the lock has expired.
//
// 7. No shard's term is above the lock's. The group keeps the lock's number ahead, so whoever takes the lock
// next, sharded or not, has a higher term than any shard had.
//
// 8. A dead member is fenced like a silent one, only sooner. A is killed with a heartbeat on its way. Its
// successor's fence has a precondition, so it lands after that heartbeat or makes it fail.
//
// # Progress of shards
//
// 1. A move that only evens out the shares goes to a member that asks. C joins, and its lists fail. It never
// passes the barrier, so it never asks, and A and B keep all their shards.
//
// 2. A grant ends the request. C asks and gets half of its share. It asks again once those shards are at work, 20 s
// later if a list takes that long. Nothing else is idle meanwhile.
//
// 3. A Pod that keeps crashing is passed over. C's shards go to its successor once. When that crashes too, they go
// to A and B, and stay there until a process of C's Pod has lasted.
package election
