// Package peering elects one active replica by priority, and pauses and resumes its work without
// restarting the process.
//
// [NewManager] replaces ctrl.NewManager and its built-in election. Builders and reconcilers stay as
// they are. To gate only part of a manager, use [New] with [Peer.Gate] and [Peer.Add].
//
// A term is one unbroken period in which a replica may work. When a replica stops or is outranked
// it starts nothing new, lets its work drain while it still renews the Lease, and then releases it.
// The successor watches the Lease, and starts as soon as its cache shows all that its predecessor
// did. A replica that cannot renew aborts its work before anyone else may start.
// [Options.OnTermEnd] says whether the process then exits or campaigns again.
//
// The lock is an ordinary Lease, so replicas with the built-in election and replicas with this one
// exclude each other during a rollout. No Lease can stop a request that was already sent, or the
// code that a suspended process runs as it wakes. Where that matters, use [TermFrom] as a fencing token.
package peering

// +kubebuilder:rbac:groups=coordination.k8s.io,resources=leases,verbs=get;list;watch;create;update;delete
// +kubebuilder:rbac:groups=events.k8s.io,resources=events,verbs=create;patch
