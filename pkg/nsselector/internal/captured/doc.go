// Package captured makes errors that are safe to examine under a lock.
//
// An error may come from an adopter's transport or transform, so its methods are the adopter's code.
// Every error that is stored under a lock is, or wraps, the result of [From]. The package has no state.
package captured
