package nsselector

import (
	"context"
	"sync"
)

// mailbox delivers items in order, one at a time and outside every lock of its senders. Posting
// never blocks. It has a goroutine only while it has items.
type mailbox[T any] struct {
	deliver func(T)

	mu    sync.Mutex
	items []T
	idle  chan struct{} // nil while idle, else closed on becoming so
}

func (m *mailbox[T]) post(item T) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.items = append(m.items, item)
	if m.idle == nil {
		m.idle = make(chan struct{})
		go m.drain()
	}
}

func (m *mailbox[T]) drain() {
	for batch := m.take(); batch != nil; batch = m.take() {
		for i, item := range batch {
			clear(batch[i : i+1]) // A long batch must not keep delivered objects alive.
			m.deliver(item)
		}
	}
}

func (m *mailbox[T]) take() (batch []T) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if batch, m.items = m.items, nil; batch == nil {
		close(m.idle)
		m.idle = nil
	}
	return batch
}

// wait returns once all that was posted is delivered, or ctx ends.
func (m *mailbox[T]) wait(ctx context.Context) {
	m.mu.Lock()
	idle := m.idle
	m.mu.Unlock()
	if idle != nil {
		select {
		case <-idle:
		case <-ctx.Done():
		}
	}
}
