package nscache

import (
	"context"
	"errors"

	"github.com/tenure-operator/tenure/pkg/nsselector/internal/listwatch"
)

// errClosed is the cause with which the Source of a store ends.
var errClosed = errors.New("the namespace has left")

// Source fills the store of one kind in one namespace, through its listwatch.Sink. No method blocks.
type Source interface {
	Start(ctx context.Context)
	// Stop is told whether the store has no objects.
	Stop(empty bool)
	// IsAttached reports whether the kind's Stream feeds the store.
	IsAttached() bool
	// Watcher is nil unless the store has a watch to itself.
	Watcher() *listwatch.ListWatcher

	// These are as for a listwatch.ListWatcher.
	Version() string
	IsOpen() bool
	OutdateLists()
	CheckList() error
}

// OwnWatch returns the Source of a store that has a watch to itself.
func OwnWatch(watcher *listwatch.ListWatcher, group *listwatch.Group) Source {
	return &ownWatch{ListWatcher: watcher, group: group}
}

type ownWatch struct {
	*listwatch.ListWatcher
	group  *listwatch.Group
	cancel context.CancelCauseFunc
}

func (w *ownWatch) Start(ctx context.Context) {
	ctx, w.cancel = context.WithCancelCause(ctx)
	w.group.Go(func() { w.Run(ctx) })
}

func (w *ownWatch) Stop(bool)      { w.cancel(errClosed) }
func (*ownWatch) IsAttached() bool { return false }

func (w *ownWatch) Watcher() *listwatch.ListWatcher { return w.ListWatcher }
