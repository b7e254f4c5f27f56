// Package informers gets a kind's informer from a cache, and keeps an event handler on it: it retries
// until the kind can be watched, and starts again when the informer is removed. [MayFilter] tells whether
// a Delete event may only mean that an object stopped matching the cache's selectors.
//
// The package has no lock, and calls its callbacks on the caller's goroutine.
package informers
