// Package task is the state machine of one object. A [Task] computes the object's next run from its schedule,
// retry backoff, pause and windows. Its caller tells it what has happened, and asks it what is due. [Change]
// tells an edit from a status write, and [Presence] says whether a finalizer may go.
//
// The package reads no clock, has no lock and does no I/O. It never calls an adopter's Schedule: it returns
// values that do, so that the caller can release its lock first.
package task
