package await

import (
	"context"
	"errors"
	"fmt"

	"k8s.io/apimachinery/pkg/runtime"
	clientgoscheme "k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/manager"
)

// Waiter holds the connections that waits share, and ends its waits when it stops. It is safe for
// concurrent use.
type Waiter struct {
	scheme    *runtime.Scheme
	server    *server
	discovery *discovery
	lifetime  *lifetime
	metrics   *collectors
	opts      Options
	// managed is true if a drainSignal tells when the manager's controllers have stopped.
	managed bool
}

var _ interface {
	manager.Runnable
	manager.LeaderElectionRunnable
} = (*Waiter)(nil)

// New returns a Waiter with the config and scheme of mgr, and adds it to mgr so that its waits end
// when mgr stops. Adding it again does no harm. It works before mgr starts, and on a replica that is
// not the leader.
func New(mgr manager.Manager) (*Waiter, error) {
	if mgr == nil {
		return nil, errors.New("await: the manager is nil; pass one, or use NewForConfig")
	}
	w, err := NewForConfig(mgr.GetConfig(), mgr.GetScheme())
	if err != nil {
		return nil, err
	}
	w.managed = true
	for _, runnable := range []manager.Runnable{w, &drainSignal{cache: mgr.GetCache(), lifetime: w.lifetime}} {
		if err := mgr.Add(runnable); err != nil {
			return nil, fmt.Errorf("await: adding the waiter to the manager: %w", err)
		}
	}
	return w, nil
}

// NewForConfig returns a Waiter for a program without a manager. It makes no request. A nil scheme
// means client-go's, which has the built-in kinds. The caller should call [Waiter.Close].
func NewForConfig(cfg *rest.Config, scheme *runtime.Scheme) (*Waiter, error) {
	if cfg == nil {
		return nil, errors.New("await: the config is nil; pass the one that your clients use")
	}
	if scheme == nil {
		scheme = clientgoscheme.Scheme
	}
	server, err := newServer(cfg)
	if err != nil {
		return nil, fmt.Errorf("await: the config is not usable: %w", err)
	}
	metrics, err := newCollectors()
	if err != nil {
		return nil, fmt.Errorf("await: %w", err)
	}
	return &Waiter{
		scheme:    scheme,
		server:    server,
		discovery: &discovery{server: server},
		lifetime:  newLifetime(server.dialer.CloseAll),
		metrics:   metrics,
		opts:      defaultOptions(),
	}, nil
}

// With returns a copy of w whose waits use opts. Zero fields keep w's values, and an invalid field
// makes each wait fail at once. The copy is cheap enough to make for one wait. It shares w's
// connections and lifetime: closing either closes both.
func (w *Waiter) With(opts Options) *Waiter {
	view := *w
	view.opts = opts.over(w.opts)
	return &view
}

// Close ends all current and future waits with [ErrStopped], and closes the connections once they have
// returned. It does not block, and may be called more than once.
func (w *Waiter) Close() { w.lifetime.close() }

// Start implements [manager.Runnable]. It returns as soon as ctx ends, which ends the waits with
// [ErrStopped]. A wait inside a timer's run, or inside a reconcile under Tenure's leader election,
// continues until the grace period of that work is over.
func (w *Waiter) Start(ctx context.Context) error {
	w.lifetime.start(ctx)
	select {
	case <-ctx.Done():
		w.lifetime.stop(errShutdown)
		if !w.managed {
			w.lifetime.markDrained()
		}
	case <-w.lifetime.closed.Done():
	}
	return nil
}

// NeedLeaderElection implements [manager.LeaderElectionRunnable]. It returns false.
func (*Waiter) NeedLeaderElection() bool { return false }

// State says whether a Waiter accepts new waits.
type State string

const (
	// StateActive means that the Waiter accepts waits. It is the initial state.
	StateActive State = "Active"
	// StateStopped means that the Waiter was closed or its manager stopped.
	StateStopped State = "Stopped"
)

// Status is a snapshot of a Waiter.
type Status struct {
	State State
	// Open is the number of waits that have not returned.
	Open int
	// LastError is the cause of the latest reconnect of any wait, or nil if there was none.
	LastError error
}

// Status returns a snapshot of w, including the copies made by [Waiter.With].
func (w *Waiter) Status() Status { return w.lifetime.status() }

// drainSignal tells the Waiter when the manager's controllers have stopped. It has a GetCache method
// because a manager stops such Runnables after its controllers.
type drainSignal struct {
	cache    cache.Cache
	lifetime *lifetime
}

func (d *drainSignal) GetCache() cache.Cache  { return d.cache }
func (*drainSignal) NeedLeaderElection() bool { return false }

func (d *drainSignal) Start(ctx context.Context) error {
	<-ctx.Done()
	d.lifetime.markDrained()
	return nil
}
