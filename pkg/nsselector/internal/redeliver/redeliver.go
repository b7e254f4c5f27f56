// Package redeliver gives an event handler an event again if a read failed while it had the event.
//
// A stock cache that has started fails no read for the sake of a namespace, so a function that maps an event
// to requests has no way to return an error, and the event would be lost. A read does not say who makes it.
// It is therefore put down to every handler that is being called at that moment, and at worst one of them
// hears of an object twice.
package redeliver

import (
	"context"
	"maps"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/tenure-operator/tenure/internal/backoff"
)

// pollPeriod is how often failed reads are looked at, which costs no request.
const pollPeriod = 500 * time.Millisecond

// Read is one that has failed. It must be comparable.
type Read interface {
	// Recovered reports whether the read would now have an answer. It must not block.
	Recovered() bool
}

// Tracker follows the handlers of one cache. Set its fields before use. Its methods are safe for concurrent use.
type Tracker struct {
	// Go runs a goroutine that the cache waits for when it stops.
	Go func(func())
	// OnPanic gets that of a handler, for an event that was delivered again.
	OnPanic func(error)

	// calls counts the handlers that are being called, and failures the reads that failed meanwhile.
	calls, failures atomic.Int64

	mu       sync.Mutex
	handlers sets.Set[*Handler]
	waiting  map[Read]func() // nil while nothing polls
}

// OnReadFailed must be called before the read returns. ctx is the cache's.
func (t *Tracker) OnReadFailed(ctx context.Context, read Read) {
	if t.calls.Load() > 0 {
		t.failures.Add(1)
		t.AfterRecovery(ctx, read, nil)
	}
}

// AfterRecovery calls then once the read has recovered, unless ctx ends first. Equal reads share one call.
func (t *Tracker) AfterRecovery(ctx context.Context, read Read, then func()) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.waiting == nil {
		t.waiting = map[Read]func(){}
		t.Go(func() { t.poll(ctx) })
	}
	t.waiting[read] = then
}

func (t *Tracker) poll(ctx context.Context) {
	for more := true; more && backoff.Sleep(ctx, pollPeriod); {
		t.mu.Lock()
		recovered := maps.Clone(t.waiting)
		t.mu.Unlock()
		maps.DeleteFunc(recovered, func(read Read, _ func()) bool { return !read.Recovered() })

		t.mu.Lock()
		for read := range recovered {
			delete(t.waiting, read)
		}
		more = len(t.waiting) > 0
		if !more {
			t.waiting = nil
		}
		handlers := t.handlers.UnsortedList()
		t.mu.Unlock()

		if len(recovered) == 0 {
			continue
		}
		for _, then := range recovered {
			if then != nil {
				then()
			}
		}
		for _, h := range handlers {
			if !h.due.Swap(true) {
				t.Go(h.redeliver) // One that blocks holds up no other.
			}
		}
	}
}
