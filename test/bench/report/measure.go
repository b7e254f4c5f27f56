package report

import (
	"cmp"
	"math"
	"runtime"
	"slices"
	"syscall"
	"time"
)

// CPU returns the user and system time that this process has used.
func CPU() time.Duration {
	var usage syscall.Rusage
	if err := syscall.Getrusage(syscall.RUSAGE_SELF, &usage); err != nil {
		panic(err)
	}
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

// Memory returns the bytes of live heap and goroutine stacks.
func Memory() float64 {
	runtime.GC()
	runtime.GC() // the first only moves pooled objects to the victim cache
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return float64(stats.HeapAlloc + stats.StackInuse)
}

// Quantile returns the smallest sample that a share q of samples does not exceed. It sorts samples.
func Quantile[T cmp.Ordered](samples []T, q float64) T {
	slices.Sort(samples)
	return samples[max(int(math.Ceil(q*float64(len(samples))))-1, 0)]
}

// Millis returns d in milliseconds.
func Millis(d time.Duration) float64 { return float64(d) / float64(time.Millisecond) }
