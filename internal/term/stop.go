package term

import (
	"context"
	"errors"
	"time"
)

// DefaultGrace is half of the ten seconds that a scaffolded pod gets, which leaves the other
// half for final writes and for releasing the Lease.
const DefaultGrace = 5 * time.Second

var (
	// ErrShuttingDown is the cause when the manager stops.
	ErrShuttingDown = errors.New("the manager is shutting down")
	// ErrPaused is the cause when a term ends in an orderly hand-over.
	ErrPaused = errors.New("this replica is handing over")
	// ErrLeaseLost is the cause when a term is aborted because its Lease could not be renewed.
	ErrLeaseLost = errors.New("the Lease was lost")
)

// Cause says why a Runnable's context ended. A manager cancels without a cause, or with that of a
// signal, so whatever is not the end of a term also matches [ErrShuttingDown].
func Cause(ctx context.Context) error {
	cause := context.Cause(ctx)
	switch {
	case cause == nil:
		return nil
	case errors.Is(cause, ErrPaused), errors.Is(cause, ErrLeaseLost), errors.Is(cause, ErrShuttingDown):
		return cause
	default:
		return ErrShuttingDown
	}
}

type (
	graceKey struct{}
	workKey  struct{}
)

// WithGrace returns a context for work under way. It has ctx's values, and ends with [Cause] a grace after
// ctx does. If ctx belongs to a [Term], it also ends as soon as that is aborted, and the grace of a term that
// retires begins later. The caller must call cancel.
func WithGrace(ctx context.Context, grace time.Duration) (work context.Context, cancel context.CancelCauseFunc) {
	work, cancel = context.WithCancelCause(context.WithValue(context.WithoutCancel(ctx), graceKey{}, grace))
	work = context.WithValue(work, workKey{}, work)
	abort := context.Background()
	if info, ok := InfoFrom(ctx); ok {
		abort = info.Abort
	}
	if abort.Err() != nil {
		cancel(context.Cause(abort))
		return work, cancel
	}

	// No goroutine waits until ctx has ended, since each shard has several such contexts.
	unhookAbort := context.AfterFunc(abort, func() { cancel(context.Cause(abort)) })
	unhookStop := context.AfterFunc(ctx, func() {
		if t, ok := ctx.Value(termKey{}).(*Term); ok && t.open.Err() != nil {
			<-t.graceBegins
		}
		select {
		case <-time.After(grace):
			cancel(Cause(ctx))
		case <-work.Done():
		}
	})
	context.AfterFunc(work, func() {
		unhookAbort()
		unhookStop()
	})
	return work, cancel
}

// GraceFrom returns the grace of the nearest [WithGrace] that ctx descends from.
func GraceFrom(ctx context.Context) (time.Duration, bool) {
	grace, ok := ctx.Value(graceKey{}).(time.Duration)
	return grace, ok
}

// WorkFrom returns a context that ends with the nearest [WithGrace] that ctx descends from, even if
// ctx has since been detached from it.
func WorkFrom(ctx context.Context) (context.Context, bool) {
	work, ok := ctx.Value(workKey{}).(context.Context)
	return work, ok
}
