package listwatch

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptrace"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	. "github.com/onsi/gomega"
	"k8s.io/apimachinery/pkg/runtime/schema"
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
			group       = NewGroup(time.Minute)
			connections pool
			running     sync.WaitGroup
		)
		client, began := Wrap(&http.Client{Transport: &connections}), time.Now()
		for n := range 3000 {
			kind := group.kind(kindID{gvk: schema.GroupVersionKind{Kind: fmt.Sprint(n % 3)}})
			running.Go(func() {
				g.Expect(kind.do(t.Context(), Normal, func(ctx context.Context) error {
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
		group := NewGroup(time.Minute)
		order, held := make(chan Priority, 4), make(chan struct{})
		send := func(ctx context.Context, priority Priority, request func()) {
			go func() { _ = group.Do(ctx, priority, func(context.Context) error { request(); return nil }) }()
			synctest.Wait()
		}
		for range maxConnecting {
			send(t.Context(), Normal, func() { <-held })
		}
		cancelled, cancel := context.WithCancel(t.Context())
		send(cancelled, Urgent, func() { t.Error("a cancelled request was sent") })
		for priority := retry; priority >= Urgent; priority-- {
			send(t.Context(), priority, func() { order <- priority })
		}
		cancel()
		synctest.Wait()

		held <- struct{}{}
		NewWithT(t).Expect([]Priority{<-order, <-order, <-order, <-order}).To(HaveExactElements(Urgent, followUp, Normal, retry))
		close(held)
	})
}

func TestAKindThatHangsHoldsUpNoOther(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g, group := NewWithT(t), NewGroup(time.Minute)
		hangs := group.kind(kindID{gvk: schema.GroupVersionKind{Kind: "Hangs"}})
		var sent, timedOut atomic.Int32
		for range 2 * maxInFlight {
			go func() {
				err := hangs.do(t.Context(), Normal, func(ctx context.Context) error {
					sent.Add(1)
					<-ctx.Done()
					return ctx.Err()
				})
				if errors.Is(err, errNoAnswer) {
					timedOut.Add(1)
				}
			}()
		}
		time.Sleep(time.Minute)
		g.Expect(sent.Load()).To(BeEquivalentTo(maxInFlight))
		began := time.Now()
		g.Expect(group.Do(t.Context(), Normal, func(context.Context) error { return nil })).To(Succeed())
		g.Expect(time.Since(began)).To(BeZero())

		time.Sleep(2 * RequestTimeout)
		g.Expect(timedOut.Load()).To(BeEquivalentTo(2 * maxInFlight))
	})
}
