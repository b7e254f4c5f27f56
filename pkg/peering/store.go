package peering

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"sync/atomic"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	clientscheme "k8s.io/client-go/kubernetes/scheme"
	coordinationclient "k8s.io/client-go/kubernetes/typed/coordination/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/connrotation"

	"github.com/tenure-operator/tenure/internal/election"
)

// slowRequest is how long a list, a watch or a delete may go unanswered before the peer starts to
// work around it. The request itself goes on.
const slowRequest = time.Second

// store reads and writes the Leases of one election. It shares neither a connection nor a rate
// limiter with the work, so that no load on those can cost the Lease.
type store struct {
	key        types.NamespacedName
	lockLabels map[string]string
	timing     election.Timing
	// Requests use current. The spare connects only when a write of the lock hangs, and the two
	// change places if it answers first.
	links   [2]*link
	current atomic.Pointer[link]
	// own is this peer's candidate as last stored. The machine writes it from one goroutine at a time.
	own *coordinationv1.Lease
}

// link is a client with a connection of its own.
type link struct {
	client      *coordinationclient.CoordinationV1Client
	connections *connrotation.Dialer
	// heard counts replies and watch events, which prove that the connection is alive.
	heard atomic.Uint64
}

type roundTripperFunc func(*http.Request) (*http.Response, error)

func (f roundTripperFunc) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

func newStore(cfg *rest.Config, key types.NamespacedName, timing election.Timing) (*store, error) {
	if cfg == nil {
		return nil, errors.New("peering: the rest.Config is nil")
	}
	s := &store{key: key, timing: timing}
	for i := range s.links {
		var err error
		if s.links[i], err = newLink(cfg); err != nil {
			return nil, fmt.Errorf("peering: making the client for Leases: %w", err)
		}
	}
	s.current.Store(s.links[0])
	return s, nil
}

func newLink(cfg *rest.Config) (*link, error) {
	cfg = rest.AddUserAgent(rest.CopyConfig(cfg), "peering")
	cfg.RateLimiter, cfg.QPS, cfg.Burst = nil, 50, 100
	cfg.Timeout = 0 // it would end the watches
	if cfg.Dial == nil {
		cfg.Dial = (&net.Dialer{Timeout: 30 * time.Second, KeepAlive: 30 * time.Second}).DialContext
	}
	l := &link{connections: connrotation.NewDialer(cfg.Dial)}
	cfg.Dial = l.connections.DialContext
	cfg.Wrap(func(next http.RoundTripper) http.RoundTripper {
		return roundTripperFunc(func(r *http.Request) (*http.Response, error) {
			response, err := next.RoundTrip(r)
			if err == nil {
				l.heard.Add(1)
			}
			return response, err
		})
	})

	var err error
	l.client, err = coordinationclient.NewForConfig(cfg)
	return l, err
}

func (s *store) close() {
	for _, l := range s.links {
		l.connections.CloseAll()
	}
}

// attempt bounds one request. If it times out and nothing else was heard meanwhile, the next one
// dials again, since HTTP/2 would go on using a dead connection for longer than a lease lasts.
func attempt[T any](ctx context.Context, s *store, l *link, verb string, request func(context.Context) (T, error)) (T, error) {
	ctx, cancel := context.WithTimeout(ctx, s.timing.RequestTimeout())
	defer cancel()
	heard := l.heard.Load()
	result, err := request(ctx)
	if err != nil && errors.Is(ctx.Err(), context.DeadlineExceeded) && l.heard.Load() == heard {
		l.connections.CloseAll()
	}
	return result, s.explain(verb, err)
}

// ifSlow calls slow after d, unless the returned function is called first. That waits for slow.
func ifSlow(d time.Duration, slow func()) (done func()) {
	returned := make(chan struct{})
	timer := time.AfterFunc(d, func() {
		defer close(returned)
		slow()
	})
	return func() {
		if !timer.Stop() {
			<-returned
		}
	}
}

// withoutVerb says what the election lacks without a verb that the stock election does not need.
var withoutVerb = map[string]string{
	"list": "this replica polls the lock, and neither sees priorities or requests to freeze nor shows its own; " +
		"grant list, watch and delete on all Leases of the namespace for those, and for a hand-over without delay",
	"watch":  "this replica polls, so it sees a free lock, priorities and requests to freeze seconds late; grant watch to see them at once",
	"delete": "candidate Leases could not be removed, so this replica creates one only if priorities are in use; grant delete to list it as a candidate and to clean up",
}

func (s *store) explain(verb string, err error) error {
	switch {
	case err == nil:
		return nil
	case apierrors.IsForbidden(err) && withoutVerb[verb] != "":
		return fmt.Errorf("may not %s Leases in namespace %s (403): %s: %w", verb, s.key.Namespace, withoutVerb[verb], err)
	case apierrors.IsForbidden(err):
		return fmt.Errorf("may not %s Leases in namespace %s (403): %w", verb, s.key.Namespace, err)
	default:
		return fmt.Errorf("could not %s Leases in namespace %s: %w", verb, s.key.Namespace, err)
	}
}

