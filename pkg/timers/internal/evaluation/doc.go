// Package evaluation applies a timer's options to one state of an object.
//
// It has no state and does no I/O. It calls the adopter's functions, so callers must hold no lock.
package evaluation
