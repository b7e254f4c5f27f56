package await

import (
	"cmp"
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"sync/atomic"
	"time"
)

// stream is a response body that fails with errSilent when a Read gets nothing for too long.
type stream struct {
	source     io.ReadCloser
	ctx        context.Context
	cancel     context.CancelCauseFunc
	maxSilence time.Duration
	watchdog   *time.Timer
	conn       atomic.Pointer[net.Conn] // only of a probe
}

func (s *stream) Read(p []byte) (int, error) {
	s.watchdog.Reset(s.maxSilence)
	n, err := s.source.Read(p)
	s.watchdog.Stop()
	if err != nil {
		err = s.causeOr(err)
	}
	return n, err
}

// abortSilent cancels the request. For a probe it also closes the connection.
func (s *stream) abortSilent() {
	if held := s.conn.Load(); held != nil {
		conn := *held
		if secure, ok := conn.(*tls.Conn); ok {
			conn = secure.NetConn() // a TLS close writes, and so may block
		}
		defer func() { _ = conn.Close() }()
	}
	s.cancel(fmt.Errorf("%w for %s", errSilent, s.maxSilence))
}

func (s *stream) causeOr(err error) error {
	return cmp.Or(context.Cause(s.ctx), err)
}

func (s *stream) close() {
	s.cancel(nil) // first, so that Close waits for nothing
	_ = s.source.Close()
}
