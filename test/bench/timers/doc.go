// Package timers compares pkg/timers with what controller-runtime offers for periodic work.
package timers
