// Package controls is the format of the annotations that pause an object's timers, ask them for a run and
// record the result. Timers and the kubectl plugin share it. It has no state and does no I/O.
//
// These annotations are stored in clusters, so later releases must go on reading them.
package controls
