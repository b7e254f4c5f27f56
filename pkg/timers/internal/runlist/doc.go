// Package runlist keeps the runs that are under way, oldest first, with a watchdog for those that take
// too long. One timer serves all runs, and adding a run allocates nothing.
package runlist
