package listwatch

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptrace"
	"time"

	utilnet "k8s.io/apimachinery/pkg/util/net"
)

// Timeout is just over the API server's own default, so it only ends a lost request.
const Timeout = 70 * time.Second

// maxWithdrawals bounds the delay that saving connections may cause one request.
const maxWithdrawals = 2

var (
	errNoAnswer  = fmt.Errorf("the watch had no answer within %s", Timeout)
	errWithdrawn = errors.New("the request was withdrawn before it dialled")
)

// call is one Do or Open. It makes several HTTP requests if client-go retries. Only the caller's
// goroutine uses it.
type call struct {
	limiter *Limiter
	permit  *permit // nil between two requests
	result  outcome
	// abort, if set, is called when the connection fails, so that client-go does not retry.
	abort context.CancelCauseFunc
}

type callKey struct{}

// Do waits for its turn, and then calls send with a context that has a timeout.
func (l *Limiter) Do(ctx context.Context, priority Priority, send func(context.Context) error) error {
	return l.run(ctx, priority, nil, func(ctx context.Context) error {
		ctx, cancel := context.WithTimeout(ctx, Timeout)
		defer cancel()
		return send(ctx)
	})
}

// Open is Do for a watch, whose context must outlive the call. cancel must cancel ctx. Open calls
// it and returns the cause if the connection fails or no answer comes. client-go would hide both
// behind a watch that looks open and is empty.
func (l *Limiter) Open(ctx context.Context, cancel context.CancelCauseFunc, priority Priority, send func(context.Context) error) error {
	err := l.run(ctx, priority, cancel, func(ctx context.Context) error {
		defer time.AfterFunc(Timeout, func() { cancel(errNoAnswer) }).Stop()
		return send(ctx)
	})
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return err
}

func (l *Limiter) run(ctx context.Context, priority Priority, abort context.CancelCauseFunc, send func(context.Context) error) error {
	p, err := l.acquire(ctx, priority)
	if err != nil {
		return err
	}
	c := &call{limiter: l, permit: p, abort: abort}
	defer c.release()
	return send(context.WithValue(ctx, callKey{}, c))
}

func (c *call) release() {
	if c.permit != nil {
		c.limiter.release(c.permit, c.result)
		c.permit, c.result = nil, unsent
	}
}

// Wrap returns a copy of client that tells the Limiter how each request of Do and Open went, and
// makes client-go's own retries wait for their turn too. Other requests pass untouched.
func (*Limiter) Wrap(client *http.Client) *http.Client {
	wrapped, next := *client, client.Transport
	if next == nil {
		next = http.DefaultTransport
	}
	wrapped.Transport = transport{next}
	return &wrapped
}

type transport struct{ next http.RoundTripper }

var _ utilnet.RoundTripperWrapper = transport{}

func (t transport) WrappedRoundTripper() http.RoundTripper { return t.next }

func (t transport) RoundTrip(r *http.Request) (reply *http.Response, err error) {
	c, limited := r.Context().Value(callKey{}).(*call)
	if !limited {
		return t.next.RoundTrip(r)
	}
	for withdrawals := 0; ; withdrawals++ {
		reply, err = t.send(c, r, r.Body == nil && withdrawals < maxWithdrawals)
		if !errors.Is(err, errWithdrawn) {
			break
		}
	}
	if err != nil && c.abort != nil {
		c.abort(err)
	}
	return reply, err
}

// send makes one attempt. A wrapper of the transport, such as one that waits for a token, may hold
// hundreds of requests and release them together. If those find every connection full they are
// withdrawn before they dial, and queue again.
func (t transport) send(c *call, r *http.Request, mayWithdraw bool) (reply *http.Response, err error) {
	if c.permit == nil {
		if c.permit, err = c.limiter.acquire(r.Context(), FollowUp); err != nil {
			if r.Body != nil {
				_ = r.Body.Close() // A RoundTripper must, and the error to report is the other one.
			}
			return nil, err
		}
	}

	p := c.permit
	ctx, withdraw := context.WithCancelCause(r.Context()) // The caller's context ends with the reply, and releases this one.
	c.limiter.onSending(p)
	reply, err = t.next.RoundTrip(r.WithContext(httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{
		GetConn: func(string) {
			if !c.limiter.onConnecting(p) && mayWithdraw {
				withdraw(errWithdrawn)
			}
		},
		GotConn: func(httptrace.GotConnInfo) { c.limiter.onConnected(p) },
	})))
	if errors.Is(context.Cause(ctx), errWithdrawn) {
		if err == nil {
			_ = reply.Body.Close() // It could not be read any more.
		}
		reply, err = nil, errWithdrawn
	}
	// An answer keeps its permit until its body has been read.
	if c.result = outcomeOf(ctx, reply, err); c.result != answered {
		c.release()
	}
	return reply, err
}

func outcomeOf(ctx context.Context, reply *http.Response, err error) outcome {
	switch {
	case err != nil && ctx.Err() != nil:
		return unsent
	case err != nil, reply.StatusCode >= http.StatusInternalServerError, reply.StatusCode == http.StatusUnauthorized:
		return failed
	case reply.StatusCode == http.StatusTooManyRequests:
		return throttled
	default:
		return answered
	}
}
