// Package catchup lets a replica with a warm cache begin a term as a freshly elected leader does:
// with a cache that shows everything its predecessor did, and with every object announced to its
// controllers.
//
// A [Tracker] knows each watch of one manager's cache as a [View]. It finds them in three ways:
//
//   - through cache.Options.NewInformer, for the stock cache and any cache built on it (informer.go);
//   - through [Tracker.Adopt], for a cache that runs its own watches;
//   - from the watch requests of a cache that does neither (foreign.go).
//
// The holder notes the versions in the server's replies to it (replies.go), and on release leaves
// marks (marks.go). The successor waits until each view has passed its mark or, failing that,
// matches one consistent list (wait.go), which waits that overlap share (sharedlists.go). Controllers
// get events only during a term, which begins with one for every object (feed.go). A shard that is
// gained later gets one for each of its own objects (gain.go).
//
// The package only reads: it writes nothing to the server and changes no cache. It holds none of its
// locks while it calls a View, so a View may take the locks of its cache.
package catchup
