// Package steering has all that holds a task's run back or brings it forward, other than its schedule and
// its failures: an initial delay, idling, windows, a limiter, a next run that was set, and the annotations
// that pause the task or ask for a run.
//
// The package reads no clock and does no I/O. A [State] has no lock: its task's lock guards it.
package steering
