package campaign

import (
	"context"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/tenure-operator/tenure/internal/channels"
	"github.com/tenure-operator/tenure/internal/election"
	"github.com/tenure-operator/tenure/internal/lease"
	"github.com/tenure-operator/tenure/internal/seam"
	"github.com/tenure-operator/tenure/internal/shard"
	"github.com/tenure-operator/tenure/internal/term"
	"github.com/tenure-operator/tenure/internal/text"
	"github.com/tenure-operator/tenure/pkg/peering/internal/gate"
	"github.com/tenure-operator/tenure/pkg/peering/internal/lifeline"
)

// MaxText keeps an identity and a reason together within the note of an Event.
const MaxText = 400

var errAbandoned = fmt.Errorf("peering: work ignores its context and is about to outlast the Lease, so the process must exit: %w", term.ErrLeaseLost)

// Process is the program around a [Loop]. Only AwaitManager may block.
type Process interface {
	// WhyNotReady returns "" if the replica could work.
	WhyNotReady() string
	// AfterLoss follows the loss of a term, and returns an error if the process must exit at once.
	// AfterPause follows a hand-over to successor, which is nil if it is not known.
	AfterLoss() error
	AfterPause(successor *election.Candidate)
	// OutlastsManager reports whether the leader must keep the lock until the manager has stopped.
	// AwaitManager then stops that, and reports whether all that it ran has returned.
	OutlastsManager() bool
	AwaitManager() bool
	ManagerHasStopped() bool
	// IsOverdue reports whether the time for a shutdown has run out. GiveUp then aborts all work.
	IsOverdue() bool
	GiveUp() error
}

// Config is what a [Loop] needs.
type Config struct {
	Store *lease.Store
	// Self comes from [NewCandidate].
	Self election.Candidate
	// Settings and Follower matter only if Work has shards. Follower is nil for a whole cache.
	Settings shard.Settings
	Follower seam.ShareFollower

	Work     *gate.Workload
	Process  Process
	Observer Observer

	// Grace is that of each term, and CacheSyncTimeout the manager's.
	Grace, CacheSyncTimeout time.Duration
	// KeepsLock leaves the lock to expire once a term has begun.
	KeepsLock bool
}

// Loop keeps a replica's work in line with its protocol. One active replica is the case in which the only
// shard is the leader's.
type Loop struct {
	Config
	share *share
	poked chan struct{}
	// lastTurn is nil while the loop is not meant to run.
	lastTurn atomic.Pointer[time.Time]

	// The rest belongs to the goroutine of Run.
	*campaign
	protocol protocol

	// terms has each term from its grant until it has settled, by its shard or shard.Leader.
	terms map[int]*shardTerm
	// arrivals have not caught up yet. stalled is the last wait that could not, or nil.
	arrivals []*arrival
	stalled  *cacheWait
	// rehearsal is a wait for no term, which shows whether this replica could begin more shards. It may be nil.
	rehearsal *cacheWait

	shardedElsewhere []string
	managerStuck     bool
	// exit is set when the process must exit without waiting for anything.
	exit error
}

type shardTerm struct {
	*term.Term
	arrival *arrival
	// A term is closed when nothing new may start, and settling once its work has returned.
	began, closed, aborted, settling bool
}

// NewLoop must be called before the cache starts.
func NewLoop(cfg Config) *Loop {
	return &Loop{Config: cfg, share: newShare(cfg.Follower, cfg.Settings.Layout), poked: make(chan struct{}, 1), terms: map[int]*shardTerm{}}
}

// Poke says that an answer of the [Process] may have changed. It is safe for concurrent use.
func (l *Loop) Poke() { channels.Signal(l.poked) }

// IdleFor returns the time since the last turn of a Loop that runs, and otherwise 0. It is safe for concurrent use.
func (l *Loop) IdleFor() time.Duration {
	if last := l.lastTurn.Load(); last != nil {
		return time.Since(*last)
	}
	return 0
}

