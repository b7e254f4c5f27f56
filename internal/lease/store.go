package lease

import (
	"context"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"

	"github.com/tenure-operator/tenure/internal/backoff"
	"github.com/tenure-operator/tenure/internal/election"
)

// Store reads and writes the lock and one peer's candidate, for one election.
type Store struct {
	*Client
	// Key names the lock.
	Key    types.NamespacedName
	Timing election.Timing
	// LockLabels are added to the lock. Set them before the first write.
	LockLabels map[string]string
	// own is this peer's candidate as last stored. The machine writes it from one goroutine at a time.
	own *coordinationv1.Lease
}

// withoutVerb says what the election lacks without a verb that the stock election does not need.
var withoutVerb = map[string]string{
	"list": "this replica polls the lock, and neither sees priorities or requests to freeze nor shows its own; " +
		"grant list, watch and delete on all Leases of the namespace for those, and for a hand-over without delay",
	"watch":  "this replica polls, so it sees a free lock, priorities and requests to freeze seconds late; grant watch to see them at once",
	"delete": "candidate Leases could not be removed, so this replica creates one only if priorities are in use; grant delete to list it as a candidate and to clean up",
}

// NewStore makes no request.
func NewStore(cfg *rest.Config, key types.NamespacedName, timing election.Timing) (*Store, error) {
	if cfg != nil {
		cfg = rest.AddUserAgent(rest.CopyConfig(cfg), "peering")
	}
	client, err := NewClient(cfg, key.Namespace, timing.RequestTimeout())
	if err != nil {
		return nil, err
	}
	client.withoutVerb = withoutVerb
	return &Store{Client: client, Key: key, Timing: timing}, nil
}

// WatchRetry is the [Follower.Retry] of a peer, which soon has its watches back after an outage.
func (s *Store) WatchRetry() backoff.Exponential {
	return backoff.Exponential{Initial: 20 * time.Millisecond, Max: min(s.Timing.AttemptTimeout(), s.Timing.Refused().Max)}
}

// ReadLock gets the lock.
func (s *Store) ReadLock(ctx context.Context) (*election.Lock, error) {
	lease, err := s.Get(ctx, s.Key.Name)
	if err != nil {
		return nil, err
	}
	lock, _ := election.DecodeLock(lease) // usable even if odd; the watch reports that
	return lock, nil
}

// WriteLock sends the write again if no reply has come after patience, and calls hung.
func (s *Store) WriteLock(ctx context.Context, lock *election.Lock, patience time.Duration, hung func()) (*election.Lock, error) {
	stored, err := s.putUrgently(ctx, func() *coordinationv1.Lease { return lock.Encode(s.Key, s.LockLabels, time.Now()) }, patience, hung)
	if err != nil {
		return nil, err
	}
	return election.DecodeLock(stored)
}

// putUrgently sends the write again on the spare connection if no reply has come after patience. It cannot
// tell a slow request from a lost one, so it keeps waiting for both; the precondition lets at most one land.
func (s *Store) putUrgently(ctx context.Context, encode func() *coordinationv1.Lease, patience time.Duration, hung func()) (*coordinationv1.Lease, error) {
	type reply struct {
		link  *link
		lease *coordinationv1.Lease
		err   error
	}
	replies := make(chan reply, len(s.links))
	send := func(l *link) {
		lease, err := s.put(ctx, l, encode())
		replies <- reply{l, lease, err}
	}

	first, spare := s.links[0], s.links[1]
	if s.current.Load() == spare {
		first, spare = spare, first
	}
	go send(first)
	var r reply
	select {
	case r = <-replies:
	case <-time.After(patience):
		go send(spare)
		hung()
		r = <-replies
		if r.err == nil || OutcomeOf(r.err) == election.Conflicted {
			s.current.Store(r.link)
		}
		if r.err != nil {
			if other := <-replies; other.err == nil || OutcomeOf(r.err) == election.Failed {
				r = other
			}
		}
	}
	return r.lease, r.err
}

// CheckDeletable returns the denial if this peer may not delete its candidate. No other answer, or
// the lack of one, is a reason to stay out of the election.
func (s *Store) CheckDeletable(ctx context.Context, name string) error {
	if s.own != nil {
		return nil // the Lease exists anyway
	}
	// A cancellation, unlike a deadline, does not count against the connection.
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer ifSlow(slowRequest, cancel)()
	if err := s.Delete(ctx, name, metav1.DeleteOptions{DryRun: []string{metav1.DryRunAll}}); apierrors.IsForbidden(err) {
		return err
	}
	return nil
}

// Withdraw deletes this peer's candidate. If that fails or is slow it marks the candidate as not
// ready, so that nobody leaves the lock free for a peer that has gone, and reports whether it did.
func (s *Store) Withdraw(ctx context.Context, self election.Candidate) (retired bool, err error) {
	retire := func() {
		if s.own == nil || retired {
			return
		}
		self.NotReady, self.Duration = "it has left", s.Timing.LeaseDuration
		lease := self.Encode(s.Key, time.Now())
		lease.UID, lease.ResourceVersion = s.own.UID, s.own.ResourceVersion
		_, err := s.put(ctx, s.current.Load(), lease)
		retired = err == nil
	}
	done := ifSlow(slowRequest, retire)
	err = s.Delete(ctx, self.Name, metav1.DeleteOptions{})
	done()
	if err != nil {
		retire()
	}
	return retired, err
}

// Announce stores this peer's candidate, whatever has become of its Lease, and returns the version.
func (s *Store) Announce(ctx context.Context, candidate *election.Candidate) (string, error) {
	write := func(over *coordinationv1.Lease) (*coordinationv1.Lease, error) {
		lease := candidate.Encode(s.Key, time.Now())
		if over != nil {
			lease.UID, lease.ResourceVersion = over.UID, over.ResourceVersion
		}
		return s.put(ctx, s.current.Load(), lease)
	}

	stored, err := write(s.own)
	if OutcomeOf(err) == election.Conflicted {
		stored, err = s.Get(ctx, candidate.Name)
		if err == nil {
			stored, err = write(stored)
		} else if apierrors.IsNotFound(err) {
			stored, err = write(nil)
		}
	}
	if err != nil {
		return "", err
	}
	s.own = stored
	return stored.ResourceVersion, nil
}

// OutcomeOf says what the error of a write means to the election.
func OutcomeOf(err error) election.Outcome {
	switch {
	case err == nil:
		return election.Written
	case apierrors.IsConflict(err), apierrors.IsAlreadyExists(err):
		return election.Conflicted
	case apierrors.IsForbidden(err):
		return election.Forbidden
	default:
		return election.Failed
	}
}
