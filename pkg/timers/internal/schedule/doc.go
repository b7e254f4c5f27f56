// Package schedule works out when an object's runs are due: the slots of intervals and of cron schedules, and
// the windows in which runs may start.
//
// It reads no clock, has no lock and does no I/O. It does call a [Schedule]'s Next, so callers must hold no
// lock if [IsUserCode] is true.
package schedule
