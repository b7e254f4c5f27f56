// Package checkpoint is what a timer remembers from one term to the next.
//
// A [Checkpoint] speaks for the objects of one shard. It has a time up to which none of them is owed a run,
// and an [Exception] for each that differs. A [Record] has all of a timer's checkpoints, and a [Store] keeps
// it in one Lease. [Index.Find] says where an object starts.
//
// A checkpoint is true when it is taken, and stays safe however old it gets: starting from it can repeat a
// run, but loses none. So a write that is lost, refused or late needs no repair. Whatever is left out for
// want of room moves the time back, for the same reason.
//
// Only store.go does I/O. docs/design/timers.md has the stored format, which later releases must go on reading.
package checkpoint
