// Package inquiry lets the kubectl plugin ask running timers about an object, through the API server alone.
//
// The plugin creates a Lease with a [Question] beside the timers' own Leases. Each replica that has something to
// say adds an annotation with its [Answer]s, and the plugin deletes the Lease. If it does not, the replicas do.
// A plugin and an operator may be of different releases, so add fields, and never change one.
package inquiry
