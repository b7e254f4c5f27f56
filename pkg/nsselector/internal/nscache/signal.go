package nscache

import "sync/atomic"

// signal is a channel that closes once, and takes memory only while someone waits for it. There are
// two for each kind in each namespace, and plain channels would add an eighth to the memory of a cache
// with shared watches. The zero value is open.
type signal struct{ channel atomic.Pointer[chan struct{}] }

var closedChannel = make(chan struct{})

func init() { close(closedChannel) }

func (s *signal) done() <-chan struct{} {
	if s.channel.Load() == nil {
		s.channel.CompareAndSwap(nil, new(make(chan struct{})))
	}
	return *s.channel.Load()
}

// close reports whether this is the first call.
func (s *signal) close() bool {
	before := s.channel.Swap(&closedChannel)
	if before != nil && before != &closedChannel {
		close(*before)
	}
	return before != &closedChannel
}