// optional starts a request that the election can do without. client-go does not retry it, so that
// the peer learns of a 429 at once and can work around it.
func (s *store) optional(l *link, method string) *rest.Request {
	return l.client.RESTClient().Verb(method).UseProtobufAsDefault().Namespace(s.key.Namespace).Resource("leases").MaxRetries(0)
}

func (s *store) list(ctx context.Context, options metav1.ListOptions) (*coordinationv1.LeaseList, error) {
	l := s.current.Load()
	return attempt(ctx, s, l, "list", func(ctx context.Context) (*coordinationv1.LeaseList, error) {
		list := &coordinationv1.LeaseList{}
		return list, s.optional(l, http.MethodGet).VersionedParams(&options, clientscheme.ParameterCodec).Do(ctx).Into(list)
	})
}

func (s *store) get(ctx context.Context, name string) (*coordinationv1.Lease, error) {
	l := s.current.Load()
	return attempt(ctx, s, l, "get", func(ctx context.Context) (*coordinationv1.Lease, error) {
		return l.client.Leases(s.key.Namespace).Get(ctx, name, metav1.GetOptions{})
	})
}

// put creates a Lease that has no version, and updates one that has.
func (s *store) put(ctx context.Context, l *link, lease *coordinationv1.Lease) (*coordinationv1.Lease, error) {
	leases := l.client.Leases(s.key.Namespace)
	if lease.ResourceVersion == "" {
		return attempt(ctx, s, l, "create", func(ctx context.Context) (*coordinationv1.Lease, error) {
			return leases.Create(ctx, lease, metav1.CreateOptions{})
		})
	}
	return attempt(ctx, s, l, "update", func(ctx context.Context) (*coordinationv1.Lease, error) {
		return leases.Update(ctx, lease, metav1.UpdateOptions{})
	})
}

// remove deletes a Lease. One that is gone counts as deleted.
func (s *store) remove(ctx context.Context, name string, options metav1.DeleteOptions) error {
	l := s.current.Load()
	_, err := attempt(ctx, s, l, "delete", func(ctx context.Context) (struct{}, error) {
		return struct{}{}, s.optional(l, http.MethodDelete).Name(name).Body(&options).Do(ctx).Error()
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

// writeLock sends the write again on the spare connection if no reply has come after patience, and
// calls hung. It cannot tell a slow request from a lost one, so it keeps waiting for both; the
// precondition lets at most one land.
func (s *store) writeLock(ctx context.Context, lock *election.Lock, patience time.Duration, hung func()) (*election.Lock, error) {
	type reply struct {
		link  *link
		lease *coordinationv1.Lease
		err   error
	}
	replies := make(chan reply, len(s.links))
	send := func(l *link) {
		lease, err := s.put(ctx, l, lock.Encode(s.key, s.lockLabels, time.Now()))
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
		if r = <-replies; r.err == nil || outcomeOf(r.err) == election.Conflicted {
			s.current.Store(r.link)
		}
		if r.err != nil {
			if other := <-replies; other.err == nil || outcomeOf(r.err) == election.Failed {
				r = other
			}
		}
	}
	if r.err != nil {
		return nil, r.err
	}
	return election.DecodeLock(r.lease)
}

// checkDeletable returns the denial if this peer may not delete its candidate. No other answer, or
// the lack of one, is a reason to stay out of the election.
func (s *store) checkDeletable(ctx context.Context, name string) error {
	if s.own != nil {
		return nil // the Lease exists anyway
	}
	// A cancellation, unlike a deadline, does not count against the connection.
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer ifSlow(slowRequest, cancel)()
	if err := s.remove(ctx, name, metav1.DeleteOptions{DryRun: []string{metav1.DryRunAll}}); apierrors.IsForbidden(err) {
		return err
	}
	return nil
}

// withdraw deletes this peer's candidate. If that fails or is slow it marks the candidate as not
// ready, so that nobody leaves the lock free for a peer that has gone, and reports whether it did.
func (s *store) withdraw(ctx context.Context, self election.Candidate) (retired bool, err error) {
	retire := func() {
		if s.own == nil || retired {
			return
		}
		self.NotReady, self.Duration = "it has left", s.timing.LeaseDuration
		lease := self.Encode(s.key, time.Now())
		lease.UID, lease.ResourceVersion = s.own.UID, s.own.ResourceVersion
		_, err := s.put(ctx, s.current.Load(), lease)
		retired = err == nil
	}
	done := ifSlow(slowRequest, retire)
	err = s.remove(ctx, self.Name, metav1.DeleteOptions{})
	done()
	if err != nil {
		retire()
	}
	return retired, err
}

// announce stores this peer's candidate, whatever has become of its Lease, and returns the version.
func (s *store) announce(ctx context.Context, candidate *election.Candidate) (string, error) {
	write := func(over *coordinationv1.Lease) (*coordinationv1.Lease, error) {
		lease := candidate.Encode(s.key, time.Now())
		if over != nil {
			lease.UID, lease.ResourceVersion = over.UID, over.ResourceVersion
		}
		return s.put(ctx, s.current.Load(), lease)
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
