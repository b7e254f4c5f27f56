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
const refusalLag = 50 * time.Millisecond

// attempt is one sending of a request with a token: the copy that goes out, and that copy's context,
// in a single allocation. The original is never given the token, or http.Client would carry it along
// a redirect.
type attempt struct {
	context.Context // the caller's

	transport *transport
	token     atomic.Pointer[cachedToken] // the one that it carries now

	request http.Request
	url     url.URL   // a copy, because client-go's WebSocket transport rewrites it
	header  [1]string // backs the request's Authorization header

	trace         httptrace.ClientTrace
	traced        context.Context // holds trace and nothing else
	callerGotConn func(httptrace.GotConnInfo)

	connected, ended atomic.Bool
}

type attemptKey struct{}

func newAttempt(transport *transport, req *http.Request, token *cachedToken) *attempt {
	a := &attempt{Context: req.Context(), transport: transport, url: *req.URL, header: [1]string{token.header}, traced: context.Background()}
	a.token.Store(token)
	a.request = *req.WithContext(a)
	a.request.URL = &a.url
	a.request.Header = make(http.Header, len(req.Header)+1)
	for name, values := range req.Header {
		a.request.Header[name] = slices.Clip(values)
	}
	a.request.Header[authorization] = a.header[:]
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

// sendThrough hands the attempt to the transport beneath l.
func (a *attempt) sendThrough(l innerTransport) (*http.Response, error) {
	if l.direct {
		// Composed by hand: httptrace would do it by reflection, which costs more than all the rest.
		a.traced = httptrace.WithClientTrace(context.Background(), &a.trace)
		if callerGotConn := httptrace.ContextClientTrace(a.Context); callerGotConn != nil {
			a.trace, a.callerGotConn = *callerGotConn, callerGotConn.GotConn
		}
		a.trace.GotConn = a.gotConn
	}
	defer a.ended.Store(true) // the response keeps the context, and with it the hook
	return l.next.RoundTrip(&a.request)
}

// gotConn swaps a token that has been refused or replaced since the attempt set out.
//
// The API server closes an HTTP/2 connection after a 401, and the HTTP/2 transport moves the requests
// that it had not yet read to a new one. With the dead token they would get that closed too, and
// the transport would back off for 1 s, 2 s, 4 s. It calls this hook before each try, on the caller's
// goroutine. Unless the request is cancelled the previous try has ended, so nothing is reading the header.
func (a *attempt) gotConn(info httptrace.GotConnInfo) {
	if a.callerGotConn != nil {
		a.callerGotConn(info)
	}
	moved := a.connected.Swap(true)
	if a.ended.Load() || !moved && a.hasCurrentToken() {
		return
	}
	if conn, ok := info.Conn.(*tls.Conn); !ok || conn.ConnectionState().NegotiatedProtocol != "h2" {
		return
	}
	if a.hasCurrentToken() {
		backoff.Sleep(a.Context, refusalLag)
	}
	if token, err := a.transport.credentials.tokenToSend(a.Context); err == nil && !a.cancelled() {
		a.token.Store(token)
		a.header[0] = token.header
	}
}

// upToDate goes by the token in hand, since a refusal is recorded on that alone.
func (a *attempt) hasCurrentToken() bool {
	current := a.transport.credentials.schedule.Load().token
	return current.value == a.token.Load().value && !current.refused.Load()
}

func (a *attempt) cancelled() bool {
	select {
	case <-a.request.Cancel: //nolint:staticcheck // http.Client.Timeout still uses it
		return true
	default:
		return a.Err() != nil
	}
}
