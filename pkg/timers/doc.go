// Package timers does periodic and long-running work for each object of a kind, for exactly as long
// as the object lives.
//
//   - [New] calls a function for each object on a [Schedule].
//   - [NewDaemon] keeps one goroutine running for each object.
//   - [NewSource] enqueues each object in a controller on a Schedule.
//
// The work for one object is its task. A task ends when the object is being deleted, stops matching,
// leaves the cache or its namespace is deselected; a run that is under way is then cancelled, and [context.Cause] says why.
//
// A timer keeps a checkpoint in a Lease, so that a slot which falls in a restart or a hand-over gets its run.
// That needs get, create and update on Leases in the operator's namespace; see [Options.Home]. With watch and
// delete as well, it answers `kubectl tenure explain`.
//
// With [Options.Controls], annotations on an object pause its task or ask for a run. [Options.Windows] and
// [Options.Limiter] bound when and how often runs start.
//
// Typed, unstructured and metadata-only kinds all work, and share the manager's informers.
package timers

// +kubebuilder:rbac:groups=events.k8s.io,resources=events,verbs=create;patch
