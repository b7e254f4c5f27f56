package listwatch

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"net/http/httptrace"
	"sync"
	"time"

	utilnet "k8s.io/apimachinery/pkg/util/net"
)

const (
	// RequestTimeout is just over the API server's own default, so it only ends a lost request.
	RequestTimeout = 70 * time.Second
	// maxInFlight bounds the lists of one kind that await an answer, and likewise its watches. Each kind
	// has its own bounds, so that one which hangs, as behind a dead conversion webhook, holds up no other.
	maxInFlight = 384
	// maxConnecting bounds the requests that have no connection yet. Each request that finds all
	// connections full dials its own, although one new connection would serve a hundred of them.
	maxConnecting = 6
	// dialTime is the longest that a request counts as connecting. Far from the server, dials must overlap.
	dialTime = 250 * time.Millisecond
	// wrapperTime takes the place of dialTime while a wrapper of the transport holds the request.
	wrapperTime = 4 * time.Millisecond
)

var errNoAnswer = fmt.Errorf("the request had no answer within %s", RequestTimeout)

// Do waits for its turn and then calls send, which makes one request that belongs to no ListWatcher.
func (g *Group) Do(ctx context.Context, priority Priority, send func(context.Context) error) error {
	return g.kind(kindID{}).do(ctx, priority, send)
}

// do waits for its turn and then calls send, which makes one request.
func (k *kind) do(ctx context.Context, priority Priority, send func(context.Context) error) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	return k.group.send(ctx, cancel, &k.lists, priority, send)
}

// open is do for a watch, whose context must outlive the call. cancel must cancel ctx.
func (k *kind) open(ctx context.Context, cancel context.CancelCauseFunc, priority Priority, send func(context.Context) error) error {
	return k.group.send(ctx, cancel, &k.watches, priority, send)
}

// send holds a slot of inFlight while it calls request. If the connection fails or no answer comes, it
// calls cancel and returns the cause.
func (g *Group) send(
	ctx context.Context, cancel context.CancelCauseFunc, inFlight *prioritySemaphore, priority Priority, request func(context.Context) error,
) error {
	if err := inFlight.acquire(ctx, priority); err != nil {
		return err
	}
	defer inFlight.release()
	if err := g.connecting.acquire(ctx, priority); err != nil {
		return err
	}
	c := &call{group: g, priority: priority, cancel: cancel, stopConnecting: sync.OnceFunc(g.connecting.release)}
	defer c.stopConnecting()
	c.connectTimer = time.AfterFunc(dialTime, c.stopConnecting)
	defer c.connectTimer.Stop()
	timeout := time.AfterFunc(RequestTimeout, func() { cancel(errNoAnswer) })
	defer timeout.Stop()

	err := request(context.WithValue(ctx, callKey{}, c))
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return err
}

// call is what the transport needs to know of one call of Group.send.
type call struct {
	group          *Group
	priority       Priority
	cancel         context.CancelCauseFunc
	stopConnecting func()
	connectTimer   *time.Timer // calls stopConnecting
	sent           bool
}

type callKey struct{}

// Wrap returns the copy of client through which a Group's requests must go. Others pass untouched.
func Wrap(client *http.Client) *http.Client {
	wrapped := *client
	wrapped.Transport = transport{cmp.Or(client.Transport, http.DefaultTransport)}
	return &wrapped
}

// transport puts client-go's own retries under the Group's budget. A rest.Request sends a GET up to ten
// more times after a broken connection or a Retry-After. If a watch never connects, it returns one that
// looks open and is empty. See Request.Watch and Request.request in
// https://github.com/kubernetes/client-go/blob/v0.36.0/rest/request.go.
type transport struct{ next http.RoundTripper }

var _ utilnet.RoundTripperWrapper = transport{}

func (t transport) WrappedRoundTripper() http.RoundTripper { return t.next }

func (t transport) RoundTrip(r *http.Request) (*http.Response, error) {
	c, ok := r.Context().Value(callKey{}).(*call)
	if !ok {
		return t.next.RoundTrip(r)
	}
	isResend := c.sent
	c.sent = true
	if isResend {
		// If the context has ended, the next transport says so, and closes the body.
		_ = c.group.retries.wait(r.Context(), c.priority)
	}

	c.connectTimer.Reset(wrapperTime)
	reply, err := t.next.RoundTrip(r.WithContext(httptrace.WithClientTrace(r.Context(), &httptrace.ClientTrace{
		GetConn: func(string) { c.connectTimer.Reset(dialTime) },
		GotConn: func(httptrace.GotConnInfo) { c.stopConnecting() },
	})))
	if err != nil {
		c.cancel(err)
		return nil, err
	}
	c.stopConnecting()
	if c.priority != Urgent && reply.StatusCode < http.StatusInternalServerError {
		c.group.answers.Add(1)
	}
	if isResend && reply.StatusCode == http.StatusOK {
		c.group.retries.onRecovered()
	}
	return reply, nil
}
