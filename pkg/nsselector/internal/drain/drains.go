package drain

import (
	"context"
	"errors"

	"golang.org/x/time/rate"
	"k8s.io/apimachinery/pkg/runtime/schema"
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
	Objects client.Reader
	Builtin *listwatch.Client
	// ScopeOf returns the selectors with which the cache watches the kind, and whether it follows the selection.
	ScopeOf func(schema.GroupVersionKind) (scope listwatch.Scope, follows bool, err error)
	// These count failures.
	OnDrainError, OnRecordError, OnGuardError func()
}

// Drains is what the drains of one Selector share. Its fields never change.
type Drains struct {
	Config
	polls  *rate.Limiter
	record *record // nil without Options.Record
	guard  *guard  // nil without Options.Guard
}

// New makes no request.
func New(config Config) *Drains {
	d := &Drains{Config: config, polls: rate.NewLimiter(pollsPerSecond, pollsPerSecond)}
	if d.Set.HasRecord() {
		d.record = newRecord(d)
	}
	if d.Set.Guard != "" {
		d.guard = &guard{Drains: d, finalizer: guardFinalizer(d.Set.Record)}
	}
	return d
}

// Start begins to follow the record, if there is one, until ctx ends.
func (d *Drains) Start(ctx context.Context) {
	if d.record != nil {
		d.record.checkSetUp()
		d.Set.Group.Go(func() { d.record.watch(ctx) })
	}
}

// CheckReady returns the server's refusal of the record's contents, which no retry will change. It takes no lock.
func (d *Drains) CheckReady() error {
	if d.record == nil {
		return nil
	}
	return ptr.Deref(d.record.rejection.Load(), nil)
}

// Runnables returns the leader's work: the record's writer and the guard if they are configured, and
// the finder if it is asked for. The caller must add them to the manager.
func (d *Drains) Runnables(findStranded bool) (runnables []manager.Runnable) {
	if d.record != nil {
		d.record.expectWriter()
		runnables = append(runnables, &runnable{d.record.keepWritten, "record writer", d.Set.FollowShards})
	}
	if d.guard != nil {
		runnables = append(runnables, &runnable{d.guard.run, "guard", d.Set.FollowShards})
	}
	if findStranded {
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
