package gate

import (
	"reflect"
	"sync"
	"time"
)

const (
	queueShutdownPoll    = 10 * time.Millisecond
	maxQueueShutdownWait = time.Second
	// lastWorkerReturn lets the worker that ended a drain park before its queue shuts down.
	lastWorkerReturn = 10 * time.Millisecond
)

// queueShutdown holds the parked workers of a stopping controller until its queue has shut down.
//
// One cancellation both wakes the workers and shuts the queue down. If they went back for more at once,
// the queue would be at its busiest just then, and the priority queue of controller-runtime v0.24
// blocks for ever if it shuts down while it hands out an item. This can go with support for v0.24:
// https://github.com/kubernetes-sigs/controller-runtime/blob/v0.24.0/pkg/controller/priorityqueue/priorityqueue.go
type queueShutdown struct {
	// The limit counts from the first wait, since a plain queue still hands out its whole backlog.
	begin sync.Once
	began time.Time
}

// wait waits for the queue of f's controller. If f is nil the queue cannot be asked, and gets one poll interval.
func (s *queueShutdown) wait(f *refiller) {
	s.begin.Do(func() { s.began = time.Now() })
	if f == nil || f.started.Load() == nil {
		time.Sleep(queueShutdownPoll - time.Since(s.began))
		return
	}
	queue, ok := reflect.TypeAssert[interface{ ShuttingDown() bool }](f.started.Load().queue)
	for ok && !queue.ShuttingDown() && time.Since(s.began) < maxQueueShutdownWait {
		time.Sleep(queueShutdownPoll)
	}
}
