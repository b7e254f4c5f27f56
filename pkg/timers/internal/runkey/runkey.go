// Package runkey lets timerstest put a run of its own into a context, without a hook in the API of timers.
package runkey

// Key is the context key of a run. Its value has the methods that timers.RunFrom, timers.SetNextRun and
// timers.Latest ask for.
type Key struct{}
