package checkpoint

import (
	"context"
	"errors"
	"fmt"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	coordinationclient "k8s.io/client-go/kubernetes/typed/coordination/v1"
	"k8s.io/client-go/util/retry"
)

const (
	roleLabel, role = "tenure.dev/role", "timer"
	recordKey       = "tenure.dev/checkpoints"
)

// Store keeps a timer's Record in a Lease. Only one goroutine at a time may use it.
type Store struct {
	Leases coordinationclient.LeaseInterface
	// Name is the Lease's.
	Name  string
	Owner Owner
	// OnLoss is told when the Lease has been deleted or cannot be understood. It is then replaced.
	OnLoss func(error)
	// OnCreate is told when Load has made the first Lease.
	OnCreate func()

	// lease and record are as last read or written, or nil.
	lease  *coordinationv1.Lease
	record Record
}

// Record returns what was last read or written.
func (s *Store) Record() Record { return s.record }

// Load reads the Record. If there has never been one it makes one that begins now, to find out whether it may.
func (s *Store) Load(ctx context.Context, now time.Time) (Record, error) {
	err := retry.OnError(retry.DefaultRetry, apierrors.IsAlreadyExists, func() error {
		existed := s.lease != nil
		if err := s.read(ctx); err != nil || s.lease.ResourceVersion != "" {
			return err
		}
		if existed {
			return s.write(ctx, s.record)
		}
		s.lease = nil
		err := s.write(ctx, Since(now))
		if err == nil {
			s.OnCreate()
		}
		return err
	})
	return s.record, err
}

// Describe makes the Lease say what Owner does. It makes no request if that was so at the last one.
func (s *Store) Describe(ctx context.Context) error {
	isDescribed := func() bool { return s.lease != nil && OwnerOf(s.lease) == s.Owner }
	if isDescribed() {
		return nil
	}
	if err := s.read(ctx); err != nil || isDescribed() {
		return err
	}
	return s.write(ctx, s.record)
}

// Save adds the result of checkpoints to the Record. It calls that before each attempt, and stops if there
// are none. shared is true if other replicas write too, so that the Lease must be read first.
func (s *Store) Save(ctx context.Context, shared bool, checkpoints func() []Checkpoint) error {
	mustRead := shared || s.lease == nil
	isOutdated := func(err error) bool {
		return apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err) || apierrors.IsNotFound(err)
	}
	pace := retry.DefaultRetry
	pace.Steps, pace.Factor, pace.Jitter = 8, 1.5, 2 // replicas that hand over together write together
	return retry.OnError(pace, isOutdated, func() error {
		if mustRead {
			if err := s.read(ctx); err != nil {
				return err
			}
		}
		mustRead = true
		if newer := checkpoints(); len(newer) > 0 {
			return s.write(ctx, s.record.With(newer...))
		}
		return nil
	})
}

// read leaves a Lease with no version if there is none.
func (s *Store) read(ctx context.Context) error {
	lease, err := s.Leases.Get(ctx, s.Name, metav1.GetOptions{})
	switch {
	case apierrors.IsNotFound(err):
		if s.lease != nil && s.lease.ResourceVersion != "" {
			s.OnLoss(errors.New("it was deleted"))
		}
		s.lease, s.record = &coordinationv1.Lease{}, Since(time.Time{})
	case err != nil:
		return err
	case s.lease == nil || s.lease.ResourceVersion != lease.ResourceVersion:
		s.lease = lease
		s.record, err = decode(lease.Annotations[recordKey])
		if err != nil {
			s.OnLoss(err)
			s.record = Since(time.Time{})
		}
	}
	return nil
}

// write depends on the version that was read, so a request that is delayed cannot undo a later one.
func (s *Store) write(ctx context.Context, record Record) (err error) {
	lease := &coordinationv1.Lease{}
	if s.lease != nil {
		s.lease.DeepCopyInto(lease)
	}
	lease.Name = s.Name
	metav1.SetMetaDataLabel(&lease.ObjectMeta, roleLabel, role)
	for key, value := range s.Owner.annotations() {
		metav1.SetMetaDataAnnotation(&lease.ObjectMeta, key, value)
	}
	metav1.SetMetaDataAnnotation(&lease.ObjectMeta, recordKey, record.encode())
	if lease.ResourceVersion == "" {
		lease, err = s.Leases.Create(ctx, lease, metav1.CreateOptions{})
	} else {
		lease, err = s.Leases.Update(ctx, lease, metav1.UpdateOptions{})
	}
	if err != nil {
		return fmt.Errorf("writing the Lease: %w", err)
	}
	s.lease, s.record = lease, record
	return nil
}
