package campaign

import (
	"context"
	"slices"
	"sync"

	"k8s.io/apimachinery/pkg/types"

	"github.com/tenure-operator/tenure/internal/seam"
	"github.com/tenure-operator/tenure/internal/shard"
)

// share tells a cache that follows shards which namespaces to hold. It is never used on the election's
// goroutine. A nil share is that of a whole cache, for which add and remove do nothing.
type share struct {
	cache  seam.ShareFollower
	layout shard.Layout

	mu sync.Mutex
	// terms counts for each shard, since a new term may be catching up while the last one is being given up.
	terms []int
}

func newShare(cache seam.ShareFollower, layout shard.Layout) *share {
	if cache == nil {
		return nil
	}
	s := &share{cache: cache, layout: layout, terms: make([]int, layout.Count)}
	cache.SetShare(func(string) bool { return false })
	return s
}

func (s *share) add(numbers []int)    { s.change(numbers, 1) }
func (s *share) remove(numbers []int) { s.change(numbers, -1) }

func (s *share) change(numbers []int, delta int) {
	if s == nil || len(numbers) == 0 {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, number := range numbers {
		s.terms[number] += delta
	}
	s.cache.SetShare(s.matcher(slices.Clone(s.terms)))
}

// await returns once the cache serves the namespaces of shards that were added.
func (s *share) await(ctx context.Context, numbers []int) error {
	wanted := make([]int, s.layout.Count)
	for _, number := range numbers {
		wanted[number] = 1
	}
	return s.cache.AwaitShare(ctx, s.matcher(wanted))
}

func (s *share) matcher(counts []int) func(namespace string) bool {
	return func(namespace string) bool {
		number := s.layout.Of(types.NamespacedName{Namespace: namespace})
		return number != shard.Leader && counts[number] > 0
	}
}
