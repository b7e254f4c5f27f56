package nsselector

import (
	"context"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// gateWidth bounds the requests that await an answer. Each that finds every connection full
	// dials its own, so a thousand at once cost hundreds of TLS handshakes.
	gateWidth = 16
	// gatePatience is how long a request keeps its place, so that stalled namespaces do not shut out the rest.
	gatePatience = time.Second
)

// gate lets a few requests through at a time, in order of arrival.
type gate struct {
	places chan struct{}
	// answers counts the requests that ended while they had a place: the line is moving.
	answers atomic.Int64
}

func newGate() *gate { return &gate{places: make(chan struct{}, gateWidth)} }

// enter waits for a place. The caller must call leave unless there is an error.
func (g *gate) enter(ctx context.Context) (leave func(), err error) {
	select {
	case g.places <- struct{}{}:
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
	free := sync.OnceFunc(func() { <-g.places })
	patience := time.AfterFunc(gatePatience, free)
	return func() {
		if patience.Stop() {
			g.answers.Add(1)
		}
		free()
	}, nil
}

// do runs one request, with a timeout, when its turn comes.
func (g *gate) do(ctx context.Context, request func(context.Context) error) error {
	leave, err := g.enter(ctx)
	if err != nil {
		return err
	}
	defer leave()
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	return request(ctx)
}
