// Package writeback writes the statuses, finalizers and records of one kind in the background.
//
// A [Kind] makes the requests, and remembers what the server has said of the kind. A [Dispatcher] serves one
// Start of a timer. It has a [Writer] for each term, and that has an [Object] for each UID.
//
// The caller says what the cache shows ([Object.Observe]), what a run changed ([Object.EndRun]) and what should
// become of the finalizer ([Object.Want]). In return it learns whether the object may run ([State],
// [Object.Backpressure]).
//
//   - object.go has the states of an object and the decisions that follow from them, with no I/O.
//   - jobs.go turns those decisions into jobs. dispatcher.go and job_queue.go start them in order of
//     urgency and with bounded concurrency, and attempt.go makes one attempt and sets the backoff.
//   - pressure.go makes runs wait while writes lag.
//   - status.go, finalizer.go and record.go each carry out one kind of job.
//   - kind.go, deletion.go, discovery.go, codec.go and errors.go talk to the server.
//
// One lock guards a Dispatcher and all of its Writers and Objects. No request is made and no callback is called
// under it, so callers may hold a lock of their own, which the callbacks may take.
package writeback
