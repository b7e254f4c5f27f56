package timers

import (
	"slices"
	"time"
)

// arity makes the children of a node fill one cache line.
const arity = 4

// ticket is a place in a queue. Its owner embeds it.
type ticket[V any] struct {
	owner V
	// due is zero while the ticket is not queued.
	due time.Duration
}

type entry[V any] struct {
	due    time.Duration
	ticket *ticket[V]
}

func (e entry[V]) stale() bool { return e.ticket.due != e.due }

// queue is a heap of deadlines. Tickets do not know their position, since keeping it current would cost
// a cache miss at every level. Moving or removing one leaves a stale entry, to be dropped later.
type queue[V any] struct {
	heap []entry[V]
	// size counts the queued tickets.
	size int
}

// put queues t, or moves it. due must be positive.
func (q *queue[V]) put(t *ticket[V], due time.Duration) {
	if t.due == due {
		return
	}
	q.remove(t)
	t.due = due
	q.size++
	q.heap = append(q.heap, entry[V]{})
	q.up(len(q.heap)-1, entry[V]{due, t})
}

func (q *queue[V]) remove(t *ticket[V]) {
	if t.due == 0 {
		return
	}
	t.due = 0
	q.size--
	if len(q.heap) > 2*q.size+arity {
		q.compact()
	}
}

// peek returns the earliest deadline.
func (q *queue[V]) peek() (time.Duration, bool) {
	for len(q.heap) > q.size && q.heap[0].stale() {
		q.dropTop()
	}
	if q.size == 0 {
		return 0, false
	}
	return q.heap[0].due, true
}

// pop removes the ticket that peek has just found.
func (q *queue[V]) pop() V {
	t := q.heap[0].ticket
	t.due = 0
	q.size--
	q.dropTop()
	return t.owner
}

func (q *queue[V]) dropTop() {
	n := len(q.heap) - 1
	last := q.heap[n]
	q.heap[n] = entry[V]{}
	q.heap = q.heap[:n]
	if n == 0 {
		return
	}

	// The last entry nearly always belongs near the bottom, so the hole sinks all the way before it is compared.
	heap, hole := q.heap, 0
	for first := 1; first < n; first = arity*hole + 1 {
		least, due := first, heap[first].due
		for i := first + 1; i < min(first+arity, n); i++ {
			if d := heap[i].due; d < due {
				least, due = i, d
			}
		}
		heap[hole], hole = heap[least], least
	}
	q.up(hole, last)
}

func (q *queue[V]) up(hole int, e entry[V]) {
	for hole > 0 {
		parent := (hole - 1) / arity
		if q.heap[parent].due <= e.due {
			break
		}
		q.heap[hole], hole = q.heap[parent], parent
	}
	q.heap[hole] = e
}

func (q *queue[V]) compact() {
	old := q.heap
	q.heap = slices.Grow([]entry[V](nil), q.size)
	for _, e := range old {
		if !e.stale() {
			// A ticket that returned to an earlier deadline has two entries that look current. This keeps one.
			e.ticket.due = 0
			q.heap = append(q.heap, e)
			q.up(len(q.heap)-1, e)
		}
	}
	for _, e := range q.heap {
		e.ticket.due = e.due
	}
}
