package tokensource

import (
	"context"
	"crypto/tls"
	"net/http"
	"net/http/httptrace"
	"time"

	"github.com/tenure-operator/tenure/internal/backoff"
)

// This file swaps the token of a request that the HTTP/2 transport moves to a new connection.
//
// The API server closes an HTTP/2 connection after a 401, and the transport retries the unprocessed
// requests on a new one. With the refused token they get that connection closed too, and the transport
// backs off for 1 s, 2 s, 4 s. That can be longer than the renewal of a Lease may take.
//
// The swap relies on the transport calling the GotConn hook before each try, on the caller's goroutine:
// https://github.com/golang/net/blob/v0.49.0/http2/transport.go#L609
// Unless the request is cancelled, the previous try has ended by then, so nothing is reading the header.
// If the hook is not called, the request keeps its token and is sent again after its own 401.
// This file can go when the transport lets its caller make those retries.

// refusalLag is how long a request that lost its connection waits to learn whether a 401 was the
// reason. The server announces the close just before it sends the 401.
const refusalLag = 50 * time.Millisecond

// sendThrough sends the attempt with the transport that l wraps.
func (a *attempt) sendThrough(l innerTransport) (*http.Response, error) {
	if l.direct {
		// The traces are combined here because httptrace does it by reflection, which costs more than the
		// rest of the attempt.
		a.traced = httptrace.WithClientTrace(context.Background(), &a.trace)
		if callerTrace := httptrace.ContextClientTrace(a.Context); callerTrace != nil {
			a.trace, a.callerGotConn = *callerTrace, callerTrace.GotConn
		}
		a.trace.GotConn = a.gotConn
	}
	defer a.ended.Store(true) // the response keeps the context, and with it the hook
	return l.next.RoundTrip(&a.request)
}

// gotConn replaces the token if it has been refused or refreshed since the attempt started.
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
