// Package channels has helpers for channels that only signal.
package channels

// IsClosed reports whether ch is closed. Nothing may ever be sent on it.
func IsClosed(ch <-chan struct{}) bool {
	select {
	case <-ch:
		return true
	default:
		return false
	}
}

// Signal wakes the receiver of ch, which must have a buffer of one. It never blocks, so signals
// that are sent before the receiver looks count as one.
func Signal(ch chan<- struct{}) {
	select {
	case ch <- struct{}{}:
	default:
	}
}
