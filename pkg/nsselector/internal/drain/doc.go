// Package drain waits until no object holds a leaving namespace, and then drops it.
//
// There is one [Drainer] for each watched namespace. It reads the cache, confirms with the API server
// through a [Surveyor], and reports to the namespace's membership. A [Finder] looks for namespaces that
// need a drain and are not known to. The package never writes to the API server.
//
// The package has no lock. A Drainer's state belongs to its goroutine, which exists only while there
// is something to wait for.
package drain
