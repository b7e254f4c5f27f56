// Package agenda decides when one object runs next. An [Agenda] is a state machine that weighs the object's
// schedule against its edits, its failures and whatever steers it. Its caller tells it what has happened,
// and asks it what is due.
//
// The package reads no clock and does no I/O. It leaves the calls of an adopter's Schedule to the values that it
// returns, so that they can be made with no lock held. An Agenda has no lock: its task's lock guards it.
package agenda
