package main

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/tenure-operator/tenure/internal/backoff"
	"github.com/tenure-operator/tenure/pkg/peering"
	"github.com/tenure-operator/tenure/pkg/tenuretest"
)

func faults() []action {
	return []action{
		{"SIGTERM", inEachFleet((*world).terminate)},
		{"SIGKILL", inEachFleet((*world).kill)},
		{"SIGSTOP", inEachFleet((*world).suspend)},
		{"priority change", inEachFleet((*world).reprioritize)},
		{"partition", throughProxy(partition)},
		{"slow replies", throughProxy(slowReplies)},
		{"failed replies", throughProxy(failedReplies)},
		{"410", inEachFleet((*world).expireWatches)},
		{"API server restart", (*world).restartServer},
		{"issuer outage", (*world).stopIssuer},
		{"freeze", inEachFleet((*world).freeze)},
		{"lagging watches", inEachFleet((*world).lagWatches)},
		{"slow Lease writes", inEachFleet((*world).slowLeaseWrites)},
	}
}

// inEachFleet makes an action that hits both operators at once. The naive one has its own tally.
func inEachFleet(do func(*world, context.Context, *fleet, step) (bool, error)) func(*world, context.Context, step) (bool, error) {
	return func(w *world, ctx context.Context, s step) (bool, error) {
		var running sync.WaitGroup
		defer running.Wait()
		running.Go(func() { w.perform(s.name+" (naive)", func() (bool, error) { return do(w, ctx, w.naive, s) }) })
		return do(w, ctx, w.reference, s)
	}
}

func (w *world) terminate(_ context.Context, f *fleet, s step) (bool, error) {
	return f.mortalPod(s).signal(func(p *process) {
		w.journal.note("SIGTERM to %s", p.Name)
		p.terminate()
	}), nil
}

func (w *world) kill(_ context.Context, f *fleet, s step) (bool, error) {
	return f.mortalPod(s).signal(func(p *process) {
		w.journal.note("SIGKILL to %s", p.Name)
		p.record.killed = true
		p.Kill()
	}), nil
}

func (w *world) suspend(ctx context.Context, f *fleet, s step) (bool, error) {
	return f.anyPod(s).signal(func(p *process) {
		w.journal.note("SIGSTOP to %s for %s", p.Name, s.lasts)
		p.Signal(syscall.SIGSTOP)
		from := time.Now()
		backoff.Sleep(ctx, s.lasts)
		p.Signal(syscall.SIGCONT)
		p.record.suspensions = append(p.record.suspensions, span{from, time.Now()})
	}), nil
}

func (w *world) reprioritize(_ context.Context, f *fleet, s step) (bool, error) {
	return f.mortalPod(s).restartWith(func(old int) int {
		return (old + pick(s.dice[1], basePriority, 2*basePriority)) % (3 * basePriority)
	}), nil
}

// throughProxy makes an action of a fault in one replica's proxy.
func throughProxy(inject func(*tenuretest.Proxy, tenuretest.Match, step) *tenuretest.Fault) func(*world, context.Context, step) (bool, error) {
	return inEachFleet(func(w *world, ctx context.Context, f *fleet, s step) (bool, error) {
		p := f.anyPod(s).current()
		if p == nil {
			return false, nil
		}
		match := tenuretest.Match{Path: pick(s.dice[1], "", "", "/leases", "/status", f.owned, f.primary)}
		w.journal.note("%s (%d) of %q for %s, for %s", s.name, s.dice[2]%60, match.Path, p.Name, s.lasts)
		fault := inject(p.Proxy, match, s)
		backoff.Sleep(ctx, s.lasts)
		fault.Heal()
		return fault.Hits() > 0, nil
	})
}

func partition(proxy *tenuretest.Proxy, _ tenuretest.Match, s step) *tenuretest.Fault {
	if s.dice[2]%2 == 0 {
		return proxy.Blackhole()
	}
	return proxy.Cut(tenuretest.Match{})
}

func slowReplies(proxy *tenuretest.Proxy, m tenuretest.Match, s step) *tenuretest.Fault {
	switch s.dice[2] % 3 {
	case 0:
		return proxy.Delay(m, s.lasts/4)
	case 1:
		return proxy.DelayReply(m, s.lasts/4)
	default:
		return proxy.Stall(m)
	}
}

func failedReplies(proxy *tenuretest.Proxy, m tenuretest.Match, s step) *tenuretest.Fault {
	switch s.dice[2] % 4 {
	case 0:
		return proxy.DropReply(m)
	case 1:
		return proxy.Throttle(m, time.Second)
	case 2:
		return proxy.Fail(m, http.StatusInternalServerError)
	default:
		return proxy.Fail(m, http.StatusServiceUnavailable)
	}
}

