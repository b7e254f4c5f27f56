package tenuretest

import (
	"maps"
	"net"
	"slices"
	"sync"
)

// listener hands a proxy's server connections that can be blackholed and cut.
type listener struct {
	net.Listener
	proxy *Proxy
}

func (l listener) Accept() (net.Conn, error) {
	tcp, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	c := &conn{Conn: tcp, proxy: l.proxy, closed: make(chan struct{})}
	l.proxy.mu.Lock()
	defer l.proxy.mu.Unlock()
	l.proxy.conns[c] = struct{}{}
	l.proxy.accepted++
	return c, nil
}

func (p *Proxy) closeConnections() {
	p.mu.Lock()
	conns := slices.Collect(maps.Keys(p.conns))
	p.mu.Unlock()
	for _, c := range conns {
		_ = c.Close()
	}
}

type conn struct {
	net.Conn
	proxy     *Proxy
	closed    chan struct{}
	closeOnce sync.Once
}

func (c *conn) Read(buffer []byte) (int, error) {
	n, err := c.Conn.Read(buffer)
	if !c.pass() {
		return 0, net.ErrClosed
	}
	return n, err
}

func (c *conn) Write(data []byte) (int, error) {
	if !c.pass() {
		return 0, net.ErrClosed
	}
	return c.Conn.Write(data)
}

func (c *conn) Close() error {
	c.closeOnce.Do(func() {
		close(c.closed)
		c.proxy.mu.Lock()
		defer c.proxy.mu.Unlock()
		delete(c.proxy.conns, c)
	})
	return c.Conn.Close()
}

// pass waits until there is no blackhole. It returns false if the connection or the proxy closes first.
func (c *conn) pass() bool {
	for {
		hole, closed := c.proxy.claimBlackhole()
		if closed || hole == nil {
			return !closed
		}
		select {
		case <-hole.healed:
		case <-c.closed:
			return false
		}
	}
}

func (p *Proxy) claimBlackhole() (hole *Fault, proxyClosed bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, fault := range p.faults {
		if fault.action == blackhole {
			fault.hits++
			return fault, p.closed
		}
	}
	return nil, p.closed
}
