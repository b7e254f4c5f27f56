package writeback

import (
	"time"

	"sigs.k8s.io/controller-runtime/pkg/client"
)

// Options configure a [Dispatcher].
type Options[T client.Object] struct {
	// Finalizer is the one that goals are about. It may be empty if they are all Leave.
	Finalizer string
	// CleansUp is true if a deletion changes the goal, so that a removal must not pass one that the cache has yet to show.
	CleansUp bool
	// RecordKey is the annotation of [Object.SetRecord].
	RecordKey string
	// Runs is how many runs may be under way at once, and Grace how long a stop waits for writes.
	Runs  int
	Grace time.Duration
	// Sharers is shared by the dispatchers of one manager. It may be nil.
	Sharers *Sharers
	// Matches reports whether an object from the server should keep its finalizer.
	Matches func(T) bool
}

// Operation is a kind of job.
type Operation string

// The values complete "error while ...".
const (
	WriteStatus    Operation = "writing the status"
	WriteFinalizer Operation = "writing the finalizer"
	WriteRecord    Operation = "recording the result of a requested run"
)

// Result is the outcome of an attempt.
type Result[T client.Object] struct {
	// Object is the cache's last state of the object.
	Object T
	// Operation is empty if nothing was attempted.
	Operation Operation
	Err       error
	// Failures counts the failed attempts in a row. GaveUp is true if no other will follow.
	Failures int
	GaveUp   bool
}
