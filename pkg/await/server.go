package await

import (
	"cmp"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptrace"
	"net/url"
	"path"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/connrotation"
	"k8s.io/client-go/util/flowcontrol"

	"github.com/tenure-operator/tenure/internal/connection"
)

// server sends single GET requests through client-go's transport. It does not use rest.Request, which
// retries without telling the caller, turns some failures into empty watches, and adds a goroutine to
// each watch.
type server struct {
	base     *url.URL
	client   *http.Client
	dialer   *connrotation.Dialer
	limiter  flowcontrol.RateLimiter // nil: no limit
	starting chan struct{}           // one entry for each request that is starting
	// ownsConnections is false if the config brought a transport, which others may be using.
	ownsConnections bool
}

func newServer(cfg *rest.Config) (*server, error) {
	cfg, dialer := connection.Dedicated(cfg)
	cfg.UserAgent = cmp.Or(cfg.UserAgent, rest.DefaultKubernetesUserAgent())
	s := &server{dialer: dialer, limiter: cfg.RateLimiter, ownsConnections: cfg.Transport == nil}
	s.starting = make(chan struct{}, maxStarting)
	cfg.Dial = s.dial
	if s.limiter == nil && cfg.QPS > 0 {
		s.limiter = flowcontrol.NewTokenBucketRateLimiter(cfg.QPS, cmp.Or(cfg.Burst, rest.DefaultBurst))
	}

	var err error
	s.base, _, err = rest.DefaultServerUrlFor(cfg)
	if err != nil {
		return nil, err
	}
	s.client, err = rest.HTTPClientFor(cfg)
	if err != nil {
		return nil, err
	}
	return s, nil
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
	hasToken   bool // the rate limiter has already allowed it
}

// read decodes the whole answer into out. As in client-go, reads are rate limited and watches not.
func (s *server) read(ctx context.Context, req request, out any) error {
	if s.limiter != nil && !req.hasToken {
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

// tryToken reports whether the rate limiter allows a read now, and takes its token if so.
func (s *server) tryToken() bool { return s.limiter == nil || s.limiter.TryAccept() }

// open returns the body of a 200 answer, which the caller must close.
func (s *server) open(wait context.Context, req request) (*stream, error) {
	release, err := s.waitToStart(wait)
	if err != nil {
		return nil, err
	}
	defer release()

	ctx, cancel := context.WithCancelCause(context.WithValue(wait, waitKey{}, wait))
	body := &stream{ctx: ctx, cancel: cancel, maxSilence: req.maxSilence}
	if s.ownsConnections {
		ctx = httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{
			GotConn: func(info httptrace.GotConnInfo) { body.conn.Store(&info.Conn) },
		})
	}
	target := *s.base
	target.Path, target.RawPath = path.Join("/", s.base.Path, req.path), ""
	target.RawQuery = req.query.Encode()
	get, err := http.NewRequestWithContext(ctx, http.MethodGet, target.String(), nil)
	if err != nil {
		cancel(nil)
		return nil, err
	}
	get.Header.Set("Accept", cmp.Or(req.accept, "application/json"))

	body.watchdog = time.AfterFunc(req.maxSilence, body.abortSilent)
	resp, err := s.send(get) //nolint:bodyclose // body.close does
	body.watchdog.Stop()
	if err != nil {
		defer cancel(nil)
		return nil, body.causeOr(withoutForeignStatus(err))
	}
	body.source = resp.Body
	if resp.StatusCode != http.StatusOK {
		defer body.close()
		return nil, statusError(resp.StatusCode, resp.Header, body)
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
	select {
	case s.starting <- struct{}{}:
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	overdue := time.AfterFunc(maxStartTime, func() { <-s.starting })
	return func() {
		if overdue.Stop() {
			<-s.starting
		}
	}, nil
}

// send returns when the request's context ends, even if the transport does not: client-go runs an
// exec credential plugin with no context.
func (s *server) send(req *http.Request) (*http.Response, error) {
	type result struct {
		resp *http.Response
		err  error
	}
	ctx, answered := req.Context(), make(chan result)
	go func() {
		resp, err := s.client.Do(req)
		select {
		case answered <- result{resp, err}:
		case <-ctx.Done():
			if err == nil {
				_ = resp.Body.Close()
			}
		}
	}()
	select {
	case answer := <-answered:
		return answer.resp, answer.err
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// stream is a response body that fails with errSilent when a Read gets nothing for too long.
type stream struct {
	source     io.ReadCloser
	ctx        context.Context
	cancel     context.CancelCauseFunc
	maxSilence time.Duration
	watchdog   *time.Timer
	conn       atomic.Pointer[net.Conn]
}

func (s *stream) Read(p []byte) (int, error) {
	s.watchdog.Reset(s.maxSilence)
	n, err := s.source.Read(p)
	s.watchdog.Stop()
	if err != nil {
		err = s.causeOr(err)
	}
	return n, err
}

// abortSilent cancels the request. It also closes the connection, because HTTP/2 would otherwise send
// the retry over the same dead one.
func (s *stream) abortSilent() {
	if held := s.conn.Load(); held != nil {
		conn := *held
		if secure, ok := conn.(*tls.Conn); ok {
			conn = secure.NetConn() // a TLS close writes, and so may block
		}
		defer func() { _ = conn.Close() }()
	}
	s.cancel(fmt.Errorf("%w for %s", errSilent, s.maxSilence))
}

func (s *stream) causeOr(err error) error {
	return cmp.Or(context.Cause(s.ctx), err)
}

func (s *stream) close() {
	s.cancel(nil) // first, so that Close waits for nothing
	_ = s.source.Close()
}

// withoutForeignStatus hides the API status in a transport's error, because it is the answer to
// another request, such as a 404 for the Secret that holds the token. A 401 is kept, since it applies
// to this request too.
func withoutForeignStatus(err error) error {
	if _, wraps := errors.AsType[*apierrors.StatusError](err); wraps && !apierrors.IsUnauthorized(err) || meta.IsNoMatchError(err) {
		return errors.New(err.Error())
	}
	return err
}

// statusError builds the error for an answer other than 200, which a proxy may have written.
func statusError(code int, header http.Header, body io.Reader) error {
	const maxBody, maxText = 64 << 10, 256
	data, _ := io.ReadAll(io.LimitReader(body, maxBody))
	var status metav1.Status
	if json.Unmarshal(data, &status) != nil || status.Kind != "Status" {
		text := strings.TrimSpace(string(data[:min(len(data), maxText)]))
		status = apierrors.NewGenericServerResponse(code, http.MethodGet, schema.GroupResource{}, "", "", 0, false).ErrStatus
		status.Message = fmt.Sprintf("the server answered %d %s: %q", code, http.StatusText(code), text)
	}
	status.Code = int32(code)
	if seconds, err := strconv.ParseInt(header.Get("Retry-After"), 10, 32); err == nil {
		status.Details = cmp.Or(status.Details, &metav1.StatusDetails{})
		status.Details.RetryAfterSeconds = int32(seconds)
	}
	return &apierrors.StatusError{ErrStatus: status}
}
