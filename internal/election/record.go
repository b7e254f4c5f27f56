package election

import (
	"cmp"
	"math"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"

	"github.com/tenure-operator/tenure/internal/backoff"
)

// Lock is one version of the Lease that decides who may work. It is never changed once made.
type Lock struct {
	// UID and Version are the server's, and both are empty if the Lease does not exist. In a
	// write they are the precondition.
	UID, Version string
	// Holder is empty if the lock is free.
	Holder string
	// Instance tells apart processes that share an identity. It is empty for a stock holder.
	Instance string
	// Duration is how long the lock stays held after it last changed; zero if the Lease omits it.
	Duration time.Duration
	// Term counts acquisitions.
	Term int32
	// Frozen says that the holder is a freeze, which does no work. Reason is the freeze's.
	Frozen bool
	Reason string
	// Serial numbers the writes of the holder's process, from 1, so that it knows each when it reads
	// it back. It is 0 if someone else wrote this version.
	Serial uint64
	// Former is the peer that last held the lock, if it has not released it and the spec no longer
	// names it. Only a stock replica or a person leaves the lock like that.
	Former *Claim
	// Follows and AssignmentUID are set only for [GroupHolder]. Follows is the newest version of a candidate
	// that the writer had seen, and AssignmentUID ties the lock to the Lease that stores the assignment.
	Follows, AssignmentUID string
	// Acquired and Renewed come from the writer's clock. They are for people; no decision uses them.
	Acquired, Renewed time.Time

	// stored carries what others keep on the Lease through a write.
	stored *coordinationv1.Lease
}

// Exists reports whether the Lease does.
func (l *Lock) Exists() bool { return l.Version != "" }

// Claim is what the annotations of a lock say of a peer that held it.
type Claim struct {
	Holder, Instance string
	// Term and Duration are zero if the peer did not record them, as older versions do not.
	Term     int32
	Duration time.Duration
}

// Evicted reports whether the lock looks free although its holder never released it and may still
// work. client-go does that when it releases a lock that it has already lost. A stock replica that
// really held the lock has raised the term.
func (l *Lock) Evicted() bool {
	return l.Holder == "" && l.Former != nil && (l.Former.Term == 0 || l.Term <= l.Former.Term)
}

// Candidate is one version of the Lease by which a peer makes itself known. It is never changed
// once made.
type Candidate struct {
	// Name and Version are those of the Lease.
	Name, Version      string
	Identity, Instance string
	Priority           int32
	// Freeze marks a request to freeze, which is above every priority. Reason is the freeze's.
	Freeze bool
	Reason string
	// NotReady says why the peer cannot work yet. Only a ready peer outranks others.
	NotReady string
	// Duration is how long the peer counts as alive after the Lease last changed.
	Duration time.Duration
	// Joined and Renewed are for people; no decision uses them.
	Joined, Renewed time.Time
	// Heartbeat is nil unless the peer is sharded.
	Heartbeat *Heartbeat
}

// Outranks reports whether other must give way to c.
func (c *Candidate) Outranks(other *Candidate) bool {
	return c.NotReady == "" && c.rank() > other.rank()
}

func (c *Candidate) rank() int64 {
	if c.Freeze {
		return math.MaxInt64
	}
	return int64(c.Priority)
}

// Timing holds the durations of one peer. RenewInterval < RenewDeadline < LeaseDuration.
type Timing struct {
	// LeaseDuration is how long others wait for a silent holder. It is whole seconds.
	LeaseDuration time.Duration
	// RenewDeadline is how long the holder works after it sent its last good renewal, without Slack.
	RenewDeadline time.Duration
	// RenewInterval is the time between renewals.
	RenewInterval time.Duration
	// Slack is added to RenewDeadline. See [Timing.AsHardyAsStock].
	Slack time.Duration
}

// LeaveTimeout bounds leaving once the work has drained, unless the server shows that it is slow
// but alive. With the default grace it fits the ten seconds of a scaffolded pod, and it allows for
// one hung request at the default timings.
const LeaveTimeout = 4 * time.Second

// The stock election's default timings.
const (
	stockRenewDeadline  = 10 * time.Second
	stockRequestTimeout = stockRenewDeadline / 2
	stockRetryPeriod    = 2 * time.Second
)

// WithDefaults derives the durations that are zero from those that are set.
func (t Timing) WithDefaults() Timing {
	if t.LeaseDuration == 0 {
		t.LeaseDuration = 15 * time.Second
	}
	t.LeaseDuration = WholeSeconds(t.LeaseDuration)
	if t.RenewDeadline == 0 {
		t.RenewDeadline = t.LeaseDuration / 3 * 2
	}
	if t.RenewInterval == 0 {
		t.RenewInterval = t.RenewDeadline / 8 * 3
	}
	return t
}

// AsHardyAsStock returns t with enough Slack to survive any outage that the stock election always
// does with these settings, where zero means its default. That election starts its deadline when a
// renewal is due, whereas a peer starts it when the last good one was sent. The slack always leaves
// aborted work some time to return before the process must exit.
func (t Timing) AsHardyAsStock(renewDeadline, retryPeriod time.Duration) Timing {
	renewDeadline = cmp.Or(renewDeadline, min(stockRenewDeadline, t.RenewDeadline))
	retryPeriod = cmp.Or(retryPeriod, stockRetryPeriod)
	lastStockRetry := (renewDeadline - 1).Truncate(retryPeriod)
	missing := lastStockRetry - (t.RenewDeadline - t.renewEvery())
	t.Slack = min(max(missing, 0), (t.LeaseDuration-t.RenewDeadline)/4*3)
	return t
}

// Deadline is how long the holder works after it sent its last good renewal.
func (t Timing) Deadline() time.Duration { return t.RenewDeadline + t.Slack }

// RequestTimeout bounds one request, as in controller-runtime's election.
func (t Timing) RequestTimeout() time.Duration { return max(t.RenewDeadline/2, time.Second) }

// AttemptTimeout is how long a write of the lock goes unanswered before it is sent again, so that a
// hung renewal leaves as long again for another.
func (t Timing) AttemptTimeout() time.Duration { return (t.RenewDeadline - t.renewEvery()) / 2 }

// PollInterval is the time between gets of the lock while its watch is of no use.
func (t Timing) PollInterval() time.Duration { return min(t.RenewInterval, stockRetryPeriod) }

// Refused paces requests that the server has denied or throttled, and that the election can do without.
func (t Timing) Refused() backoff.Exponential {
	return backoff.Exponential{Initial: t.PollInterval() / 2, Max: min(2*t.LeaseDuration, 30*time.Second)}
}

// renewEvery is RenewInterval, cut so that a renewal always has half of RenewDeadline for its reply.
func (t Timing) renewEvery() time.Duration { return min(t.RenewInterval, t.RenewDeadline/2) }

// briefly is more than enough time for an event to arrive on a working watch.
func (t Timing) briefly() time.Duration { return min(t.LeaseDuration/30, stockRetryPeriod/4) }

// margin is what the holder leaves of the lease for exiting and for clocks that run unevenly.
func (t Timing) margin() time.Duration { return (t.LeaseDuration - t.RenewDeadline) / 5 }

// MaxDuration is the longest that a Lease can state.
const MaxDuration = math.MaxInt32 * time.Second

// WholeSeconds rounds d up to what a Lease can state.
func WholeSeconds(d time.Duration) time.Duration {
	return (min(d, MaxDuration) + time.Second - 1).Truncate(time.Second)
}
