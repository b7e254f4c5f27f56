// Package fanout fills the stores of many namespaces from one cluster-wide watch of their kind.
//
// A [Stream] lists and watches the whole cluster, and passes each event to the [Subscription] of its
// namespace, or drops it. A namespace that subscribes later joins in three steps:
//
//  1. Its events are set aside, the last for each name.
//  2. It is listed, at a version no older than the last event that was dropped.
//  3. The events that are newer than the list are merged into it, and the result is stored. From then
//     on it gets the events that are newer than the list.
//
// So no event is lost or doubled, whether the watch is ahead of the list or behind it. Namespaces that
// join in great numbers share one cluster-wide list. While the cluster-wide watch is refused, a Stream
// can give each Subscription a watch of its own instead.
//
// An object that cannot be decoded fails only the Subscription of its namespace, which then tries to join again.
//
// The package only reads from the API server. Stream.mu guards all state, and no other code is called
// under it, so a caller may hold its own locks. Subscription.delivery is held during each call of a
// sink, and comes before all other locks. Only this package's goroutines take it.
package fanout
