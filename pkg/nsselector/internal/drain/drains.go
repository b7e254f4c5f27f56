package drain

import (
	"context"
	"errors"
	"sync/atomic"

	"golang.org/x/time/rate"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/tenure-operator/tenure/internal/term"
	"github.com/tenure-operator/tenure/pkg/nsselector/internal/listwatch"
	"github.com/tenure-operator/tenure/pkg/nsselector/internal/membership"
)

// pollsPerSecond paces the repeated requests of all namespaces together.
const pollsPerSecond = 50

var (
	errNotHeld = errors.New("this replica no longer holds the Lease")
)

// Config is what Drains needs beyond the Set's own Config.
type Config struct {
	Set *membership.Set
	// Objects reads the adopter's kinds. Builtin is for Namespaces, ConfigMaps and RoleBindings.
	Objects client.Client
	Builtin *listwatch.Client
	// ScopeOf returns the selectors with which the cache watches the kind, and whether it follows the selection.
	ScopeOf func(schema.GroupVersionKind) (scope listwatch.Scope, follows bool, err error)
	// Locate finds the record's place if the adopter has named none. An empty one means that none is needed.
	Locate func(context.Context) (types.NamespacedName, error)
	// FindStranded is Options.DrainStranded.
	FindStranded bool
	// These count failures.
	OnDrainError, OnRecordError, OnGuardError func()
}

// Drains is what the drains of one Selector share.
type Drains struct {
	Config
	polls  *rate.Limiter
	record *record
	guard  *guard      // nil without Options.Guard
	taken  atomic.Bool // TakeRunnables has been called
}

// New makes no request.
func New(config Config) *Drains {
	d := &Drains{Config: config, polls: rate.NewLimiter(pollsPerSecond, pollsPerSecond)}
	d.record = &record{Drains: d, wasRead: make(chan struct{})}
	if d.Set.Guard != "" {
		d.guard = &guard{Drains: d, finalizer: guardFinalizer(d.Set.Record)}
	}
	return d
}

// Start begins to follow the record, until ctx ends. If no election has taken the leader's work, every replica does it.
func (d *Drains) Start(ctx context.Context) {
	d.Set.Group.Go(func() { d.record.watch(ctx) })
	for _, work := range d.TakeRunnables() {
		d.Set.Group.Go(func() { _ = work.Start(ctx) }) // None returns an error.
	}
}

// CheckReady returns the server's refusal of the record's contents, which no retry will change. It takes no lock.
func (d *Drains) CheckReady() error { return ptr.Deref(d.record.rejection.Load(), nil) }

// TakeRunnables gives its first caller the leader's work: the record's writer, and the guard and the finder if
// they are configured.
func (d *Drains) TakeRunnables() []manager.Runnable {
	if d.taken.Swap(true) {
		return nil
	}
	runnables := []manager.Runnable{&runnable{d.record.keepWritten, "record writer", d.Set.FollowShards}}
	if d.guard != nil {
		runnables = append(runnables, &runnable{d.guard.run, "guard", d.Set.FollowShards})
	}
	if d.FindStranded {
		// Under shards it always runs on every replica, since the owners of a namespace's keys drain it.
		runnables = append(runnables, &runnable{finder{d}.run, "search for stranded finalizers", true})
	}
	return runnables
}

// runnable runs in each term of the leader. If it is sharded, it runs on every replica for its own shards.
type runnable struct {
	manager.RunnableFunc
	name    string
	sharded bool
}

func (*runnable) NeedLeaderElection() bool { return true }
func (*runnable) Restartable() bool        { return true }
func (r *runnable) Sharded() bool          { return r.sharded }
func (r *runnable) String() string         { return "nsselector " + r.name }

// nextGain returns a channel that is closed when this replica next gains a shard. It is nil without shards.
func nextGain(ctx context.Context) <-chan struct{} {
	if shards, ok := term.ShardsFrom(ctx); ok {
		return shards.Gained()
	}
	return nil
}
