package channels

import "context"

// WaitFor reports whether done closes before ctx ends or abort closes. abort may be nil.
func WaitFor(ctx context.Context, done, abort <-chan struct{}) bool {
	if IsClosed(done) {
		return true
	}
	select {
	case <-done:
	case <-abort:
	case <-ctx.Done():
	}
	return IsClosed(done)
}
