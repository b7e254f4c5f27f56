package listwatch

import (
	"context"
	"net/http"
	"net/http/httptrace"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	. "github.com/onsi/gomega"
	"pgregory.net/rapid"
)

// pool is net/http's pool of HTTP/2 connections. Each request keeps its stream, as a watch does, and
// dials if none is free. A new connection is kept only if the others are still full.
type pool struct {
	mu          sync.Mutex
	free, dials int
}

func (p *pool) RoundTrip(r *http.Request) (*http.Response, error) {
	trace := httptrace.ContextClientTrace(r.Context())
	trace.GetConn("")
	for !p.take() {
		time.Sleep(20 * time.Millisecond)
		p.add()
	}
	trace.GotConn(httptrace.GotConnInfo{})
	time.Sleep(900 * time.Millisecond)
	return &http.Response{StatusCode: http.StatusOK, Body: http.NoBody}, nil
}

func (p *pool) take() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.free == 0 {
		p.dials++
		return false
	}
	p.free--
	return true
}

func (p *pool) add() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.free == 0 {
		p.free = 100
	}
}

func TestManyWatchesOnASlowServerDialFewConnections(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var (
			g           = NewWithT(t)
			limiter     Limiter
			connections pool
			running     sync.WaitGroup
		)
		client, began := limiter.Wrap(&http.Client{Transport: &connections}), time.Now()
		for range 3000 {
			running.Go(func() {
				g.Expect(limiter.Do(t.Context(), Normal, func(ctx context.Context) error {
					request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://server.invalid", nil)
					if err != nil {
						return err
					}
					reply, err := client.Do(request)
					if err != nil {
						return err
					}
					return reply.Body.Close()
				})).To(Succeed())
			})
		}
		running.Wait()
		g.Expect(connections.dials).To(BeNumerically("<=", 30*maxConnecting))
		g.Expect(time.Since(began)).To(BeNumerically("<", 5*time.Second))
	})
}

func TestTheMostUrgentGoesFirstAndACancelledRequestNever(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var limiter Limiter
		order, held := make(chan Priority, 4), make(chan struct{})
		send := func(ctx context.Context, priority Priority, request func()) {
			go func() { _ = limiter.Do(ctx, priority, func(context.Context) error { request(); return nil }) }()
			synctest.Wait()
		}
		for range maxConnecting {
			send(t.Context(), Normal, func() { <-held })
		}
		cancelled, cancel := context.WithCancel(t.Context())
		send(cancelled, Urgent, func() { t.Error("a cancelled request was sent") })
		for priority := Retry; priority >= Urgent; priority-- {
			send(t.Context(), priority, func() { order <- priority })
		}
		cancel()
		synctest.Wait()

		held <- struct{}{}
		NewWithT(t).Expect([]Priority{<-order, <-order, <-order, <-order}).To(HaveExactElements(Urgent, FollowUp, Normal, Retry))
		close(held)
	})
}

func TestTheWindowStaysWithinItsBoundsAndReopens(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var w window
		for _, result := range rapid.SliceOf(rapid.SampledFrom([]outcome{unsent, answered, throttled, throttled, failed})).Draw(t, "outcomes") {
			w.observeLatency(time.Duration(rapid.Int64Range(0, int64(time.Hour)).Draw(t, "latency")))
			w.observe(result, rapid.IntRange(0, w.width()).Draw(t, "in flight"))
			if w.width() < minWidth || w.width() > maxWidth {
				t.Fatalf("%+v has width %d", w, w.width())
			}
		}
		for range 2 * maxWidth {
			w.observeLatency(time.Second)
			w.observe(answered, 1)
		}
		if w.width() != maxWidth {
			t.Fatalf("%+v has not reopened", w)
		}
	})
}
