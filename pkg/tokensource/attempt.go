package tokensource

import (
	"context"
	"crypto/tls"
	"net/http"
	"net/http/httptrace"
	"net/url"
	"slices"
	"sync/atomic"
	"time"

	"github.com/tenure-operator/tenure/internal/backoff"
)

const authorization = "Authorization"

// verdictLag is how long a request that lost its connection waits to hear whether a 401 was the
// reason. The server announces the close just before it sends the 401.
const verdictLag = 50 * time.Millisecond

// attempt is one sending of a request with a token: the copy that goes out, and that copy's context,
// in a single allocation. The original is never given the token, or http.Client would carry it along
// a redirect.
type attempt struct {
	context.Context // the caller's

	via   *transport
	first *held // the token that it set out with
	token *held // the one that it carries now

	request http.Request
	url     url.URL   // a copy, because client-go's WebSocket transport rewrites it
	header  [1]string // backs the request's Authorization header

	trace  httptrace.ClientTrace
	traced context.Context // holds trace and nothing else
	outer  func(httptrace.GotConnInfo)

	connected atomic.Bool
}

type attemptKey struct{}

func newAttempt(via *transport, req *http.Request, token *held) *attempt {
	a := &attempt{Context: req.Context(), via: via, first: token, token: token, url: *req.URL, header: [1]string{token.header}}

	// Composed by hand: httptrace would do it by reflection, which costs more than all the rest.
	a.traced = httptrace.WithClientTrace(context.Background(), &a.trace)
	if outer := httptrace.ContextClientTrace(a.Context); outer != nil {
		a.trace, a.outer = *outer, outer.GotConn
	}
	a.trace.GotConn = a.gotConn

	a.request = *req.WithContext(a)
	a.request.URL = &a.url
	a.request.Header = a.authorize(req.Header)
	return a
}

// Value adds the attempt and its trace to the caller's values.
func (a *attempt) Value(key any) any {
	if key == (attemptKey{}) {
		return a
	}
	if trace := a.traced.Value(key); trace != nil {
		return trace
	}
	return a.Context.Value(key)
}

// String keeps the token out of a printed context.
func (a *attempt) String() string { return "tokensource.attempt" }

// authorize returns a copy of header with the attempt's token.
func (a *attempt) authorize(header http.Header) http.Header {
	out := make(http.Header, len(header)+1)
	for name, values := range header {
		out[name] = slices.Clip(values)
	}
	out[authorization] = a.header[:]
	return out
}

// gotConn swaps a token that has been refused since the attempt set out.
//
// The API server closes an HTTP/2 connection after a 401, and the HTTP/2 transport moves the requests
// that it had not yet read to a new one. With the dead token they would get that closed too, and
// the transport would back off for 1 s, 2 s, 4 s. It calls this hook before each try, on the caller's
// goroutine and with the previous try ended, so nothing else is reading the header.
func (a *attempt) gotConn(info httptrace.GotConnInfo) {
	if a.outer != nil {
		a.outer(info)
	}
	moved := a.connected.Swap(true)
	if !moved && !a.token.refused.Load() {
		return
	}
	if conn, ok := info.Conn.(*tls.Conn); !ok || conn.ConnectionState().NegotiatedProtocol != "h2" {
		return
	}
	if !a.token.refused.Load() {
		backoff.Sleep(a.Context, verdictLag)
	}
	if !a.token.refused.Load() {
		return
	}
	if token, err := a.via.credentials.acquire(a.Context); err == nil {
		a.token, a.header[0] = token, token.header
	}
}

// judged returns the token that resp is a verdict on. A transport beneath that copied the header
// will have missed a swap.
func (a *attempt) judged(resp *http.Response) *held {
	if a.token != a.first && resp != nil && resp.Request != nil && resp.Request.Header.Get(authorization) == a.first.header {
		return a.first
	}
	return a.token
}
