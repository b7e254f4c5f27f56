package tokensource

import (
	"errors"
	"fmt"
	"net/http"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/streaming/pkg/httpstream"
)

// Transport returns a RoundTripper that adds the token to requests for host, and sends them once more
// after a 401. host is a URL such as "https://api.example.com:8443", of which the scheme, host and
// port are used, or a bare name, which means https. A nil next means [http.DefaultTransport].
//
// Requests for any other address, redirects included, pass through without the token. So do requests
// that have an Authorization header already. See also [Credentials.TransportFor].
func (c *Credentials) Transport(host string, next http.RoundTripper) (http.RoundTripper, error) {
	allowed := parseOrigin(host)
	if !allowed.valid() {
		return nil, errors.New("tokensource: the host of Transport is not an address; set it to a URL such as https://api.example.com")
	}
	return c.newTransport(origins{allowed}, nil, next), nil
}

func (c *Credentials) newTransport(allowed origins, refused func(*http.Response) bool, next http.RoundTripper) *transport {
	if next == nil {
		next = http.DefaultTransport
	}
	return &transport{innerTransport: innerTransport{next, isStandard(next)}, allowed: allowed, refused: refused, credentials: c}
}

// innerTransport is a wrapped transport, with the methods by which client-go and net/http reach it.
type innerTransport struct {
	next http.RoundTripper
	// direct means that next is net/http's transport, with no user code in between. Only then is it
	// known when a request's header is read, so that its token can be replaced safely between tries.
	direct bool
}

func isStandard(next http.RoundTripper) bool {
	_, ok := next.(*http.Transport)
	return ok
}

func (l innerTransport) WrappedRoundTripper() http.RoundTripper { return l.next }
func (l innerTransport) CloseIdleConnections()                  { utilnet.CloseIdleConnectionsFor(l.next) }

type transport struct {
	innerTransport
	allowed     origins
	refused     func(*http.Response) bool // nil means status 401
	credentials *Credentials
}

func (t *transport) RoundTrip(req *http.Request) (*http.Response, error) {
	// A caller that set its own header wants another identity, and must not get this one's permissions.
	if own := req.Header[authorization]; len(own) > 0 && own[0] != "" || !t.allowed.matches(req.URL) {
		return t.next.RoundTrip(req)
	}
	token, err := t.credentials.tokenToSend(req.Context())
	if err != nil {
		if req.Body != nil {
			_ = req.Body.Close()
		}
		return nil, err
	}

	resp, refused, err := t.send(newAttempt(t, req, token))
	hasBody := req.Body != nil && req.Body != http.NoBody
	if refused == nil || hasBody && req.GetBody == nil {
		return resp, err
	}
	if resp != nil && resp.Body != nil {
		_ = resp.Body.Close()
	}

	token, err = t.credentials.waitForToken(req.Context(), refused)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", apierrors.NewUnauthorized("the server refused the token"), err)
	}
	again := newAttempt(t, req, token)
	if hasBody {
		again.request.Body, err = req.GetBody()
		if err != nil {
			return nil, fmt.Errorf("tokensource: rewinding the body to send it again after a refusal: %w", err)
		}
	}
	t.credentials.metrics.resends.Inc()
	resp, _, err = t.send(again)
	return resp, err
}

// send sends the attempt and records whether the server accepted its token. It returns the token if it
// was refused.
func (t *transport) send(a *attempt) (resp *http.Response, refused *cachedToken, err error) {
	resp, err = a.sendThrough(t.innerTransport)
	isRefusal := err != nil && isRefusedUpgrade(err)
	if err == nil && resp != nil {
		isRefusal, err = t.isRefusal(resp)
		if err != nil {
			return nil, nil, err
		}
	}
	switch {
	case isRefusal:
		refused = a.token.Load()
		t.credentials.recordRefused(refused)
	case err == nil && !t.redirectsToOwnHost(a, resp):
		t.credentials.recordAccepted(a.token.Load())
	}
	return resp, refused, err
}

// redirectsToOwnHost reports whether resp leaves it to the next request to judge the token. A standby
// node redirects without looking at it.
func (t *transport) redirectsToOwnHost(a *attempt, resp *http.Response) bool {
	if resp == nil || resp.StatusCode/100 != 3 || resp.Header.Get("Location") == "" {
		return false
	}
	target, err := a.url.Parse(resp.Header.Get("Location"))
	return err == nil && t.allowed.matches(target)
}

// isRefusedUpgrade recognises a 401 from client-go's WebSocket transport, which returns no response:
// only the Status in its body or, failing that, its status line as text.
func isRefusedUpgrade(err error) bool {
	failure, ok := errors.AsType[*httpstream.UpgradeFailureError](err)
	return ok && failure.Cause != nil &&
		(apierrors.IsUnauthorized(failure.Cause) || strings.HasPrefix(failure.Cause.Error(), "websocket: bad handshake (401"))
}
