// Package replay lets a controller whose sources outlive a term begin the next one as a new leader's
// controller does: with a Create event for every object.
//
// A cache passes each event handler through [Feeds.Follow]. The handlers of a leader-only controller
// then get events only during a term (feed.go, follower.go). A shard that is gained later brings an
// event for each of its own objects (gain.go).
package replay
