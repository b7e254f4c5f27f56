package rig

import (
	"context"
	"os"
	"sync"
	"time"

	"github.com/tenure-operator/tenure/internal/backoff"
	"github.com/tenure-operator/tenure/pkg/tenuretest"
)

// TokenFile is a file that is kept filled with short-lived tokens, as the kubelet does.
type TokenFile struct {
	path string
	user *tenuretest.User
	ttl  time.Duration

	mu      sync.Mutex
	paused  bool
	current tenuretest.Token
}

// Pause stops the renewals, as an outage of the issuer would, and returns the last token.
func (f *TokenFile) Pause() tenuretest.Token {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.paused = true
	return f.current
}

// Resume writes a new token at once, and goes on renewing.
func (f *TokenFile) Resume() error {
	f.mu.Lock()
	f.paused = false
	f.mu.Unlock()
	return f.renew()
}

func (f *TokenFile) keepFresh(ctx context.Context) {
	for backoff.Sleep(ctx, f.ttl/4) {
		_ = f.renew() // a failure shows as an expired token, and the next round tries again
	}
}

func (f *TokenFile) renew() error {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.paused {
		return nil
	}
	f.current = f.user.Token(f.ttl)
	if err := os.WriteFile(f.path+".new", []byte(f.current.Value), 0o600); err != nil {
		return err
	}
	return os.Rename(f.path+".new", f.path)
}
