package tokensource

import (
	"context"
	"net/http"
	"net/http/httptrace"
	"net/url"
	"slices"
	"sync/atomic"
)

const authorization = "Authorization"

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
