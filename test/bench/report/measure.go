package report

import (
	"cmp"
	"fmt"
	"math"
	"os"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"time"

	corev1 "k8s.io/api/core/v1"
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

// PeakResident returns the most memory that a process has had resident, in MiB. It needs Linux.
func PeakResident(pid int) (float64, error) {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	if err != nil {
		return 0, err
	}
	_, line, _ := strings.Cut(string(status), "VmHWM:")
	var kib float64
	_, err = fmt.Sscan(line, &kib)
	return kib / 1024, err
}

// StripSecret is a cache's transform that drops the data of a Secret.
func StripSecret(obj any) (any, error) {
	if secret, ok := obj.(*corev1.Secret); ok {
		secret.Data = nil
	}
	return obj, nil
}

// Quantile returns the smallest sample that a share q of samples does not exceed. It sorts samples.
func Quantile[T cmp.Ordered](samples []T, q float64) T {
	slices.Sort(samples)
	return samples[max(int(math.Ceil(q*float64(len(samples))))-1, 0)]
}

// Millis returns d in milliseconds.
func Millis(d time.Duration) float64 { return float64(d) / float64(time.Millisecond) }
