package term

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"
)

// Config describes a term.
type Config struct {
	// Number grows with every term of an election.
	Number int64
	// Grace is how long work runs on after the term has closed.
	Grace time.Duration
	// OnChange, if set, is called when the term drains or finds its deadline passed. It must not block.
	OnChange func()
}

// Term counts the work of one term, and holds its contexts. It is open, then closed while its work
// returns, and then drained. Its methods are safe for concurrent use, except Extend.
type Term struct {
	number   int64
	onChange func()
	// These end in this order, or together: open when nothing new may start, work a grace later,
	// and lease when the term is over.
	open, work, lease          context.Context
	endOpen, endWork, endLease context.CancelCauseFunc
	// values has the values of work, and never ends.
	values context.Context
	// deadline is nil if the term needs no Lease.
	deadline atomic.Pointer[time.Time]
	alarm    *time.Timer
	// drained closes when the last work has returned, and replaced when the next term begins.
	drained, replaced chan struct{}
	// graceBegins closes with open, unless the term retires.
	graceBegins chan struct{}
	// leave is the method value of Leave, so that admitting work allocates nothing.
	leave func()
	// lifetimes maps a controller's Done channel to the context that its reconciles share.
	lifetimes sync.Map

	mu      sync.Mutex
	running int
	// pieces is the part of running that will end by itself.
	pieces               pieces
	closedAt, graceBegan time.Time
	// impatience ends a retirement that takes too long.
	impatience *time.Timer
}

// NewTerm returns an open term, which the Sequence does not use until it is passed to Begin.
func (s *Sequence) NewTerm(cfg Config) *Term {
	t := &Term{number: cfg.Number, onChange: cfg.OnChange, drained: make(chan struct{}), replaced: make(chan struct{})}
	t.graceBegins = make(chan struct{})
	t.leave = t.Leave
	for i := range t.pieces.cohorts {
		t.pieces.cohorts[i].leave = func() { t.leavePiece(i) }
	}
	if t.onChange == nil {
		t.onChange = func() {}
	}
	t.lease, t.endLease = context.WithCancelCause(context.Background())

	ctx := WithInfo(context.Background(), Info{Number: cfg.Number, Abort: t.lease, Held: t.Held})
	ctx = context.WithValue(WithOwner(ctx, s), peerKey{s.peer}, t)
	t.open, t.endOpen = context.WithCancelCause(context.WithValue(ctx, termKey{}, t))
	t.work, t.endWork = WithGrace(t.open, cfg.Grace)
	t.values = context.WithoutCancel(t.work)
	return t
}

// Number returns the term's number.
func (t *Term) Number() int64 { return t.number }

// Open returns a context that ends, with the cause, when the term closes.
func (t *Term) Open() context.Context { return t.open }

// IsOpen reports whether new work may start at this instant.
func (t *Term) IsOpen() bool { return t.open.Err() == nil && t.Held() }

// Over returns a channel that closes when the term has drained or is aborted.
func (t *Term) Over() <-chan struct{} { return t.lease.Done() }

// Drained returns a channel that closes when the term has closed and its last work has returned.
func (t *Term) Drained() <-chan struct{} { return t.drained }

// Extend moves the deadline. The term has its own timer, so that it is aborted on time even if the
// election loop is stuck, as on a log that blocks. Only one goroutine may call it.
func (t *Term) Extend(deadline time.Time) {
	if old := t.deadline.Load(); old != nil && old.Equal(deadline) {
		return
	}
	t.deadline.Store(&deadline)
	if t.alarm == nil {
		t.alarm = time.AfterFunc(time.Until(deadline), func() { t.Held() })
	} else {
		t.alarm.Reset(time.Until(deadline))
	}
}

// Lost reports whether the term was aborted because its Lease was lost.
func (t *Term) Lost() bool { return !t.Held() && errors.Is(context.Cause(t.lease), ErrLeaseLost) }

// Held reports whether the Lease is still good. Once false it stays false.
func (t *Term) Held() bool { return t.heldAt(time.Now()) }

func (t *Term) heldAt(now time.Time) bool {
	if t.lease.Err() != nil {
		return false
	}
	deadline := t.deadline.Load()
	if deadline == nil {
		return true
	}
	// The monotonic clock stands still while a machine is suspended, and the wall clock can be set back.
	if now.Before(*deadline) && now.UnixNano() < deadline.UnixNano() {
		return true
	}
	t.Abort(ErrLeaseLost)
	t.onChange()
	return false
}

// Enter admits work that goes on until the term closes, and then must call Leave.
func (t *Term) Enter() bool {
	if !t.Held() {
		return false
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.enterLocked()
}

func (t *Term) enterLocked() bool {
	if !t.closedAt.IsZero() {
		return false
	}
	t.running++
	return true
}

// join is Enter for a part of work that is under way, so it also succeeds during the drain.
func (t *Term) join() bool {
	if !t.Held() {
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

// Leave ends work that Enter has admitted.
func (t *Term) Leave() {
	t.mu.Lock()
	t.running--
	last := t.running == 0 && !t.closedAt.IsZero()
	t.mu.Unlock()
	if last {
		t.finish()
	}
}

// Close lets nothing new start, and begins the grace.
func (t *Term) Close(cause error) {
	t.close(cause)
	t.mu.Lock()
	defer t.mu.Unlock()
	t.beginGraceLocked()
}

func (t *Term) beginGraceLocked() {
	if !t.graceBegan.IsZero() {
		return
	}
	t.graceBegan = time.Now()
	close(t.graceBegins)
	if t.impatience != nil {
		t.impatience.Stop()
	}
}

func (t *Term) close(cause error) {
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

// Abort ends all work with no grace.
func (t *Term) Abort(cause error) {
	t.endLease(cause)
	t.endWork(cause)
	t.Close(cause)
}

func (t *Term) finish() {
	cause := context.Cause(t.open)
	t.endWork(cause)
	t.endLease(cause)
	close(t.drained)
	t.onChange()
}

// ClosedFor returns the time since the term closed, and zero while it is open.
func (t *Term) ClosedFor() time.Duration { return t.since(&t.closedAt) }

// InGraceFor returns the time since the grace began, and zero before.
func (t *Term) InGraceFor() time.Duration { return t.since(&t.graceBegan) }

func (t *Term) since(guarded *time.Time) time.Duration {
	t.mu.Lock()
	defer t.mu.Unlock()
	if guarded.IsZero() {
		return 0
	}
	return time.Since(*guarded)
}
