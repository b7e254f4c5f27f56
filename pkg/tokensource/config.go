package tokensource

import (
	"context"
	"errors"
	"net/http"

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

	home, wrap := originOf(server), base.WrapTransport
	cfg.WrapTransport = func(next http.RoundTripper) http.RoundTripper {
		if wrap != nil {
			next = &beforeWrappers{layer{wrap(&afterWrappers{layer{next}, home})}, home}
		}
		return &transport{layer{next}, home, c}
	}
	return cfg, nil
}

// The base's wrappers run beneath the token, as they do with client-go's own. These two layers enclose
// them, so that a wrapper can neither swap the token for its own nor take it to another host.
type (
	beforeWrappers struct {
		layer
		home origin
	}
	afterWrappers struct {
		layer
		home origin
	}
	authorizationKey struct{}
)

func (b *beforeWrappers) RoundTrip(req *http.Request) (*http.Response, error) {
	if b.home.covers(req.URL) {
		req = req.WithContext(context.WithValue(req.Context(), authorizationKey{}, req.Header.Get(authorization)))
	}
	return b.next.RoundTrip(req)
}

func (a *afterWrappers) RoundTrip(req *http.Request) (*http.Response, error) {
	if intended, ok := req.Context().Value(authorizationKey{}).(string); ok {
		switch atHome, intact := a.home.covers(req.URL), req.Header.Get(authorization) == intended; {
		case atHome && !intact:
			req = authorized(req, intended)
		case !atHome && intact:
			req = req.Clone(req.Context())
			req.Header.Del(authorization)
		}
	}
	return a.next.RoundTrip(req)
}
