// Package writeback writes the statuses and finalizers of one kind in the background.
//
// A [Kind] makes the requests, and remembers what the server has said of the kind. A [Writer] serves
// one Start of a timer, and has an [Object] for each UID. Its caller says what the cache shows
// ([Object.Observe]), what a run changed ([Object.EndRun]) and what should become of the finalizer
// ([Object.Want]). In return it learns whether the object may run ([State], [Object.Hold]).
//
//   - object.go has the states of an object and the decisions that follow from them, with no I/O.
//   - writer.go and job_queue.go turn those decisions into requests: in order of urgency, with bounded
//     concurrency and with backoff.
//   - pressure.go makes runs wait while writes lag.
//   - status.go, finalizer.go and freshness.go each carry out one kind of job.
//   - kind.go, discovery.go, codec.go and errors.go talk to the server.
//
// One lock guards a Writer and all of its Objects. No request is made and no callback is called
// under it, so callers may hold a lock of their own, which the callbacks may take.
package writeback