// Run returns nil once the replica has left, and an error if its work may still run. It takes only values
// from ctx, and leaves when the workload's Quitting ends.
func (l *Loop) Run(ctx context.Context) error {
	l.Self.Joined = time.Now()
	if l.Work.Shards == nil {
		l.campaign = startCampaign(ctx, l.Store, election.New(l.Self, l.Store.Timing), l.Self)
		l.protocol = &solo{Machine: l.machine, campaign: l.campaign}
	} else {
		group := startGroup(ctx, l.Store, election.NewMember(l.Self, l.Store.Timing, l.Settings, l.busyFor), l.Self)
		group.SetSharded(l.Work.ShardedControllers())
		l.campaign, l.protocol = group.campaign, group
	}
	defer l.lastTurn.Store(nil)
	defer l.close()
	l.problems.observe = l.Observer.Failed
	leaveNoTrace := func() {}
	if !l.KeepsLock {
		leaveNoTrace = lifeline.Hold(l.Self.Instance)
		l.reportDead()
	}

	for {
		l.lastTurn.Store(new(time.Now()))
		l.inform()
		actions := l.protocol.step()
		l.obey(actions)
		l.Observer.Report(l.report())

		switch {
		case l.exit != nil:
			return l.exit
		case actions.Abandon:
			return errAbandoned
		case actions.Done:
			if l.protocol.Left() {
				leaveNoTrace()
			} else {
				l.Observer.CouldNotLeave(l.problems.last())
			}
			return nil
		case l.managerStuck || l.Process.IsOverdue() && l.workRuns():
			return l.Process.GiveUp()
		}
		l.wait(actions.Wake, l.poked)
	}
}

// reportDead tells the protocol of the earlier processes in this Pod that have ended.
func (l *Loop) reportDead() {
	dead := lifeline.Dead()
	time.AfterFunc(election.AfterDeath, func() { l.post(func() { l.machine.KnowDead(dead...) }) })
}

func (l *Loop) busyFor(number int) time.Duration { return l.terms[number].BusyFor() }

// workRuns reports whether any term still waits for work or for the manager.
func (l *Loop) workRuns() bool {
	for _, t := range l.terms {
		if !channels.IsClosed(t.Drained()) {
			return true
		}
	}
	leader := l.terms[shard.Leader]
	return leader != nil && leader.began && l.Process.OutlastsManager() && !l.Process.ManagerHasStopped()
}

// inform tells the protocol what has become of the work.
func (l *Loop) inform() {
	for _, t := range l.terms {
		if !t.aborted && t.Lost() {
			l.protocol.Abort(l.now())
			break
		}
	}
	if names := l.protocol.ShardedElsewhere(l.now()); !slices.Equal(names, l.shardedElsewhere) {
		l.shardedElsewhere = names
		l.Work.SetShardedElsewhere(names)
	}
	if l.Work.Quitting.Err() != nil {
		l.protocol.Stop()
	}

	for _, a := range l.arrivals {
		if a.stalled() && a.closeAll() {
			a.giveUp(l.worksOnShards())
			if l.stalled != nil {
				l.stalled.cancel()
			}
			l.stalled = a.cacheWait
		}
	}
	if l.rehearsal != nil && channels.IsClosed(l.rehearsal.caughtUp) {
		l.rehearsal = nil
		l.protocol.CaughtUp(l.now(), nil)
	}
	notReady, stall := l.Process.WhyNotReady(), l.stall()
	l.protocol.SetStalled(stall != nil && notReady == "")
	if stall != nil {
		stall.report()
		notReady = stall.whyNotReady()
	}
	l.protocol.SetNotReady(text.Clip(notReady, MaxText))
}

// obey brings the work in line with the protocol's decisions.
func (l *Loop) obey(actions election.MemberActions) {
	l.receive(actions.Begin)
	l.abort(actions.Abort)
	l.drain(actions.Drain)
	for _, number := range actions.Retire {
		l.terms[number].closed = true
		l.terms[number].Retire()
	}
	if actions.Rehearse {
		l.rehearsal = l.waitForCache(l.ctx, nil, nil)
	}
	for _, t := range l.terms {
		if !t.aborted && !channels.IsClosed(t.Over()) {
			t.Extend(l.protocol.deadline())
		}
	}
	l.arrivals = slices.DeleteFunc(l.arrivals, l.beginIfCaughtUp)
	l.settleDrained()
}
