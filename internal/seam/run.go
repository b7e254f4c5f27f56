package seam

// RunKey is the context key of a timer's run, so that timerstest can put one of its own there. Its value
// has the methods that timers.RunFrom, timers.SetNextRun and timers.Latest ask for.
type RunKey struct{}
