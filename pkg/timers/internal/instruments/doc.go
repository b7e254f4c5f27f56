// Package instruments defines the timers' Prometheus metrics, in controller-runtime's registry.
package instruments
