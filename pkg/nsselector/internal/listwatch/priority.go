package listwatch

import (
	"container/list"
	"context"
	"sync"

	"github.com/tenure-operator/tenure/internal/channels"
)

// Priority orders the requests that wait. Within one priority the oldest goes first.
type Priority int

const (
	// Urgent is for requests that a deletion, or the whole cache, waits for.
	Urgent Priority = iota
	// followUp is for requests that finish what another began, such as the watch after a list.
	followUp
	// Normal is for first attempts.
	Normal
	// retry is for requests that have failed before.
	retry
)

// prioritySemaphore has size slots, and gives each that comes free to the most urgent waiter.
type prioritySemaphore struct {
	size int

	mu      sync.Mutex
	held    int
	waiting [retry + 1]list.List // of chan struct{}
}

// acquire waits for a slot. The caller must release it, unless there is an error.
func (s *prioritySemaphore) acquire(ctx context.Context, priority Priority) error {
	granted := make(chan struct{})
	s.mu.Lock()
	waiter := s.waiting[priority].PushBack(granted)
	s.grantLocked()
	s.mu.Unlock()

	select {
	case <-granted:
		return nil
	case <-ctx.Done():
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.waiting[priority].Remove(waiter)
	if channels.IsClosed(granted) {
		s.held--
		s.grantLocked()
	}
	return context.Cause(ctx)
}

func (s *prioritySemaphore) release() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.held--
	s.grantLocked()
}

func (s *prioritySemaphore) grantLocked() {
	for priority := range s.waiting {
		queue := &s.waiting[priority]
		for s.held < s.size && queue.Len() > 0 {
			s.held++
			close(queue.Remove(queue.Front()).(chan struct{}))
		}
	}
}
