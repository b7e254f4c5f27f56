// Package await waits for Kubernetes objects to reach a state, for seconds or for days.
//
// [Until] and [Deleted] wait for one object. [UntilAll] and [AllDeleted] wait for all objects that
// match a set of list options. They read from the API server, never from a cache. They keep waiting
// through expired resource versions, expired tokens, throttling, server restarts, and connections that
// drop or stop responding.
//
// A wait returns nil when its condition is met. Otherwise it returns the condition's error,
// [ErrDeleted], [ErrStopped], the context's error, or an API error that retrying does not fix. Match
// these with [errors.Is]. The message includes the last state seen and the last API error.
package await
