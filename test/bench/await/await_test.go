package await

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"runtime"
	"sync/atomic"
	"testing"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/tenure-operator/tenure/internal/testing/testapi"
	"github.com/tenure-operator/tenure/pkg/await"
	"github.com/tenure-operator/tenure/pkg/tenuretest"
	"github.com/tenure-operator/tenure/pkg/tokensource"
	"github.com/tenure-operator/tenure/test/bench/report"
)

// BenchmarkConcurrentWaits has both sides wait on the same objects, so that one write times both.
func BenchmarkConcurrentWaits(b *testing.B) {
	r := newRig(b, waits)
	type cost struct {
		*batch
		kib, goroutines float64
		latencies       []float64
	}
	settled := func() (bytes, goroutines float64) {
		time.Sleep(time.Second) // for surplus connections to close
		report.Memory()         // each collection halves a stack at most once
		return report.Memory(), float64(runtime.NumGoroutine())
	}
	measure := func(s *side) *cost {
		bytes, goroutines := settled()
		started := r.start(b.Context(), s, waits)
		bytesAfter, goroutinesAfter := settled()
		return &cost{batch: started, kib: (bytesAfter - bytes) / waits / 1024, goroutines: (goroutinesAfter - goroutines) / waits}
	}
	peer := measure(r.peer(r.user.Config()))
	tenure := measure(r.tenure(r.user.Config(), await.Options{}))

	for i := range waits {
		sent := time.Now()
		r.set(i, "done")
		for _, c := range []*cost{tenure, peer} {
			got := r.result(c.batch, i)
			r.check(got.err)
			c.latencies = append(c.latencies, report.Millis(got.at.Sub(sent)))
		}
	}

	table := report.New("1,000 concurrent waits", peerName)
	table.Ratio("memory per wait", "KiB", tenure.kib, peer.kib, 0.5)
	table.Ratio("goroutines per wait", "", tenure.goroutines, peer.goroutines, 0.5)
	table.Ratio("write sent to return, median", "ms", report.Quantile(tenure.latencies, 0.5), report.Quantile(peer.latencies, 0.5), 1)
	table.Info("write sent to return, p99", "ms", report.Quantile(tenure.latencies, 0.99), report.Quantile(peer.latencies, 0.99))
	table.Print()
}

// BenchmarkServerDown ends four batches one after another, so that none disturbs the next.
func BenchmarkServerDown(b *testing.B) {
	const size = waits / 4
	r := newRig(b, size)
	tenure, closing, peer := r.tenure(r.user.Config(), await.Options{}), r.tenure(r.user.Config(), await.Options{}), r.peer(r.user.Config())
	first := time.Now().Add(12 * time.Second)
	moment := func(n int) time.Time { return first.Add(time.Duration(n) * time.Second) }
	until := func(deadline time.Time) context.Context {
		ctx, cancel := context.WithDeadline(b.Context(), deadline)
		b.Cleanup(cancel)
		return ctx
	}
	cancellable, cancel := context.WithCancel(b.Context())
	defer cancel()
	timedOut, closed := r.start(until(moment(0)), tenure, size), r.start(b.Context(), closing, size)
	peerTimedOut, peerCancelled := r.start(until(moment(2)), peer, size), r.start(cancellable, peer, size)
	r.check(r.cluster.StopAPIServer())
	if time.Until(first) < time.Second {
		b.Fatal("the server stopped too late to test the first deadline")
	}

	at := func(n int, end func()) time.Time {
		time.Sleep(time.Until(moment(n)))
		defer end()
		return time.Now()
	}
	closedAt, cancelledAt := at(1, closing.close), at(3, cancel)
	overrun := func(ended *batch, since time.Time, want error) (worst float64) {
		for i := range size {
			got := r.result(ended, i)
			if got.at.Before(since) || want != nil && !errors.Is(got.err, want) {
				b.Fatalf("a wait returned %v, %s after its end", got.err, got.at.Sub(since))
			}
			worst = max(worst, report.Millis(got.at.Sub(since)))
		}
		return worst
	}

	table := report.New("The server is down: the latest return of 250 waits", peerName)
	table.Limit("after the deadline", "ms", overrun(timedOut, moment(0), context.DeadlineExceeded), overrun(peerTimedOut, moment(2), nil), 50)
	table.Limit("after Close (peer: cancel)", "ms", overrun(closed, closedAt, await.ErrStopped), overrun(peerCancelled, cancelledAt, nil), 50)
	table.Print()
}

