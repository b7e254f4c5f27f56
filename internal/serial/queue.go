package serial

import (
	"context"
	"sync"
)

// Queue calls Deliver with each item, in order and one at a time. It has a goroutine only while it has items.
type Queue[T any] struct {
	Deliver func(T)

	mu    sync.Mutex
	items []T
	idle  chan struct{} // nil while idle, else closed on becoming so
}

// Post adds an item. It never blocks, so it may be called under a lock.
func (q *Queue[T]) Post(item T) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.items = append(q.items, item)
	if q.idle == nil {
		q.idle = make(chan struct{})
		go q.deliverAll()
	}
}

func (q *Queue[T]) deliverAll() {
	for batch := q.take(); batch != nil; batch = q.take() {
		for i, item := range batch {
			clear(batch[i : i+1]) // A long batch must not keep delivered objects alive.
			q.Deliver(item)
		}
	}
}

func (q *Queue[T]) take() []T {
	q.mu.Lock()
	defer q.mu.Unlock()
	batch := q.items
	q.items = nil
	if batch == nil {
		close(q.idle)
		q.idle = nil
	}
	return batch
}

// Wait returns once all that was posted is delivered, or ctx ends.
func (q *Queue[T]) Wait(ctx context.Context) {
	q.mu.Lock()
	idle := q.idle
	q.mu.Unlock()
	if idle != nil {
		select {
		case <-idle:
		case <-ctx.Done():
		}
	}
}
