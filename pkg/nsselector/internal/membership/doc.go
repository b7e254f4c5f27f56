// Package membership decides which namespaces are watched, and why.
//
// A [Set] follows the cluster's Namespaces and the selection. It opens and closes each [Namespace] in
// the cache, derives its state, and sends each change of state to subscribers. The drain, the guard and
// the record report to it, and it imports none of them. The decisions are pure functions in decide.go.
//
// The package only reads Namespaces from the API server. Set.mu guards all its state, and comes before
// the locks of nscache. It is never held during a request, or while a label selector runs.
package membership
