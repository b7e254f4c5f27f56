// Package failure decides what follows a failed run: a retry, a wait for the next slot, or parking. It also
// decides which changes of a task's health are worth an Event.
//
// It has no lock, clock or I/O. Each task has its own [State], which the caller guards.
package failure
