// Package timerstest tests timers with no cluster. [Call] calls a timer's function once, and [NewManager]
// runs a whole timer on controller-runtime's fake client.
package timerstest

import (
	"context"
	"errors"
	"sync"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tenure-operator/tenure/internal/kinds"
	"github.com/tenure-operator/tenure/internal/seam"
	"github.com/tenure-operator/tenure/internal/usercode"
	"github.com/tenure-operator/tenure/pkg/timers"
)

// Result is what a function has left behind.
type Result[T client.Object] struct {
	// Object is the function's own copy, as it left it. A timer would store only its status, with PatchStatus.
	Object T
	// NextRun is the last time that it passed to [timers.SetNextRun], or zero.
	NextRun time.Time
}

// Call calls fn as a timer would, with no manager. In fn, [timers.RunFrom] gives run, [timers.SetNextRun]
// works, and [timers.Latest] gives obj.
//
// fn gets a copy of obj, and a context that ends when it returns. The error is fn's, or says that it
// panicked. The Result is filled in either way.
func Call[T client.Object](ctx context.Context, fn timers.Func[T], obj T, run timers.Run) (Result[T], error) {
	if fn == nil {
		return Result[T]{}, errors.New("timerstest: fn is nil; pass the timer's function")
	}
	if kinds.IsNil(obj) {
		return Result[T]{}, errors.New("timerstest: obj is nil; pass the object to call fn with")
	}
	c := &call[T]{run: run, obj: obj.DeepCopyObject().(T)}
	ctx, cancel := context.WithCancel(context.WithValue(ctx, seam.RunKey{}, c))
	defer cancel()
	own := c.Latest(obj)
	err := usercode.Call(func() error { return fn(ctx, own) })

	c.mu.Lock()
	defer c.mu.Unlock()
	c.returned = true
	return Result[T]{Object: own, NextRun: c.nextRun}, err
}

// call stands in for a timer's run.
type call[T client.Object] struct {
	run timers.Run
	obj T

	mu       sync.Mutex
	nextRun  time.Time
	returned bool
}

func (c *call[T]) Describe() timers.Run { return c.run }

func (c *call[T]) Latest(T) T { return c.obj.DeepCopyObject().(T) }

func (c *call[T]) SetNextRun(at time.Time) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.nextRun = at
	return !c.returned
}
