package peering

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"net/http"
	"slices"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/healthz"

	"github.com/tenure-operator/tenure/internal/channels"
	"github.com/tenure-operator/tenure/internal/conversion"
	"github.com/tenure-operator/tenure/pkg/peering/internal/campaign"
)

// State is what a peer is doing.
type State string

const (
	// StateStarting means that the peer has not read the lock yet or, with shards, listed the Leases.
	StateStarting State = "Starting"
	// StateStandby means that the peer waits for its turn.
	StateStandby State = "Standby"
	// StateCatchingUp means that the peer holds the lock, and starts no work until its cache shows
	// all that the last holder did.
	StateCatchingUp State = "CatchingUp"
	// StateActive means that the peer holds the lock and works, or works on at least one shard.
	StateActive State = "Active"
	// StateDraining means that the peer starts nothing new, and holds the lock until its work has returned.
	StateDraining State = "Draining"
	// StateFenced means that the peer has lost the lock, and waits for its aborted work to return.
	StateFenced State = "Fenced"
	// StateFrozen means that a freeze holds the lock.
	StateFrozen State = "Frozen"
	// StateStopped means that Start has returned.
	StateStopped State = "Stopped"
)

// Status is a snapshot of a peer.
type Status struct {
	State State
	// Since is when State last changed.
	Since time.Time
	// Reason says in one line why the peer is not active.
	Reason string

	// Identity and Priority are this peer's, with their defaults applied.
	Identity string
	Priority int32
	// Term is the number of this peer's term until that has drained, else 0. With Options.Shards it is
	// that of the leader's term, and 0 on other replicas.
	Term int64
	// Leader is true while the peer may start work that only one replica does. Without shards that is
	// whenever it is active.
	Leader bool
	// Shards has the numbers of the shards that the peer may start work on, in order.
	Shards []int

	// Holder is the identity in the lock when it was last seen; empty if it was free. Sharded replicas
	// hold it together, as "tenure.dev/shards".
	Holder string
	// OutrankedBy is the identity of the best candidate above this peer, if there is one.
	OutrankedBy string

	// Unpausable names the Runnables that cannot be paused, and so stop the manager when their term
	// ends even under [TermEndPause].
	Unpausable []string
	// LastError is the newest API error or malformed Lease that has not been resolved.
	LastError error
}

// statusOf sums a replica's terms up as the state of those that are furthest along.
func statusOf(r campaign.Report) Status {
	status := Status{State: StateStandby, Reason: r.Why, Term: r.LeaderTerm, Leader: r.Leads, Shards: r.Active, LastError: r.LastError}
	if r.Best != nil {
		status.OutrankedBy = r.Best.Identity
	}
	if r.Lock != nil {
		status.Holder = r.Lock.Holder
	}
	switch {
	case r.Lock == nil || !r.HasListed:
		status.State = StateStarting // so that a rollout does not replace working replicas with this one
	case r.Leads || len(r.Active) > 0:
		status.State, status.Reason = StateActive, ""
	case r.Aborted:
		status.State, status.Reason = StateFenced, ErrLeaseLost.Error()
	case r.Ending != nil:
		status.State, status.Reason = StateDraining, r.Ending.Error()
	case r.Awaiting != "":
		status.State, status.Reason = StateCatchingUp, r.Awaiting
	case r.Lock.Frozen:
		status.State = StateFrozen
	case r.Stopping:
		status.Reason = "leaving the election"
	case r.Stalled != "" && r.Best == nil:
		status.Reason = "not ready: the cache cannot catch up: " + r.Stalled
	}
	return status
}

// Status returns a snapshot.
func (p *Peer) Status() Status {
	status, _ := p.snapshot()
	return status
}

// Changes yields the Status now and after each change, until ctx ends or it has yielded
// [StateStopped]. A slow reader skips to the newest, and never holds up the peer.
func (p *Peer) Changes(ctx context.Context) iter.Seq[Status] {
	return func(yield func(Status) bool) {
		for {
			status, changed := p.snapshot()
			if !yield(status) || status.State == StateStopped {
				return
			}
			select {
			case <-changed:
			case <-ctx.Done():
				return
			}
		}
	}
}

func (p *Peer) snapshot() (Status, <-chan struct{}) {
	latest := p.reporter.latest.Load()
	status := latest.status
	status.Shards = slices.Clone(status.Shards)
	if !p.opts.Standalone {
		status.Unpausable, _ = p.work.Unpausable()
	}
	return status, latest.replaced
}

// LivenessCheck fails if work has not returned three lease durations after its grace, or if the
// election loop is stuck. Either keeps the whole election idle or this replica useless, and a restart
// fixes it. It does not fail on a standby, or while the API server is down.
func (p *Peer) LivenessCheck() healthz.Checker {
	patience := 3 * p.opts.LeaseDuration
	return func(*http.Request) error {
		for t := range p.latestTerms {
			if waited := t.InGraceFor(); waited > p.opts.Grace+patience && !channels.IsClosed(t.Drained()) {
				return fmt.Errorf("peering: work of term %d still runs %s after it was told to stop", t.Number(), waited.Round(time.Second))
			}
		}
		if p.loop != nil && p.loop.IdleFor() > patience {
			return fmt.Errorf("peering: the election loop has been stuck for %s", p.loop.IdleFor().Round(time.Second))
		}
		return nil
	}
}

// ReadinessCheck fails until the peer's warm-ups have returned and it has read the lock, so that a
// rollout keeps the old replica until the new one can take over at once. A standby is ready.
//
// If the manager has a conversion webhook, it always passes: the warm-ups may need that webhook, and a
// Service reaches only ready replicas.
func (p *Peer) ReadinessCheck() healthz.Checker {
	return conversion.Unless(p.readiness.servesConversion, func(*http.Request) error {
		if !p.work.IsWarm() {
			return errors.New("peering: warming up")
		}
		if status := p.Status(); status.State == StateStarting {
			return errors.Join(errors.New("peering: "+status.Reason), status.LastError)
		}
		return nil
	})
}
