package tokensource

import (
	"errors"
	"net/http"
	"slices"

	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/client-go/rest"
)

// Config returns a copy of base whose only credential is c. It drops base's token, token file,
// password, client certificate, exec plugin and auth provider, and keeps all else: TLS roots, proxy,
// dialer, rate limits, impersonation and wrappers. base is not changed.
//
// The token goes only to the scheme, host and port of base.Host. Copies of the result share c. A copy
// that is given a token or a password of its own uses that instead.
func (c *Credentials) Config(base *rest.Config) (*rest.Config, error) {
	if base == nil {
		return nil, errors.New("tokensource: the base config is nil; pass one that names the API server")
	}
	server, _, err := rest.DefaultServerUrlFor(base)
	// The parser's error is left out, as it would quote a password in the URL.
	if err != nil || base.Host == "" || !originOf(server).valid() {
		return nil, errors.New("tokensource: the base config's Host is not an address; set it to a URL such as https://host:6443")
	}
	if tls, _ := utilnet.TLSClientConfig(base.Transport); tls != nil && (len(tls.Certificates) > 0 || tls.GetClientCertificate != nil) {
		return nil, errors.New("tokensource: the base config's Transport has a client certificate, which the server would prefer to the token; remove it")
	}

	// rest.CopyConfig writes to the exec plugin of the config that it copies.
	withoutPlugin := *base
	withoutPlugin.ExecProvider = nil
	cfg := rest.CopyConfig(&withoutPlugin)
	cfg.BearerToken, cfg.BearerTokenFile, cfg.Username, cfg.Password = "", "", "", ""
	cfg.CertFile, cfg.KeyFile, cfg.CertData, cfg.KeyData = "", "", nil, nil
	cfg.AuthProvider, cfg.AuthConfigPersister = nil, nil
	// A Host without a scheme may have meant https only because of the certificate just dropped.
	if now, _, err := rest.DefaultServerUrlFor(cfg); err != nil || now.Scheme != server.Scheme || server.User != nil {
		server.User = nil
		cfg.Host = server.String()
	}

	allowed, wrap := origins{originOf(server)}, base.WrapTransport
	direct := base.Transport == nil || isStandard(base.Transport)
	cfg.WrapTransport = func(next http.RoundTripper) http.RoundTripper {
		inner := innerTransport{next, direct}
		if wrap != nil {
			inner = innerTransport{next: wrap(&afterWrappers{inner, allowed})}
		}
		return &transport{innerTransport: inner, allowed: allowed, credentials: c}
	}
	return cfg, nil
}

// afterWrappers runs after the base config's wrappers, which see the token as they would see
// client-go's own. It makes sure that no wrapper has replaced the token or is sending it to another
// host.
type afterWrappers struct {
	innerTransport
	allowed origins
}

func (w *afterWrappers) RoundTrip(req *http.Request) (*http.Response, error) {
	a, ok := req.Context().Value(attemptKey{}).(*attempt)
	if !ok {
		return w.next.RoundTrip(req)
	}
	if w.allowed.matches(req.URL) && slices.Equal(a.transport.allowed, w.allowed) {
		// Make a new attempt, because a wrapper may send one request several times, even concurrently.
		own := newAttempt(a.transport, req, a.token.Load())
		resp, err := own.sendThrough(w.innerTransport)
		if err == nil {
			a.token.Store(own.token.Load())
		}
		return resp, err
	}
	if req.Header.Get(authorization) == a.header[0] {
		req = req.Clone(req.Context())
		req.Header.Del(authorization)
	}
	return w.next.RoundTrip(req)
}
