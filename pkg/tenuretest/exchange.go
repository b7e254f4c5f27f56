package tenuretest

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"math"
	"net/http"
	"net/http/httputil"
	"strconv"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

var (
	errCut       = errors.New("cut by the proxy")
	errWatchOver = errors.New("the proxy ended the watch")
)

// exchange is one request on its way through a proxy.
type exchange struct {
	proxy   *Proxy
	request *Request
	faults  []*Fault // claimed on arrival
	stalls  []*Fault // injected since; guarded by proxy.mu
	lags    []*Fault // claimed on arrival or since; guarded by proxy.mu

	ctx    context.Context
	cancel context.CancelCauseFunc
}

func (p *Proxy) serve(w http.ResponseWriter, r *http.Request) {
	e, ok := p.begin(r)
	if !ok {
		panic(http.ErrAbortHandler)
	}
	defer p.end(e)

	// Until the body is read, the server does not notice a client that has given up.
	body, err := io.ReadAll(r.Body)
	if err == nil {
		err = e.handle(w, r, body)
	}
	if errors.Is(context.Cause(e.ctx), errWatchOver) {
		return
	}
	if err != nil {
		panic(http.ErrAbortHandler) // net/http's way to break a request
	}
}

func (p *Proxy) begin(r *http.Request) (*exchange, bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.closed {
		return nil, false
	}
	e := &exchange{proxy: p, request: describe(r)}
	e.ctx, e.cancel = context.WithCancelCause(r.Context())
	for _, fault := range p.faults {
		if fault.claim(e.request) {
			e.faults = append(e.faults, fault)
			if fault.action == lag {
				e.lags = append(e.lags, fault)
			}
			if fault.action.endsRequest() {
				break
			}
		}
	}
	p.log = append(p.log, e.request)
	p.open[e] = struct{}{}
	p.running.Add(1)
	return e, true
}

func (p *Proxy) end(e *exchange) {
	e.cancel(nil)
	p.mu.Lock()
	defer p.mu.Unlock()
	delete(p.open, e)
	p.running.Done()
}

func (e *exchange) handle(w http.ResponseWriter, r *http.Request, body []byte) error {
	for _, fault := range e.faults {
		switch fault.action {
		case cut:
			return errCut
		case fail:
			return e.refuse(w, r, fault)
		case stall, expire, delay:
			if err := e.hold(fault); err != nil {
				return err
			}
		}
	}

	var failure error
	forwarder := httputil.ReverseProxy{
		Rewrite:        func(r *httputil.ProxyRequest) { e.rewrite(r, body) },
		Transport:      e.proxy.upstream.transportFor(r),
		FlushInterval:  -1,
		ModifyResponse: e.receive,
		ErrorHandler:   func(_ http.ResponseWriter, _ *http.Request, err error) { failure = err },
		ErrorLog:       e.proxy.server.ErrorLog,
	}
	forwarder.ServeHTTP(closingWriter{w}, r.WithContext(e.ctx))
	return failure
}

func (e *exchange) rewrite(r *httputil.ProxyRequest, body []byte) {
	r.SetURL(e.proxy.upstream.url)
	if len(body) > 0 {
		// With GetBody the transport resends what a closing connection refused.
		r.Out.GetBody = func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(body)), nil }
		r.Out.Body, _ = r.Out.GetBody()
	} else {
		r.Out.Body = nil
	}
	if e.request.Verb == "watch" {
		r.Out.Header.Del("Accept-Encoding") // reply looks into the events
	}
	if token, ok := strings.CutPrefix(r.In.Header.Get("Authorization"), "Bearer "); ok {
		r.Out.Header.Set("Authorization", "Bearer "+e.proxy.cluster.issuer.unremembered(token))
	}
}

// receive applies the faults that come after the server has acted.
func (e *exchange) receive(response *http.Response) error {
	for _, fault := range e.faults {
		switch fault.action {
		case dropReply:
			return errCut
		case delayReply:
			if err := e.hold(fault); err != nil {
				return err
			}
		}
	}
	if err := e.holdWhileStalled(); err != nil {
		return err
	}
	e.record(response.StatusCode)
	if response.StatusCode != http.StatusSwitchingProtocols {
		if e.request.Verb == "watch" {
			response.Body = &delayLine{ReadCloser: response.Body, exchange: e}
		}
		response.Body = reply{ReadCloser: response.Body, exchange: e}
	}
	return nil
}

func (e *exchange) refuse(w http.ResponseWriter, r *http.Request, fault *Fault) error {
	retryAfter := int(math.Ceil(fault.duration.Seconds()))
	if retryAfter > 0 {
		w.Header().Set("Retry-After", strconv.Itoa(retryAfter))
	}
	method := r.Method
	if fault.code == http.StatusConflict {
		method = http.MethodPut // for a POST the reason would be AlreadyExists
	}
	status := apierrors.NewGenericServerResponse(fault.code, method, schema.GroupResource{}, "", "injected by tenuretest", retryAfter, false).Status()
	status.APIVersion, status.Kind = "v1", "Status"

	e.record(fault.code)
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(fault.code)
	return json.NewEncoder(w).Encode(status)
}

// hold waits until the fault is healed or, for a delay, has passed.
func (e *exchange) hold(fault *Fault) error {
	var passed <-chan time.Time
	if fault.action == delay || fault.action == delayReply {
		passed = time.After(fault.duration)
	}
	select {
	case <-fault.healed:
	case <-passed:
	case <-e.ctx.Done():
	}
	return e.ctx.Err()
}

func (e *exchange) holdWhileStalled() error {
	e.proxy.mu.Lock()
	stalls := e.stalls
	e.proxy.mu.Unlock()
	for _, fault := range stalls {
		if err := e.hold(fault); err != nil {
			return err
		}
	}
	return e.ctx.Err()
}

func (e *exchange) record(code int) {
	e.proxy.mu.Lock()
	defer e.proxy.mu.Unlock()
	e.request.Code = code
}

// reply is the body of the server's response, as the faults let it through.
type reply struct {
	io.ReadCloser
	exchange *exchange
}

func (r reply) Read(buffer []byte) (int, error) {
	n, err := r.ReadCloser.Read(buffer)
	if stopped := r.exchange.holdWhileStalled(); stopped != nil {
		if errors.Is(context.Cause(r.exchange.ctx), errWatchOver) {
			return 0, io.EOF
		}
		return 0, stopped
	}
	if r.exchange.request.Verb == "watch" && isExpiredEvent(buffer[:n]) {
		r.exchange.record(http.StatusGone)
	}
	return n, err
}

// isExpiredEvent goes by the words, which read the same in JSON, protobuf and CBOR.
func isExpiredEvent(data []byte) bool {
	return bytes.Contains(data, []byte("ERROR")) && bytes.Contains(data, []byte("Expired")) && bytes.Contains(data, []byte("too old"))
}

// closingWriter closes the connection after a 401, as the API server does.
type closingWriter struct{ http.ResponseWriter }

func (w closingWriter) WriteHeader(code int) {
	if code == http.StatusUnauthorized {
		w.Header().Set("Connection", "close")
	}
	w.ResponseWriter.WriteHeader(code)
}

func (w closingWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }
