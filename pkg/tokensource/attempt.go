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

// refusalLag is how long a request that lost its connection waits to learn whether a 401 was the
// reason. The server announces the close just before it sends the 401.
const refusalLag = 50 * time.Millisecond

// attempt is one try of a request with a token. It holds the copy of the request that is sent, and is
// that copy's context, so both take one allocation. The original request never gets the token, because
// http.Client would forward it on a redirect.
type attempt struct {
	context.Context // the caller's

	transport *transport
	token     atomic.Pointer[cachedToken] // the token that the request carries now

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

// sendThrough sends the attempt with the transport that l wraps.
func (a *attempt) sendThrough(l innerTransport) (*http.Response, error) {
	if l.direct {
		// The traces are combined here because httptrace does it by reflection, which costs more than the
		// rest of the attempt.
		a.traced = httptrace.WithClientTrace(context.Background(), &a.trace)
		if callerGotConn := httptrace.ContextClientTrace(a.Context); callerGotConn != nil {
			a.trace, a.callerGotConn = *callerGotConn, callerGotConn.GotConn
		}
		a.trace.GotConn = a.gotConn
	}
	defer a.ended.Store(true) // the response keeps the context, and with it the hook
	return l.next.RoundTrip(&a.request)
}

// gotConn replaces the token if it has been refused or refreshed since the attempt started.
//
// The API server closes an HTTP/2 connection after a 401, and the HTTP/2 transport moves the
// unprocessed requests to a new one. With the refused token they would get that connection closed too,
// and the transport would back off for 1 s, 2 s, 4 s. The transport calls this hook before each try,
// on the caller's goroutine. Unless the request is cancelled, the previous try has ended, so nothing
// is reading the header.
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

// hasCurrentToken compares with the cached token, because a refusal is recorded only there.
func (a *attempt) hasCurrentToken() bool {
	current := a.transport.credentials.schedule.Load().token
	return current.value == a.token.Load().value && !current.refused.Load() && !current.isRetired()
}

func (a *attempt) cancelled() bool {
	select {
	case <-a.request.Cancel: //nolint:staticcheck // http.Client.Timeout still uses it
		return true
	default:
		return a.Err() != nil
	}
}
