// Package peering elects one active replica by priority, and hands over with no overlap.
//
// [NewManager] replaces ctrl.NewManager and its built-in election. Builders and reconcilers stay as
// they are. For a manager that exists already, use [New] and [Peer.Manager].
//
// A term is one unbroken period in which a replica may work. When a replica stops or is outranked
// it starts nothing new, and lets its work drain while it still renews the Lease. The successor watches
// the Lease, and starts as soon as it has that and its cache has caught up with the server.
// A replica that cannot renew aborts its work before anyone else may start.
//
// With no option set, the process exits at the end of its term and the Lease is left to expire, as with
// the built-in election. See [Options.ReleaseOnCancel] and [Options.OnTermEnd].
//
// The lock is an ordinary Lease, so replicas with the built-in election and replicas with this one
// exclude each other during a rollout. No Lease can stop a request that was already sent, or the
// code that a suspended process runs as it wakes. Where that matters, use [TermFrom] as a fencing token.
package peering

// +kubebuilder:rbac:groups=coordination.k8s.io,resources=leases,verbs=get;list;watch;create;update;delete
// +kubebuilder:rbac:groups=events.k8s.io,resources=events,verbs=create;patch
