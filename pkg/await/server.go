package await

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http/httptrace"
	"net/url"
	"strings"
	"time"
	"unicode"

	"golang.org/x/sync/semaphore"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	clientgoscheme "k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/connrotation"
	"k8s.io/client-go/util/flowcontrol"

	"github.com/tenure-operator/tenure/internal/connection"
	"github.com/tenure-operator/tenure/internal/text"
)

// server sends single GET requests, and leaves their retries to the wait. It uses rest.Request's Stream
// for watches too, because Watch turns some failures into empty watches and needs a goroutine for each.
type server struct {
	client   *rest.RESTClient
	dialer   *connrotation.Dialer
	limiter  flowcontrol.RateLimiter // for reads; nil means no limit
	starting *semaphore.Weighted
	// ownsConnections is false if the config brought a transport, which others may be using.
	ownsConnections bool
}

func newServer(cfg *rest.Config) (*server, error) {
	cfg, dialer := connection.Dedicated(cfg)
	s := &server{dialer: dialer, limiter: cfg.RateLimiter, starting: semaphore.NewWeighted(maxStarting), ownsConnections: cfg.Transport == nil}
	if s.limiter == nil && cfg.QPS > 0 {
		s.limiter = flowcontrol.NewTokenBucketRateLimiter(cfg.QPS, cmp.Or(cfg.Burst, rest.DefaultBurst))
	}
	cfg.RateLimiter, cfg.QPS = nil, -1 // Stream would limit watches too
	cfg.Dial = s.dial
	cfg.UserAgent = cmp.Or(cfg.UserAgent, rest.DefaultKubernetesUserAgent())
	cfg.ContentConfig = rest.ContentConfig{NegotiatedSerializer: clientgoscheme.Codecs.WithoutConversion()}
	cfg.WarningHandlerWithContext = rest.NoWarnings{} // each renewal of a watch would repeat them

	var err error
	s.client, err = rest.UnversionedRESTClientFor(cfg)
	return s, err
}

type waitKey struct{}

// dial is cancelled when the wait that asked for it ends. net/http would otherwise let it finish, and
// leave a connection open after the Waiter has closed the others.
func (s *server) dial(ctx context.Context, network, address string) (net.Conn, error) {
	wait, ok := ctx.Value(waitKey{}).(context.Context)
	if !ok {
		wait = ctx
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(wait, cancel)()
	conn, err := s.dialer.DialContext(ctx, network, address)
	if err == nil && wait.Err() != nil {
		_ = conn.Close()
		return nil, wait.Err()
	}
	return conn, err
}

type request struct {
	path       string
	query      url.Values
	accept     string
	maxSilence time.Duration
	admitted   bool // the rate limiter has already allowed it
	isProbe    bool // its connection is closed if it gets no answer
}

// read decodes the whole answer into out. As in client-go, reads are rate limited and watches not.
func (s *server) read(ctx context.Context, req request, out any) error {
	if s.limiter != nil && !req.admitted {
		if err := s.limiter.Wait(ctx); err != nil {
			return fmt.Errorf("client rate limiter: %w", err)
		}
	}
	body, err := s.open(ctx, req)
	if err != nil {
		return err
	}
	defer body.close()
	data, err := io.ReadAll(body)
	if err == nil {
		err = json.Unmarshal(data, out)
	}
	if err != nil {
		return fmt.Errorf("reading %s: %w", req.path, err)
	}
	return nil
}

// tryAdmit reports whether the rate limiter allows a read now, and counts the read if so.
func (s *server) tryAdmit() bool { return s.limiter == nil || s.limiter.TryAccept() }

// probeTimeout is how long a connection gets to show that it is alive.
const probeTimeout = 2 * time.Second

// dropDeadConnection follows a request that fell silent. HTTP/2 would send the retry over the same
// connection, which other waits share, so that is closed only if a probe gets no answer either.
// Any answer will do. The server exempts this path from its queues.
func (s *server) dropDeadConnection(ctx context.Context) {
	if !s.ownsConnections {
		return
	}
	body, err := s.open(ctx, request{path: "/livez", query: url.Values{"exclude": {"etcd"}}, maxSilence: probeTimeout, isProbe: true})
	if err == nil {
		body.close()
	}
}

// open returns the body of a successful answer, which the caller must close.
func (s *server) open(wait context.Context, req request) (*stream, error) {
	release, err := s.waitToStart(wait)
	if err != nil {
		return nil, err
	}
	defer release()

	ctx, cancel := context.WithCancelCause(context.WithValue(wait, waitKey{}, wait))
	body := &stream{ctx: ctx, cancel: cancel, maxSilence: req.maxSilence}
	if req.isProbe {
		ctx = httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{
			GotConn: func(info httptrace.GotConnInfo) { body.conn.Store(&info.Conn) },
		})
	}
	get := s.client.Get().AbsPath(req.path).MaxRetries(0).SetHeader("Accept", cmp.Or(req.accept, "application/json"))
	for name := range req.query {
		get.Param(name, req.query.Get(name))
	}

	body.watchdog = time.AfterFunc(req.maxSilence, body.abortSilent)
	body.source, err = send(ctx, get)
	body.watchdog.Stop()
	if err != nil {
		defer cancel(nil)
		return nil, body.causeOr(requestError(err))
	}
	return body, nil
}

// Requests that start together each dial a connection, and a thousand of them fragment the stack
// memory. So at most maxStarting start at a time. One that has no answer after maxStartTime stops
// counting towards that limit.
const (
	maxStarting  = 64
	maxStartTime = 250 * time.Millisecond
)

func (s *server) waitToStart(ctx context.Context) (release func(), err error) {
	if err := s.starting.Acquire(ctx, 1); err != nil {
		return nil, err
	}
	overdue := time.AfterFunc(maxStartTime, func() { s.starting.Release(1) })
	return func() {
		if overdue.Stop() {
			s.starting.Release(1)
		}
	}, nil
}

// send returns when ctx ends, even if the transport does not: client-go runs an exec credential plugin
// with no context.
func send(ctx context.Context, req *rest.Request) (io.ReadCloser, error) {
	type result struct {
		body io.ReadCloser
		err  error
	}
	answered := make(chan result)
	go func() {
		body, err := req.Stream(ctx)
		select {
		case answered <- result{body, err}:
		case <-ctx.Done():
			if err == nil {
				_ = body.Close()
			}
		}
	}()
	select {
	case answer := <-answered:
		return answer.body, answer.err
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// requestError makes the error of a request safe to classify and to print.
func requestError(err error) error {
	_, fromTransport := errors.AsType[*url.Error](err)
	status, hasStatus := errors.AsType[*apierrors.StatusError](err)
	switch {
	case fromTransport && (hasStatus && !apierrors.IsUnauthorized(err) || meta.IsNoMatchError(err)):
		// This is the answer to another request, such as a 404 for the Secret that holds the token.
		// Only a 401 applies to this request too.
		return errors.New(err.Error())
	case !fromTransport && hasStatus && strings.ContainsFunc(status.ErrStatus.Message, unicode.IsControl):
		// client-go copies the page of a proxy's 403 into the message as it is.
		status.ErrStatus.Message = text.Printable(status.ErrStatus.Message)
	}
	return err
}
