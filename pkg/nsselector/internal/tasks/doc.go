// Package tasks starts the goroutines that a stopping cache waits for.
//
// A [Group] has one lock, and calls no other code under it.
package tasks
