package informers

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/go-logr/logr"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tenure-operator/tenure/internal/backoff"
	"github.com/tenure-operator/tenure/internal/kinds"
)

var retryPace = backoff.Exponential{Initial: 250 * time.Millisecond, Max: 10 * time.Second}

// Options configure a [Source].
type Options struct {
	Cache cache.Informers
	// Object has the type to watch, and Kind names it in messages.
	Object client.Object
	Kind   string
	Log    logr.Logger
	// CountError is called for each failure to get an informer, and for each informer that stops.
	CountError func()
}

// Source provides the informer of one kind. It is safe for concurrent use.
type Source struct {
	opts Options
	err  atomic.Pointer[error]
}

// NewSource returns a Source. It does not use the cache yet.
func NewSource(opts Options) *Source { return &Source{opts: opts} }

// Err returns why the last attempt to get the informer failed, or nil.
func (s *Source) Err() error {
	if err := s.err.Load(); err != nil {
		return *err
	}
	return nil
}

// WaitForSync returns nil once the informer has synced, or the last failure once ctx has ended.
func (s *Source) WaitForSync(ctx context.Context) error {
	return s.withInformer(ctx, true, func(cache.Informer) error { return nil })
}

// withInformer calls use until it succeeds or ctx ends. A kind may be installed after the operator has started.
func (s *Source) withInformer(ctx context.Context, synced bool, use func(cache.Informer) error) error {
	for failures := 1; ; failures++ {
		informer, err := s.opts.Cache.GetInformer(ctx, kinds.Empty(s.opts.Object), cache.BlockUntilSynced(synced))
		if err == nil {
			err = use(informer)
		}
		if err == nil {
			s.err.Store(nil)
			return nil
		}
		err = fmt.Errorf("watching %s: %w", s.opts.Kind, err)
		if ctx.Err() == nil {
			s.err.Store(&err)
			s.opts.CountError()
			s.opts.Log.Error(err, "Cannot watch the kind; retrying")
		}
		if !backoff.Sleep(ctx, retryPace.Jittered(failures)) {
			return fmt.Errorf("%w: %w", ctx.Err(), err)
		}
	}
}
