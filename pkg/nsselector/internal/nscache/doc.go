// Package nscache holds the objects of the watched namespaces: informers, stores, indexes and reads.
//
// It does not decide which namespaces are watched. Its caller opens each with [Cache.Open], and later
// calls SetDeparture and Close on it. There is one store for each [Namespace] and [Informer].
//
// It also has the holds, since they decide which objects a draining store announces. dormant.go says what
// a dormant one does.
//
// The package makes no requests. Each store is filled by a [Source], which the caller makes: a watch
// of the one namespace, or a subscription to the kind's cluster-wide watch.
//
// Locks are taken in this order: Cache.mu, Informer.storesMu, namespaceStore.mu, and then the lock of
// the value index or of a handler's queue. None is held during a call of a [Selection], an [Owner]
// or an adopter's code, so a caller may hold its own lock while it calls this package.
package nscache
