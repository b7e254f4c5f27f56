package writeback

import (
	"cmp"
	"container/heap"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/client"
)

// jobState is where one kind of write stands for one object.
type jobState uint8

const (
	idle    jobState = iota // there is nothing to write
	queued                  // it is in a queue, waiting for a worker or for its backoff
	running                 // a worker has it
)

// job is an object's write of its status, its finalizer or its record. Times count from the writer's epoch.
type job[T client.Object] struct {
	object *Object[T]
	state  jobState
	// failures counts since the last success, and err is the last result.
	failures int32
	err      error
	// since is when the job was queued, and retryAt when its backoff ends.
	since, retryAt time.Duration

	// These are set while it is queued. turn orders jobs that are due at the same time.
	queue *jobQueue[T]
	due   time.Duration
	turn  uint64
	index int
}

// jobQueue is a queue of jobs by due time, with workers of its own, so that requests that hang in one
// jobQueue hold up no other.
type jobQueue[T client.Object] struct {
	jobs          jobHeap[T]
	turns         uint64
	active, width int
}

// put queues j, or moves it.
func (l *jobQueue[T]) put(j *job[T], due time.Duration) {
	if j.queue == l && j.due == due {
		return
	}
	j.dequeue()
	l.turns++
	j.state, j.queue, j.due, j.turn = queued, l, due, l.turns
	heap.Push(&l.jobs, j)
}

func (j *job[T]) dequeue() {
	if j.state == queued {
		heap.Remove(&j.queue.jobs, j.index)
		j.state, j.queue = idle, nil
	}
}

func (l *jobQueue[T]) hasDue(now time.Duration) bool { return len(l.jobs) > 0 && l.jobs[0].due <= now }

func (l *jobQueue[T]) canStart(now time.Duration) bool { return l.active < l.width && l.hasDue(now) }

// take hands the first job to a worker.
func (l *jobQueue[T]) take() *job[T] {
	j := l.jobs[0]
	j.dequeue()
	j.state = running
	l.active++
	return j
}

type jobHeap[T client.Object] []*job[T]

func (h jobHeap[T]) Len() int { return len(h) }

func (h jobHeap[T]) Less(a, b int) bool {
	return cmp.Or(cmp.Compare(h[a].due, h[b].due), cmp.Compare(h[a].turn, h[b].turn)) < 0
}

func (h jobHeap[T]) Swap(a, b int) {
	h[a], h[b] = h[b], h[a]
	h[a].index, h[b].index = a, b
}

func (h *jobHeap[T]) Push(value any) {
	j := value.(*job[T])
	j.index = len(*h)
	*h = append(*h, j)
}

func (h *jobHeap[T]) Pop() any {
	last := len(*h) - 1
	j := (*h)[last]
	(*h)[last], *h = nil, (*h)[:last]
	return j
}
