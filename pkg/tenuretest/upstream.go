package tenuretest

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"net"
	"net/http"
	"net/url"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/connrotation"
)

// upstream is a proxy's way to the API server.
type upstream struct {
	url         *url.URL
	certificate []byte // of the proxy's client, if it has one
	transports  map[route]*http.Transport
	dialer      *connrotation.Dialer
}

type route struct {
	withCertificate bool
	upgrade         bool // exec and port-forward need HTTP/1
}

func newUpstream(c *Cluster, base *rest.Config) (*upstream, error) {
	if base == nil {
		return nil, errors.New("the base config is nil; pass User.Config() or Cluster.Config()")
	}
	server, err := url.Parse(c.admin.Host)
	if err != nil {
		return nil, err
	}
	u := &upstream{url: server, transports: map[route]*http.Transport{}, dialer: connrotation.NewDialer((&net.Dialer{}).DialContext)}

	var certificates []tls.Certificate
	if len(base.CertData) > 0 {
		pair, err := tls.X509KeyPair(base.CertData, base.KeyData)
		if err != nil {
			return nil, err
		}
		certificates, u.certificate = []tls.Certificate{pair}, pair.Certificate[0]
	}
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(c.admin.CAData)
	for _, r := range []route{{false, false}, {false, true}, {true, false}, {true, true}} {
		transport := &http.Transport{
			DialContext: u.dialer.DialContext, TLSClientConfig: &tls.Config{RootCAs: roots}, ForceAttemptHTTP2: !r.upgrade, DisableCompression: true,
		}
		if r.withCertificate {
			transport.TLSClientConfig.Certificates = certificates
		}
		u.transports[r] = transport
	}
	return u, nil
}

// transportFor presents the client's certificate only if the client did, so that a test which
// strips it from the config is really without it.
func (u *upstream) transportFor(r *http.Request) *http.Transport {
	presented := r.TLS.PeerCertificates
	return u.transports[route{
		withCertificate: len(presented) > 0 && bytes.Equal(presented[0].Raw, u.certificate),
		upgrade:         r.Header.Get("Upgrade") != "",
	}]
}

func (u *upstream) close() {
	for _, transport := range u.transports {
		transport.CloseIdleConnections() // also ends dials under way
	}
	u.dialer.CloseAll() // a connection whose requests were only just cancelled is not idle yet
}
