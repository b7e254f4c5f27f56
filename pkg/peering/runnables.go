package peering

import (
	"context"
	"errors"
	"reflect"
	"sync/atomic"

	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/tenure-operator/tenure/pkg/peering/internal/gate"
)

// EachTerm returns a leader-only Runnable that calls fn once in every term. fn's context ends with
// the term, and the Lease is not released until fn has returned. An error stops the manager, unless
// the context had ended.
func EachTerm(fn func(context.Context) error) manager.Runnable { return &termFunc{fn: fn} }

// Once is [EachTerm] for work that a process does once, such as a migration. It calls fn in the
// first term, and again in a later one only if its context had ended by the time fn returned.
// Every process calls its own fn when it first leads.
// It runs beside the controllers, not before them.
func Once(fn func(context.Context) error) manager.Runnable { return &termFunc{fn: fn, once: true} }

type termFunc struct {
	fn       func(context.Context) error
	once     bool
	finished atomic.Bool
}

func (f *termFunc) NeedLeaderElection() bool { return true }
func (f *termFunc) Restartable() bool        { return true }
func (f *termFunc) FinishedForGood() bool    { return f.finished.Load() }
func (f *termFunc) String() string           { return gate.NameOf(reflect.ValueOf(f.fn)) }

func (f *termFunc) Start(ctx context.Context) error {
	if f.fn == nil {
		return errors.New("the function is nil; pass one to peering.Once or peering.EachTerm")
	}
	if f.finished.Load() {
		return nil
	}
	err := f.fn(ctx)
	f.finished.Store(f.once && err == nil && ctx.Err() == nil)
	return err
}
