package writeback

import (
	"sync"
	"sync/atomic"

	"k8s.io/apimachinery/pkg/runtime/schema"
)

// Sharers counts the Dispatchers of one manager that use each of its client's rate limiters, so
// that together they queue no more requests in it than one would. The zero value is ready.
type Sharers struct {
	counts sync.Map // from schema.GroupVersionKind to *atomic.Int32
}

// counter returns the count for a limiter. If s is nil, the caller shares it with nobody.
func (s *Sharers) counter(limiter schema.GroupVersionKind) *atomic.Int32 {
	if s == nil {
		return &atomic.Int32{}
	}
	count, _ := s.counts.LoadOrStore(limiter, &atomic.Int32{})
	return count.(*atomic.Int32)
}
