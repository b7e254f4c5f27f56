// Package serial delivers items in order, outside the locks of those who send them.
//
// A [Queue] has one lock, and calls no other code under it.
package serial
