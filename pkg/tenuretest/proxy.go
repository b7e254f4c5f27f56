package tenuretest

import (
	"crypto/tls"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"path/filepath"
	"sync"

	"k8s.io/client-go/rest"
)

// Proxy stands between a client and the API server, records requests and injects faults. It speaks
// TLS and HTTP/2 as the server does, and adds no credentials. It is safe for concurrent use.
type Proxy struct {
	cluster  *Cluster
	config   *rest.Config
	upstream *upstream
	server   *http.Server
	running  sync.WaitGroup

	mu       sync.Mutex
	closed   bool
	log      []*Request
	open     map[*exchange]struct{}
	conns    map[*conn]struct{}
	accepted int
	faults   []*Fault
}

// NewProxy starts a proxy for the client that base describes. It closes with the cluster.
// Add transport wrappers, such as a token source, to [Proxy.Config] and not to base.
func (c *Cluster) NewProxy(base *rest.Config) (*Proxy, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.stopped {
		return nil, errStopped
	}
	p, err := newProxy(c, base)
	if err != nil {
		return nil, fmt.Errorf("tenuretest: starting a proxy: %w", err)
	}
	c.proxies = append(c.proxies, p)
	return p, nil
}

func newProxy(c *Cluster, base *rest.Config) (*Proxy, error) {
	upstream, err := newUpstream(c, base)
	if err != nil {
		return nil, err
	}
	// The API server's own certificate leaves the address as the only change for a client.
	certificate, err := tls.LoadX509KeyPair(filepath.Join(c.certDir, "apiserver.crt"), filepath.Join(c.certDir, "apiserver.key"))
	if err != nil {
		return nil, err
	}
	tcp, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}

	p := &Proxy{cluster: c, config: rest.CopyConfig(base), upstream: upstream, open: map[*exchange]struct{}{}, conns: map[*conn]struct{}{}}
	p.config.Host = "https://" + tcp.Addr().String()
	p.server = &http.Server{
		Handler:           http.HandlerFunc(p.serve),
		TLSConfig:         &tls.Config{Certificates: []tls.Certificate{certificate}, ClientAuth: tls.RequestClientCert},
		HTTP2:             &http.HTTP2Config{MaxConcurrentStreams: 100}, // the API server's default
		ReadHeaderTimeout: patience,
		ErrorLog:          log.New(io.Discard, "", 0), // broken connections are the point
	}
	p.running.Go(func() { _ = p.server.ServeTLS(listener{Listener: tcp, proxy: p}, "", "") })
	return p, nil
}

// Config returns a new copy of the base config that leads through the proxy.
func (p *Proxy) Config() *rest.Config { return rest.CopyConfig(p.config) }

// Close breaks the proxy's connections and stops it. It may be called more than once.
func (p *Proxy) Close() {
	p.mu.Lock()
	p.closed = true
	for e := range p.open {
		e.cancel(errCut)
	}
	p.mu.Unlock()

	p.closeConnections()
	_ = p.server.Close()
	p.running.Wait()
	p.upstream.close()
}

// Requests returns the matching requests so far, oldest first, including those that a fault hit.
func (p *Proxy) Requests(m Match) []Request {
	m.check()
	p.mu.Lock()
	defer p.mu.Unlock()
	var found []Request
	for _, request := range p.log {
		if m.matches(request) {
			found = append(found, *request)
		}
	}
	return found
}

// Count returns the number of matching requests so far.
func (p *Proxy) Count(m Match) int { return len(p.Requests(m)) }

// Answered returns the number of matching requests whose [Request.Code] is code.
func (p *Proxy) Answered(m Match, code int) int {
	count := 0
	for _, request := range p.Requests(m) {
		if request.Code == code {
			count++
		}
	}
	return count
}

// Open returns the number of matching requests that are under way, such as open watches.
func (p *Proxy) Open(m Match) int {
	m.check()
	p.mu.Lock()
	defer p.mu.Unlock()
	count := 0
	for e := range p.open {
		if m.matches(e.request) {
			count++
		}
	}
	return count
}

// Connections returns the number of TCP connections that clients have made so far.
func (p *Proxy) Connections() int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.accepted
}
