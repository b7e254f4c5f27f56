// Package listwatch keeps a [Sink] up to date with one kind in one namespace, for thousands of them at once.
//
// A [ListWatcher] does the job of client-go's Reflector, which cannot be used here for four
// reasons: it does not say when its watch is closed, it retries and logs on its own for every
// namespace, it resumes from a version that a restore of etcd has taken back, and one object that
// it cannot decode stops it for all namespaces. The
// ListWatchers of one [Group] share bounds on their requests and on the rate of their retries.
//
// A list is decoded, filtered and transformed while its reply arrives. So it takes as little memory as a
// Reflector's streaming list, also on a server that has none.
//
// One rule covers a restore. A watch that ends early is resumed only if the server's current version is
// not older than the watch's, and after a failure it is not resumed at all.
//
// The package only reads from the API server. It calls a Sink from the goroutine that calls Run,
// under no lock that anyone else waits for.
package listwatch
