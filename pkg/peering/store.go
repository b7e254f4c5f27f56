package peering

import (
	"context"
	"errors"
	"fmt"
	"net"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	coordinationclient "k8s.io/client-go/kubernetes/typed/coordination/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/connrotation"

	"github.com/tenure-operator/tenure/internal/election"
)

// store reads and writes the Leases of one election. It shares neither a connection nor a rate
// limiter with the work, so that no load on those can cost the Lease.
type store struct {
	key         types.NamespacedName
	lockLabels  map[string]string
	leases      coordinationclient.LeaseInterface
	connections *connrotation.Dialer
	timeout     time.Duration
	// own is this peer's candidate as last stored. The machine writes it from one goroutine at a time.
	own *coordinationv1.Lease
}

func newStore(cfg *rest.Config, key types.NamespacedName, timing election.Timing) (*store, error) {
	if cfg == nil {
		return nil, errors.New("peering: the rest.Config is nil")
	}
	cfg = rest.AddUserAgent(rest.CopyConfig(cfg), "peering")
	cfg.RateLimiter, cfg.QPS, cfg.Burst = nil, 50, 100
	cfg.Timeout = 0 // it would end the watches
	if cfg.Dial == nil {
		cfg.Dial = (&net.Dialer{Timeout: 30 * time.Second, KeepAlive: 30 * time.Second}).DialContext
	}
	connections := connrotation.NewDialer(cfg.Dial)
	cfg.Dial = connections.DialContext

	client, err := coordinationclient.NewForConfig(cfg)
	if err != nil {
		return nil, fmt.Errorf("peering: making the client for Leases: %w", err)
	}
	return &store{key: key, leases: client.Leases(key.Namespace), connections: connections, timeout: timing.AttemptTimeout()}, nil
}

// attempt bounds one request. After a timeout the next one dials again, since HTTP/2 would go on
// using a dead connection for longer than a lease lasts.
func attempt[T any](ctx context.Context, s *store, verb string, request func(context.Context) (T, error)) (T, error) {
	ctx, cancel := context.WithTimeout(ctx, s.timeout)
	defer cancel()
	result, err := request(ctx)
	if err != nil && errors.Is(ctx.Err(), context.DeadlineExceeded) {
		s.connections.CloseAll()
	}
	return result, s.explain(verb, err)
}

func (s *store) explain(verb string, err error) error {
	switch {
	case err == nil:
		return nil
	case apierrors.IsForbidden(err):
		return fmt.Errorf("may not %s Leases in namespace %s (403): %w", verb, s.key.Namespace, err)
	default:
		return fmt.Errorf("could not %s Leases in namespace %s: %w", verb, s.key.Namespace, err)
	}
}

func (s *store) get(ctx context.Context, name string) (*coordinationv1.Lease, error) {
	return attempt(ctx, s, "get", func(ctx context.Context) (*coordinationv1.Lease, error) {
		return s.leases.Get(ctx, name, metav1.GetOptions{})
	})
}

// put creates a Lease that has no version, and updates one that has.
func (s *store) put(ctx context.Context, lease *coordinationv1.Lease) (*coordinationv1.Lease, error) {
	if lease.ResourceVersion == "" {
		return attempt(ctx, s, "create", func(ctx context.Context) (*coordinationv1.Lease, error) {
			return s.leases.Create(ctx, lease, metav1.CreateOptions{})
		})
	}
	return attempt(ctx, s, "update", func(ctx context.Context) (*coordinationv1.Lease, error) {
		return s.leases.Update(ctx, lease, metav1.UpdateOptions{})
	})
}

// remove deletes a Lease, if version is nil or still its own. One that is gone counts as deleted.
func (s *store) remove(ctx context.Context, name string, version *string) error {
	_, err := attempt(ctx, s, "delete", func(ctx context.Context) (struct{}, error) {
		return struct{}{}, s.leases.Delete(ctx, name, metav1.DeleteOptions{Preconditions: &metav1.Preconditions{ResourceVersion: version}})
	})
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}

func (s *store) readLock(ctx context.Context) (*election.Lock, error) {
	lease, err := s.get(ctx, s.key.Name)
	if err != nil {
		return nil, err
	}
	lock, _ := election.DecodeLock(lease) // usable even if odd; the watch reports that
	return lock, nil
}

func (s *store) writeLock(ctx context.Context, lock *election.Lock) (*election.Lock, error) {
	lease, err := s.put(ctx, lock.Encode(s.key, s.lockLabels, time.Now()))
	if err != nil {
		return nil, err
	}
	return election.DecodeLock(lease)
}

// announce stores this peer's candidate, whatever has become of its Lease, and returns the version.
func (s *store) announce(ctx context.Context, candidate *election.Candidate) (string, error) {
	write := func(over *coordinationv1.Lease) (*coordinationv1.Lease, error) {
		lease := candidate.Encode(s.key, time.Now())
		if over != nil {
			lease.UID, lease.ResourceVersion = over.UID, over.ResourceVersion
		}
		return s.put(ctx, lease)
	}

	stored, err := write(s.own)
	if outcomeOf(err) == election.Conflicted {
		if stored, err = s.get(ctx, candidate.Name); err == nil {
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

func outcomeOf(err error) election.Outcome {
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
