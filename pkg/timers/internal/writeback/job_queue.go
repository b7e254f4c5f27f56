package writeback

import (
	"time"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tenure-operator/tenure/pkg/timers/internal/duequeue"
)

// jobState is where one kind of write stands for one object.
type jobState uint8

const (
	idle    jobState = iota // there is nothing to write
	queued                  // it is in a queue, waiting for a worker or for its backoff
	running                 // a worker has it
)

// job is an object's write of its status, its finalizer or its record. Times count from the epoch of the dispatcher's clock.
type job[T client.Object] struct {
	object *Object[T]
	state  jobState
	// failures counts since the last success, and err is the last result.
	failures int32
	err      error
	// isFailing is true if the last attempt failed, other than by a first conflict.
	isFailing bool
	// since is when the job was queued, and retryAt when its backoff ends.
	since, retryAt time.Duration
	// ticket is nil unless it is queued.
	ticket *ticket[T]
}

// ticket is a job's place in one queue. The job of a finalizer moves between two, which an Item must not.
type ticket[T client.Object] struct {
	duequeue.Item
	job   *job[T]
	queue *jobQueue[T]
	due   time.Duration
}

// urgently is a due time before that of all jobs that are not urgent.
const urgently time.Duration = 0

// jobQueue has workers of its own, so that requests that hang in one queue hold up no other.
type jobQueue[T client.Object] struct {
	tickets       duequeue.Queue[*ticket[T]]
	active, width int
	// retries takes the jobs that are failing, so that they hold up no other. It is nil in such a queue.
	retries *jobQueue[T]
	// lastUrgent is the deadline of the last urgent job. Those count up from the epoch, to keep them in order.
	lastUrgent time.Duration
}

func (q *jobQueue[T]) init(width int) {
	q.width, q.retries = width, &jobQueue[T]{width: minWidth}
}

// next returns q or else its retries, if that can start a job.
func (q *jobQueue[T]) next(now time.Duration) *jobQueue[T] {
	switch {
	case q.canStart(now):
		return q
	case q.retries.canStart(now):
		return q.retries
	default:
		return nil
	}
}

// put queues j, or moves it.
func (q *jobQueue[T]) put(j *job[T], due time.Duration) {
	if j.isFailing {
		q = q.retries
	}
	if j.state == queued && j.ticket.queue == q && j.ticket.due == due {
		return
	}
	j.dequeue()
	j.state, j.ticket = queued, &ticket[T]{job: j, queue: q, due: due}
	if due == urgently {
		q.lastUrgent++
		due = q.lastUrgent
	}
	q.tickets.Put(j.ticket, due)
}

func (j *job[T]) dequeue() {
	if j.state == queued {
		j.ticket.queue.tickets.Remove(j.ticket)
		j.ticket.job = nil // the queue may keep the ticket for a while
		j.state, j.ticket = idle, nil
	}
}

func (q *jobQueue[T]) hasDue(now time.Duration) bool {
	due, ok := q.tickets.Peek()
	return ok && due <= now
}

func (q *jobQueue[T]) canStart(now time.Duration) bool { return q.active < q.width && q.hasDue(now) }
