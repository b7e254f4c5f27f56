// Package catchup is the barrier before a term: it waits until each informer of a warm cache is as new
// as the server was when the wait began. It relies on the server and each informer's own stream, and on
// nothing from the last holder.
//
// For each [View], a check (check.go) makes a consistent list of metadata, whose first page gives a
// version. The view has caught up at the first of these:
//
//  1. Its stream reaches that version, by an event or by a bookmark that the check asks for.
//  2. The list is complete and matches its store. The stream then goes on from the list's version, since
//     an object may have come and gone in events that are yet to arrive.
//  3. It has listed again through its own lister, as a new leader's informer would. This serves filters,
//     odd versions, failures and silence.
//
// A view that cannot do even that is isolated: its reads wait or fail, and it holds up nothing else.
//
// A [Tracker] finds the views through cache.Options.NewInformer (informer.go, stream.go), or through
// [Tracker.Adopt] for a cache that runs its own watches. It holds no lock while it calls a View.
package catchup
