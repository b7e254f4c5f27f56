package tokensource

import (
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/streaming/pkg/httpstream"
)

const authorization = "Authorization"

// Transport returns a RoundTripper that adds the token to requests for host, and sends them once more
// after a 401. host is a URL such as "https://api.example.com:8443", of which the scheme, host and
// port count, or a bare name, which means https. A nil next means [http.DefaultTransport].
//
// Requests for any other address, redirects included, pass through without the token. So do requests
// that have an Authorization header already.
func (c *Credentials) Transport(host string, next http.RoundTripper) (http.RoundTripper, error) {
	if !strings.Contains(host, "://") {
		host = "https://" + host
	}
	server, err := url.Parse(host)
	if err != nil || !originOf(server).valid() {
		return nil, errors.New("tokensource: the host of Transport is not an address; set it to a URL such as https://api.example.com")
	}
	if next == nil {
		next = http.DefaultTransport
	}
	return &transport{layer{next}, originOf(server), c}, nil
}

// layer lets client-go and net/http reach the transport beneath.
type layer struct{ next http.RoundTripper }

func (l layer) WrappedRoundTripper() http.RoundTripper { return l.next }
func (l layer) CloseIdleConnections()                  { utilnet.CloseIdleConnectionsFor(l.next) }

type transport struct {
	layer
	home        origin
	credentials *Credentials
}

func (t *transport) RoundTrip(req *http.Request) (*http.Response, error) {
	// Whoever set a header means to act as someone else, and must not get these rights instead.
	if own := req.Header[authorization]; len(own) > 0 && own[0] != "" || !t.home.covers(req.URL) {
		return t.next.RoundTrip(req)
	}
	token, err := t.credentials.acquire(req.Context())
	if err != nil {
		if req.Body != nil {
			_ = req.Body.Close()
		}
		return nil, err
	}

	resp, refused, err := t.send(authorized(req, token.header), token)
	hasBody := req.Body != nil && req.Body != http.NoBody
	if !refused || hasBody && req.GetBody == nil {
		return resp, err
	}
	if resp != nil && resp.Body != nil {
		_ = resp.Body.Close()
	}

	if token, err = t.credentials.obtain(req.Context(), token); err != nil {
		return nil, fmt.Errorf("%w: %w", apierrors.NewUnauthorized("the server refused the token"), err)
	}
	again := authorized(req, token.header)
	if hasBody {
		if again.Body, err = req.GetBody(); err != nil {
			return nil, fmt.Errorf("tokensource: rewinding the body to send it again after a 401: %w", err)
		}
	}
	t.credentials.metrics.resends.Inc()
	resp, _, err = t.send(again, token)
	return resp, err
}

// send makes one attempt and records the server's verdict on token.
func (t *transport) send(req *http.Request, token *held) (resp *http.Response, refused bool, err error) {
	resp, err = t.next.RoundTrip(req)
	switch {
	case err == nil && resp.StatusCode != http.StatusUnauthorized:
		t.credentials.accept(token)
	case err == nil || isRefusedUpgrade(err):
		t.credentials.retire(token)
		refused = true
	}
	return resp, refused, err
}

// isRefusedUpgrade recognises a 401 from client-go's WebSocket transport, which returns no response:
// only the Status in its body or, failing that, its status line as text.
func isRefusedUpgrade(err error) bool {
	failure, ok := errors.AsType[*httpstream.UpgradeFailureError](err)
	return ok && failure.Cause != nil &&
		(apierrors.IsUnauthorized(failure.Cause) || strings.HasPrefix(failure.Cause.Error(), "websocket: bad handshake (401"))
}

// authorized returns a copy of req with the header. The original stays as it is, or http.Client would
// carry the token along a redirect. The URL is copied too, because the WebSocket transport rewrites it.
func authorized(req *http.Request, header string) *http.Request {
	// One allocation for all three.
	parts := &struct {
		request http.Request
		url     url.URL
		values  [1]string
	}{*req, *req.URL, [1]string{header}}
	out := &parts.request
	out.URL = &parts.url
	out.Header = make(http.Header, len(req.Header)+1)
	for name, values := range req.Header {
		out.Header[name] = slices.Clip(values)
	}
	out.Header[authorization] = parts.values[:]
	return out
}
