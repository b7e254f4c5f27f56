package testkit

import (
	"time"
	"unsafe"
)

// started has a monotonic reading, which times inside a synctest bubble lack.
var started = time.Now()

// WithMonotonic returns wall with a monotonic reading of its own, as time.Now does after the machine
// has slept or its clock was set. Package time has no way to make such a value.
func WithMonotonic(wall time.Time, monotonic time.Duration) time.Time {
	t := started.Add(wall.Round(0).Sub(started))
	if t == t.Round(0) { //nolint:staticcheck // Only == sees the monotonic reading.
		panic("testkit: the time is too far from the present to hold a monotonic reading")
	}
	(*struct {
		wall      uint64
		monotonic time.Duration
	})(unsafe.Pointer(&t)).monotonic = monotonic
	return t
}
