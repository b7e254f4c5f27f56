// Package changes says what an update did to an object, so that a timer can tell an edit from a
// status write. It has only pure functions.
package changes
