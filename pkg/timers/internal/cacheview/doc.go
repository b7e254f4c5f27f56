// Package cacheview is what a timer knows of its kind through the manager's cache, which is a filtered and late
// view: which namespaces it covers, and whether a Delete event means a deletion.
//
// A [View] is safe for concurrent use. It has no lock, and makes no request except by starting an informer.
package cacheview
