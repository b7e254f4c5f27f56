// Package wallclock notices when the wall clock jumps. Go's timers count monotonic time, which stands
// still while the machine sleeps and ignores a clock that is set, so slots must then be planned again.
package wallclock
