package peering

import (
	"container/list"
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tenure-operator/tenure/internal/stop"
)

// TermFrom returns the number of the term that a work context belongs to. It grows with every term
// of an election, across replicas, so another system can refuse a write that carries a lower one
// than it has seen. It is 0 for a standalone replica.
func TermFrom(ctx context.Context) (number int64, ok bool) {
	term, ok := stop.TermFrom(ctx)
	return term.Number, ok
}

// term counts the work of one term and holds its contexts, which end in this order or together.
type term struct {
	number int64
	// open ends when nothing new may start, work a grace later, and lease when the term is over.
	open, work, lease          context.Context
	endOpen, endWork, endLease context.CancelCauseFunc
	// values has those of work, and no cancellation.
	values context.Context
	// deadline is nil if the term needs no Lease.
	deadline atomic.Pointer[time.Time]
	alarm    *time.Timer
	// drained closes when the term has ended and its last work has returned, and next when another begins.
	drained, next chan struct{}
	// changed is called when the term drains or finds its deadline passed. It must not block.
	changed func()
	// cacheCaughtUp is nil unless the term waits for the cache before it begins.
	cacheCaughtUp func() bool

	mu       sync.Mutex
	running  int
	closedAt time.Time
	// followers holds the context.CancelCauseFunc of each context that ends with work.
	followers list.List
}

func newTerm(number int64, grace time.Duration, changed func()) *term {
	t := &term{number: number, drained: make(chan struct{}), next: make(chan struct{}), changed: changed}
	t.lease, t.endLease = context.WithCancelCause(context.Background())
	t.open, t.endOpen = context.WithCancelCause(stop.WithTerm(context.Background(), stop.Term{
		Number: number, Abort: t.lease, Held: t.held,
		CacheCaughtUp: func() bool { return t.cacheCaughtUp != nil && t.cacheCaughtUp() },
	}))
	t.work, t.endWork = stop.WithGrace(t.open, grace)
	t.values = context.WithoutCancel(t.work)
	context.AfterFunc(t.work, t.cancelFollowers)
	return t
}

// beforeFirstTerm returns a term that is over, since gates park on the last one.
func beforeFirstTerm() *term {
	t := newTerm(0, 0, func() {})
	t.abort(ErrNotActive)
	return t
}

// extend moves the deadline. The term has its own timer, so that it is aborted on time even if the
// election loop is stuck, as on a log that blocks. Only one goroutine may call it.
func (t *term) extend(deadline time.Time) {
	if old := t.deadline.Load(); old != nil && old.Equal(deadline) {
		return
	}
	t.deadline.Store(&deadline)
	if t.alarm == nil {
		t.alarm = time.AfterFunc(time.Until(deadline), func() { t.held() })
	} else {
		t.alarm.Reset(time.Until(deadline))
	}
}

// lost reports whether the term was aborted for want of its Lease.
func (t *term) lost() bool { return !t.held() && errors.Is(context.Cause(t.lease), ErrLeaseLost) }

// held reports whether the Lease is still good. Once false it stays false.
func (t *term) held() bool {
	if t.lease.Err() != nil {
		return false
	}
	deadline := t.deadline.Load()
	if deadline == nil {
		return true
	}
	// The monotonic clock stands still while a machine is suspended, and the wall clock can be set back.
	if now := time.Now(); now.Before(*deadline) && now.UnixNano() < deadline.UnixNano() {
		return true
	}
	t.abort(ErrLeaseLost)
	t.changed()
	return false
}

// enter admits new work, which must call leave.
func (t *term) enter() bool {
	if !t.held() {
		return false
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if !t.closedAt.IsZero() {
		return false
	}
	t.running++
	return true
}

// join is enter for a part of work that is under way, so it also succeeds during the drain.
func (t *term) join() bool {
	if !t.held() {
		return false
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if !t.closedAt.IsZero() && t.running == 0 {
		return false
	}
	t.running++
	return true
}

func (t *term) leave() {
	t.mu.Lock()
	t.running--
	last := t.running == 0 && !t.closedAt.IsZero()
	t.mu.Unlock()
	if last {
		t.finish()
	}
}

// follow calls cancel when work ends, until unfollow. It costs less than context.AfterFunc.
func (t *term) follow(cancel context.CancelCauseFunc) *list.Element {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.work.Err() != nil {
		cancel(context.Cause(t.work))
	}
	return t.followers.PushBack(cancel)
}

func (t *term) unfollow(follower *list.Element) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.followers.Remove(follower)
}

func (t *term) cancelFollowers() {
	t.mu.Lock()
	defer t.mu.Unlock()
	for follower := t.followers.Front(); follower != nil; follower = follower.Next() {
		follower.Value.(context.CancelCauseFunc)(context.Cause(t.work))
	}
}

// close lets nothing new start, and begins the grace.
func (t *term) close(cause error) {
	t.mu.Lock()
	if !t.closedAt.IsZero() {
		t.mu.Unlock()
		return
	}
	t.closedAt = time.Now()
	t.endOpen(cause) // under the lock, so that whoever finds the term closed also finds its cause
	idle := t.running == 0
	t.mu.Unlock()
	if idle {
		t.finish()
	}
}

// abort ends all work with no grace.
func (t *term) abort(cause error) {
	t.endLease(cause)
	t.endWork(cause)
	t.close(cause)
}

func (t *term) finish() {
	cause := context.Cause(t.open)
	t.endWork(cause)
	t.endLease(cause)
	close(t.drained)
	t.changed()
}

// closedFor returns the time since the term closed, and zero while it is open.
func (t *term) closedFor() time.Duration {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.closedAt.IsZero() {
		return 0
	}
	return time.Since(t.closedAt)
}

func isClosed(signal <-chan struct{}) bool {
	select {
	case <-signal:
		return true
	default:
		return false
	}
}

// ownTermKey finds one peer's term in a context that has been through the gates of several.
type ownTermKey struct{ peer *Peer }

// workContext ends with its embedded context, and has the values of outer. The term's own come first, since outer
// may belong to a term of another peer.
type workContext struct {
	context.Context
	peer *Peer
	term *term
	// outer must come from context.WithoutCancel, or context.Cause would find the wrong context.
	outer context.Context
}

func (p *Peer) workContext(ends, outer context.Context, t *term) context.Context {
	return &workContext{Context: ends, peer: p, term: t, outer: context.WithoutCancel(outer)}
}

func (c *workContext) Value(key any) any {
	if key == (ownTermKey{c.peer}) {
		return c.term
	}
	if value := c.term.values.Value(key); value != nil {
		return value
	}
	if value := c.outer.Value(key); value != nil {
		return value
	}
	return c.Context.Value(key)
}
