package duequeue

import "time"

// Item is embedded in a struct to make a pointer to it a [Job]. The lock of the job's pool guards it.
type Item struct {
	// deadline is zero while the job is not queued.
	deadline time.Duration
}

func (i *Item) item() *Item { return i }

// Job is something that can wait in one [Pool] or [Queue], and never in another.
type Job interface{ item() *Item }

type entry[J Job] struct {
	due time.Duration
	job J
}

func (e entry[J]) stale() bool { return e.job.item().deadline != e.due }

// Queue orders jobs by deadline. It has no lock, and the zero value is empty.
//
// Jobs with one interval come back in the order in which they left, so those that arrive in order wait in
// a FIFO list, and only the rest in a heap. No job knows its position, since keeping that current would cost a
// cache miss at every level of the heap: moving or removing one leaves a stale entry, to be dropped later.
type Queue[J Job] struct {
	fifo fifo[J]
	heap heap[J]
	// size counts the queued jobs, stale entries aside.
	size int
}

// Put queues j, or moves it. due must be positive.
func (q *Queue[J]) Put(j J, due time.Duration) {
	if j.item().deadline == due {
		return
	}
	q.Remove(j)
	j.item().deadline = due
	q.size++
	q.add(entry[J]{due, j})
}

func (q *Queue[J]) add(e entry[J]) {
	if q.fifo.size == 0 || e.due >= q.fifo.lastDue {
		q.fifo.push(e)
	} else {
		q.heap.push(e)
	}
}

// Remove takes j out, if it is queued.
func (q *Queue[J]) Remove(j J) {
	if j.item().deadline == 0 {
		return
	}
	j.item().deadline = 0
	q.size--
	if q.entries() > 2*q.size+chunkSize {
		q.compact()
	}
}

// Peek returns the earliest deadline.
func (q *Queue[J]) Peek() (time.Duration, bool) {
	for q.entries() > q.size && q.head().stale() {
		q.dropFirst()
	}
	if q.size == 0 {
		return 0, false
	}
	return q.head().due, true
}

// First returns the job that Peek has just found.
func (q *Queue[J]) First() J { return q.head().job }

// Pop removes that job.
func (q *Queue[J]) Pop() J {
	j := q.head().job
	j.item().deadline = 0
	q.size--
	q.dropFirst()
	return j
}

func (q *Queue[J]) entries() int { return q.fifo.size + len(q.heap) }

func (q *Queue[J]) fifoIsFirst() bool {
	return len(q.heap) == 0 || q.fifo.size > 0 && q.fifo.first().due <= q.heap[0].due
}

func (q *Queue[J]) head() entry[J] {
	if q.fifoIsFirst() {
		return q.fifo.first()
	}
	return q.heap[0]
}

func (q *Queue[J]) dropFirst() {
	if q.fifoIsFirst() {
		q.fifo.dropFirst()
	} else {
		q.heap.dropFirst()
	}
}

func (q *Queue[J]) compact() {
	current := make([]entry[J], 0, q.size)
	keep := func(e entry[J]) {
		if !e.stale() {
			// A job that returned to an earlier deadline has two entries that look current. This keeps one.
			e.job.item().deadline = 0
			current = append(current, e)
		}
	}
	for ; q.fifo.size > 0; q.fifo.dropFirst() {
		keep(q.fifo.first())
	}
	for _, e := range q.heap {
		keep(e)
	}
	q.heap = nil
	for _, e := range current {
		e.job.item().deadline = e.due
		q.add(e)
	}
}

// chunkSize makes a chunk fill four kilobytes.
const chunkSize = 255

// fifo is first in, first out. It is kept in chunks so that growing never copies it.
type fifo[J Job] struct {
	head, tail *chunk[J]
	// front indexes the first entry in head, and back the first free one in tail.
	front, back, size int
	lastDue           time.Duration
}

type chunk[J Job] struct {
	next    *chunk[J]
	entries [chunkSize]entry[J]
}

func (l *fifo[J]) push(e entry[J]) {
	switch {
	case l.tail == nil:
		l.tail = &chunk[J]{}
		l.head = l.tail
	case l.back == chunkSize:
		l.tail.next = &chunk[J]{}
		l.tail, l.back = l.tail.next, 0
	}
	l.tail.entries[l.back] = e
	l.back++
	l.size++
	l.lastDue = e.due
}

func (l *fifo[J]) first() entry[J] { return l.head.entries[l.front] }

func (l *fifo[J]) dropFirst() {
	l.head.entries[l.front] = entry[J]{}
	l.front++
	l.size--
	switch {
	case l.size == 0:
		l.front, l.back = 0, 0
	case l.front == chunkSize:
		l.head, l.front = l.head.next, 0
	}
}

// arity makes the children of a node in the heap as long as one cache line.
const arity = 4

type heap[J Job] []entry[J]

func (h *heap[J]) push(e entry[J]) {
	*h = append(*h, e)
	h.up(len(*h)-1, e)
}

func (h *heap[J]) dropFirst() {
	entries, n := *h, len(*h)-1
	last := entries[n]
	entries[n] = entry[J]{}
	*h = entries[:n]

	// The last entry nearly always belongs near the bottom, so the hole sinks all the way before it is compared.
	hole := 0
	for first := 1; first < n; first = arity*hole + 1 {
		least, due := first, entries[first].due
		for i := first + 1; i < min(first+arity, n); i++ {
			if d := entries[i].due; d < due {
				least, due = i, d
			}
		}
		entries[hole], hole = entries[least], least
	}
	if n > 0 {
		h.up(hole, last)
	}
	// After its first round a fixed rate leaves the heap for the FIFO list.
	if cap(entries) > 4*n+chunkSize {
		*h = append(heap[J](nil), *h...)
	}
}

func (h *heap[J]) up(hole int, e entry[J]) {
	entries := *h
	for hole > 0 {
		parent := (hole - 1) / arity
		if entries[parent].due <= e.due {
			break
		}
		entries[hole], hole = entries[parent], parent
	}
	entries[hole] = e
}
