package peering

import (
	"context"
	"sync/atomic"
	"time"

	"k8s.io/utils/ptr"

	"github.com/tenure-operator/tenure/internal/seam"
	"github.com/tenure-operator/tenure/internal/usercode"
)

const (
	warmingUp = "warming up"
	// readinessPoll is how often the cache is asked whether it can serve.
	readinessPoll = 100 * time.Millisecond
)

// readiness is whether a replica could work. It is found out away from the election's goroutine,
// because asking a cache may block.
type readiness struct {
	// cache is nil unless it can say whether it serves.
	cache  seam.Server
	reason atomic.Pointer[string]
	// servesConversion reports whether the manager has a conversion webhook.
	servesConversion func() bool
}

// whyNot returns "" if the replica is ready.
func (r *readiness) whyNot() string { return ptr.Deref(r.reason.Load(), warmingUp) }

// watchReadiness runs until ctx ends.
func (p *Peer) watchReadiness(ctx context.Context) {
	r := &p.readiness
	var poll <-chan time.Time
	if r.cache != nil {
		poll = time.Tick(readinessPoll)
	}
	for {
		if reason := p.findWhyNotReady(); reason != r.whyNot() {
			r.reason.Store(&reason)
			p.poke()
		}
		select {
		case <-poll:
		case <-p.work.Warmed():
		case <-ctx.Done():
			return
		}
	}
}

func (p *Peer) findWhyNotReady() string {
	if !p.work.IsWarm() {
		return warmingUp
	}
	if cache := p.readiness.cache; cache != nil {
		if err := usercode.Call(cache.CanServe); err != nil {
			return "the cache cannot serve: " + err.Error()
		}
	}
	return ""
}
