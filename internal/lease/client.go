package lease

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync/atomic"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clientscheme "k8s.io/client-go/kubernetes/scheme"
	coordinationclient "k8s.io/client-go/kubernetes/typed/coordination/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/connrotation"

	"github.com/tenure-operator/tenure/internal/connection"
)

// slowRequest is how long a list, a watch or a delete may go unanswered before the caller starts to
// work around it. The request itself goes on.
const slowRequest = time.Second

// Client makes requests for the Leases of one namespace. It shares neither a connection nor a rate
// limiter with other clients, so that no load on those can cost the Lease.
type Client struct {
	namespace string
	// timeout bounds each request, and the opening of a watch.
	timeout time.Duration
	// withoutVerb says, for the error of a 403, what the caller lacks without a verb.
	withoutVerb map[string]string
	// Requests use current. The spare connects only when a write of the lock hangs, and the two
	// change places if it answers first.
	links   [2]*link
	current atomic.Pointer[link]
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

// NewClient makes no request. An empty namespace means all of them.
func NewClient(cfg *rest.Config, namespace string, timeout time.Duration) (*Client, error) {
	if cfg == nil {
		return nil, errors.New("the rest.Config is nil")
	}
	c := &Client{namespace: namespace, timeout: timeout}
	for i := range c.links {
		var err error
		c.links[i], err = newLink(cfg)
		if err != nil {
			return nil, fmt.Errorf("making the client for Leases: %w", err)
		}
	}
	c.current.Store(c.links[0])
	return c, nil
}

func newLink(cfg *rest.Config) (*link, error) {
	l := &link{}
	cfg, l.connections = connection.Dedicated(cfg)
	cfg.RateLimiter, cfg.QPS, cfg.Burst = nil, 50, 100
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

// Close ends all requests and watches.
func (c *Client) Close() {
	for _, l := range c.links {
		l.connections.CloseAll()
	}
}

// attempt bounds one request. If it times out and nothing else was heard meanwhile, the next one
// dials again, since HTTP/2 would go on using a dead connection for longer than a lease lasts.
func attempt[T any](ctx context.Context, c *Client, l *link, verb string, request func(context.Context) (T, error)) (T, error) {
	ctx, cancel := context.WithTimeout(ctx, c.timeout)
	defer cancel()
	heard := l.heard.Load()
	result, err := request(ctx)
	if err != nil && errors.Is(ctx.Err(), context.DeadlineExceeded) && l.heard.Load() == heard {
		l.connections.CloseAll()
	}
	return result, c.explain(verb, err)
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

func (c *Client) explain(verb string, err error) error {
	switch {
	case err == nil:
		return nil
	case c.namespace == metav1.NamespaceAll:
		return fmt.Errorf("could not %s Leases: %w", verb, err)
	case apierrors.IsForbidden(err) && c.withoutVerb[verb] != "":
		return fmt.Errorf("may not %s Leases in namespace %s (403): %s: %w", verb, c.namespace, c.withoutVerb[verb], err)
	case apierrors.IsForbidden(err):
		return fmt.Errorf("may not %s Leases in namespace %s (403): %w", verb, c.namespace, err)
	default:
		return fmt.Errorf("could not %s Leases in namespace %s: %w", verb, c.namespace, err)
	}
}

// optional starts a request that the election can do without. client-go does not retry it, so that
// the caller learns of a 429 at once and can work around it.
func (c *Client) optional(l *link, method string) *rest.Request {
	return l.client.RESTClient().Verb(method).UseProtobufAsDefault().Namespace(c.namespace).Resource("leases").MaxRetries(0)
}

func (c *Client) list(ctx context.Context, options metav1.ListOptions) (*coordinationv1.LeaseList, error) {
	l := c.current.Load()
	return attempt(ctx, c, l, "list", func(ctx context.Context) (*coordinationv1.LeaseList, error) {
		list := &coordinationv1.LeaseList{}
		return list, c.optional(l, http.MethodGet).VersionedParams(&options, clientscheme.ParameterCodec).Do(ctx).Into(list)
	})
}

// Get reads one Lease.
func (c *Client) Get(ctx context.Context, name string) (*coordinationv1.Lease, error) {
	l := c.current.Load()
	return attempt(ctx, c, l, "get", func(ctx context.Context) (*coordinationv1.Lease, error) {
		return l.client.Leases(c.namespace).Get(ctx, name, metav1.GetOptions{})
	})
}

// put creates a Lease that has no version, and updates one that has.
func (c *Client) put(ctx context.Context, l *link, lease *coordinationv1.Lease) (*coordinationv1.Lease, error) {
	leases := l.client.Leases(c.namespace)
	if lease.ResourceVersion == "" {
		return attempt(ctx, c, l, "create", func(ctx context.Context) (*coordinationv1.Lease, error) {
			return leases.Create(ctx, lease, metav1.CreateOptions{})
		})
	}
	return attempt(ctx, c, l, "update", func(ctx context.Context) (*coordinationv1.Lease, error) {
		return leases.Update(ctx, lease, metav1.UpdateOptions{})
	})
}

// Delete deletes a Lease. One that is gone counts as deleted.
func (c *Client) Delete(ctx context.Context, name string, options metav1.DeleteOptions) error {
	l := c.current.Load()
	_, err := attempt(ctx, c, l, "delete", func(ctx context.Context) (struct{}, error) {
		return struct{}{}, c.optional(l, http.MethodDelete).Name(name).Body(&options).Do(ctx).Error()
	})
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}