// BenchmarkFaults changes every object in every round, and goes on once all of Tenure's waits have
// seen that. The peer meets the same faults, and only has to catch up at the end.
func BenchmarkFaults(b *testing.B) {
	const rounds, objects = 20, 50
	r := newRig(b, objects, testapi.Widgets)
	proxy, err := r.cluster.NewProxy(r.user.Config())
	r.check(err)

	// The source overstates each token's life, so that it is the server that notices the end.
	var newest atomic.Pointer[tenuretest.Token]
	creds, err := tokensource.New(tokensource.Func(func(context.Context) (tokensource.Token, error) {
		newest.Store(new(r.user.Token(5 * time.Second)))
		return tokensource.Token{Value: newest.Load().Value, Expiry: time.Now().Add(time.Hour)}, nil
	}), tokensource.Options{})
	r.check(err)
	cfg, err := creds.Config(proxy.Config())
	r.check(err)

	var reconnects, expiries atomic.Int64
	ours := r.tenure(cfg, await.Options{Progress: func(step await.Progress) {
		if step.Type == await.ProgressReconnecting {
			reconnects.Add(1)
		}
		if apierrors.IsResourceExpired(step.Err) {
			expiries.Add(1)
		}
	}})
	tenure, peer := r.start(b.Context(), ours, waits), r.start(b.Context(), r.peer(cfg), waits)

	watches := tenuretest.Match{Verbs: []string{"watch"}}
	setAll := func(value string) {
		for i := range objects {
			r.set(i, value)
		}
	}
	for round := range rounds {
		value := fmt.Sprint("round ", round)
		refused, expired := proxy.Answered(tenuretest.Match{}, http.StatusUnauthorized), expiries.Load()
		var happened func() bool
		switch round % 3 {
		case 0:
			cut := proxy.Cut(tenuretest.Match{})
			setAll(value)
			cut.Heal()
			happened = func() bool { return cut.Hits() > 0 }
		case 1:
			r.await("a watch is open", func() bool { return proxy.Open(watches) > 0 })
			r.check(proxy.ExpireWatches(b.Context(), watches, func() { setAll(value) }))
			happened = func() bool { return expiries.Load() > expired }
		case 2:
			time.Sleep(time.Until(newest.Load().Expiry))
			proxy.Cut(watches).Heal()
			setAll(value)
			happened = func() bool { return proxy.Answered(tenuretest.Match{}, http.StatusUnauthorized) > refused }
		}
		r.await("the fault of "+value+" has happened", happened)
		r.await("all have seen "+value, func() bool { return int64(tenure.saw(value)) >= tenure.open.Load() })
	}

	setAll("done")
	done := time.Now()
	eventually(func() bool { return tenure.open.Load()+peer.open.Load() == 0 })
	tally := func(ended *batch) (failed, hung, slowest float64) {
		for _, returned := range ended.returned {
			select {
			case got := <-returned:
				slowest = max(slowest, got.at.Sub(done).Seconds())
				if got.err != nil {
					failed++
				}
			default:
				hung++
			}
		}
		return failed, hung, slowest
	}
	failed, hung, slowest := tally(tenure)
	peerFailed, peerHung, peerSlowest := tally(peer)

	table := report.New(fmt.Sprintf("1,000 waits through %d rounds of cuts, 410s and token expiries (Tenure reconnected %d times, %d after a 410)",
		rounds, reconnects.Load(), expiries.Load()), peerName)
	table.Limit("failed", "", failed, peerFailed, 0)
	table.Limit("hung", "", hung, peerHung, 0)
	table.Info("last change to last return", "s", slowest, peerSlowest)
	table.Print()
	if failed+hung > 0 {
		b.Fail()
	}
}