// inEveryProxy injects a fault for each process of a fleet. heal reports whether one of them hit.
func (f *fleet) inEveryProxy(inject func(*tenuretest.Proxy) *tenuretest.Fault) (heal func() (hit bool)) {
	var injected []*tenuretest.Fault
	for _, p := range f.running() {
		injected = append(injected, inject(p.Proxy))
	}
	return func() (hit bool) {
		for _, fault := range injected {
			fault.Heal()
			hit = hit || fault.Hits() > 0
		}
		return hit
	}
}

// lagWatches puts every replica's cache behind. That does harm only in a hand-over after recent
// writes, so it brings both about. The reference operator writes all the time.
func (w *world) lagWatches(ctx context.Context, f *fleet, s step) (bool, error) {
	match, lag := tenuretest.Match{Path: pick(s.dice[1], f.owned, f.owned, f.primary, "")}, 200*time.Millisecond+s.lasts/4
	w.journal.note("watches of %q lag by %s in %s, for %s", match.Path, lag, f.lock.Name, s.lasts)
	heal := f.inEveryProxy(func(proxy *tenuretest.Proxy) *tenuretest.Fault { return proxy.Lag(match, lag) })
	var err error
	if f == w.naive {
		_, err = w.createParent(ctx, s)
	}
	backoff.Sleep(ctx, 150*time.Millisecond)
	if leader := lastToWork(f.pods); leader != f.pods[0] {
		leader.signal((*process).terminate)
	} else {
		_, freezeErr := w.freeze(ctx, f, step{lasts: time.Second, dice: [3]uint32{2: 1}})
		err = errors.Join(err, freezeErr)
	}
	if err != nil {
		w.journal.note("the lag came without its hand-over: %v", err)
	}
	backoff.Sleep(ctx, s.lasts)
	return heal(), nil
}

func (w *world) slowLeaseWrites(ctx context.Context, f *fleet, s step) (bool, error) {
	heal := f.inEveryProxy(delayLeaseReplies)
	backoff.Sleep(ctx, leaseDuration/2+s.lasts)
	return heal(), nil
}

func (w *world) expireWatches(ctx context.Context, f *fleet, s step) (bool, error) {
	w.serverOutage.RLock()
	defer w.serverOutage.RUnlock()
	p := f.anyPod(s).current()
	if p == nil {
		return false, nil
	}
	watches := tenuretest.Match{Verbs: []string{"watch"}, Path: f.uncached}
	before := p.Proxy.Answered(watches, http.StatusGone)
	err := p.Proxy.ExpireWatches(ctx, watches, func() { backoff.Sleep(ctx, s.lasts/4) })
	backoff.Sleep(ctx, 2*time.Second)
	return p.Proxy.Answered(watches, http.StatusGone) > before, err
}

func (w *world) restartServer(ctx context.Context, s step) (bool, error) {
	w.serverOutage.Lock()
	defer w.serverOutage.Unlock()
	if err := w.Cluster.StopAPIServer(); err != nil {
		return false, err
	}
	backoff.Sleep(ctx, s.lasts/2)
	return true, w.Cluster.StartAPIServer()
}

// stopIssuer lasts until the last tokens have expired, and a while longer.
func (w *world) stopIssuer(ctx context.Context, s step) (bool, error) {
	w.issuerOutage.Lock()
	defer w.issuerOutage.Unlock()
	processes := slices.Concat(w.reference.running(), w.naive.running())
	refusals := func() (count int) {
		for _, p := range processes {
			count += p.Proxy.Answered(tenuretest.Match{}, http.StatusUnauthorized)
		}
		return count
	}
	before := refusals()
	for _, p := range processes {
		p.Token.Pause()
	}
	backoff.Sleep(ctx, tokenTTL+s.lasts/2)
	var err error
	for _, p := range processes {
		err = errors.Join(err, p.Token.Resume())
	}
	return refusals() > before, err
}

func (w *world) freeze(ctx context.Context, f *fleet, s step) (bool, error) {
	ctx, cancel := context.WithTimeout(ctx, 5*leaseDuration)
	defer cancel()
	if err := peering.Freeze(ctx, w.Cluster.Config(), f.lock, peering.FreezeOptions{Duration: s.lasts, Reason: "chaos"}); err != nil {
		return false, err
	}
	if s.dice[2]%2 == 0 {
		return true, nil // it runs out
	}
	backoff.Sleep(ctx, s.lasts/4)
	return true, peering.Resume(ctx, w.Cluster.Config(), f.lock)
}
