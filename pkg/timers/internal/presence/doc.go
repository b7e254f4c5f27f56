// Package presence remembers how an object has left a timer, and decides from that whether its finalizer may go.
// It may only if nobody will run the object: leaving the cache is not deletion, and a hand-over is not deselection.
//
// The package does no I/O. A [State] has no lock: its task's lock guards it.
package presence
