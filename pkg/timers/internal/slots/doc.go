// Package slots works out when an object's next run is.
//
// A slot is a time at which a schedule wants a run. Everything here is a pure function of its
// arguments: the package reads no clock, has no lock and does no I/O. It does call a [Schedule]'s Next,
// so callers must hold no lock if [IsUserCode] is true.
package slots
