// Package runcontext makes the context of a run: cancellable with a cause, with a timeout, and with a
// logger that names the run's object.
//
// The standard library's contexts and logr's WithValues would cost more than the rest of a short run. So
// the cancellable context is made only on demand, runs that start together share one timer, and the
// object's keys are added to a line only when it is written.
//
// Its locks are never held while it calls the logger.
package runcontext
