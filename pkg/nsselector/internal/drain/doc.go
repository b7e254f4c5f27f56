// Package drain keeps a namespace watched, and the operator able to work in it, until no finalizer is left there.
//
//   - A drainer waits until no object holds a leaving namespace, confirms that with the API server, and drops it.
//     A dormant namespace leaves in the same way.
//   - The record lists the served namespaces in a ConfigMap, so that drains outlast a restart. Every replica
//     watches it. The leader writes it or, if the cache follows shards, each replica writes its own entries.
//     If the cache knows of no election, every replica writes it.
//   - The guard pins the operator's RoleBinding with a finalizer. It releases a binding that is revoked, and
//     one in a leaving namespace that has nothing left to finalize.
//   - The finder looks for namespaces that need a drain and are in no record.
//
// The ConfigMap and the guard's finalizer are all that the package writes. record.mu comes before the
// membership's lock, and no other code is called under pin.mu. Neither is held during a request.
package drain
