// Package logqueue writes log lines later and at a bounded rate, so that code may log under a lock,
// and for each of thousands of namespaces or objects.
//
// A [Logger] has one lock. It calls the adopter's logger on a goroutine of its own, with no lock held.
package logqueue
