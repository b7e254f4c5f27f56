// Package await waits for Kubernetes objects to reach a state, for seconds or for days.
//
// [Until] and [Deleted] wait for one object, [UntilAll] and [AllDeleted] for all that match a
// list's options. They read from the API server, never from a cache, and carry on through expired
// resource versions, expired tokens, throttling, server restarts, and connections that drop or go
// silent.
//
// A wait always returns: with nil, the condition's error, [ErrDeleted], [ErrStopped], the context's
// error, or a refusal by the server that no retry will mend. Match these with [errors.Is]. The
// message adds what was last seen and the last API error.
package await
