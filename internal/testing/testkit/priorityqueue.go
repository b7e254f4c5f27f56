package testkit

import (
	"reflect"
	"runtime"
	"strings"

	"go.uber.org/goleak"
	"sigs.k8s.io/controller-runtime/pkg/manager"
)

// PriorityQueueCanBlock reports whether controller-runtime is v0.24. There, a priority queue that shuts down
// just as it hands out an item keeps its lock for ever, and the manager stops only at its timeout.
func PriorityQueueCanBlock() bool {
	// A test binary's build information lists no modules, but the paths of their files have the versions.
	entry := reflect.ValueOf(manager.New).Pointer()
	file, _ := runtime.FuncForPC(entry).FileLine(entry)
	return strings.Contains(file, "controller-runtime@v0.24.")
}

// IgnoreBlockedPriorityQueue excuses such a queue's goroutine that has the lock, and the two that may
// wait for it. A queue that was never shut down still shows, by its idle handleReadyItems.
func IgnoreBlockedPriorityQueue() []goleak.Option {
	if !PriorityQueueCanBlock() {
		return nil
	}
	const queue = "sigs.k8s.io/controller-runtime/pkg/controller/priorityqueue.(*priorityqueue[...])."
	return []goleak.Option{
		goleak.IgnoreTopFunction(queue + "handleReadyItems.func1.1"),
		goleak.IgnoreAnyFunction(queue + "handleWaitingItems.func1"),
		goleak.IgnoreAnyFunction(queue + "handleAddBuffer"),
	}
}
