package main

import (
	"context"
	"errors"
	"net/http"
	"syscall"
	"time"

	"github.com/tenure-operator/tenure/internal/backoff"
	"github.com/tenure-operator/tenure/pkg/peering"
	"github.com/tenure-operator/tenure/pkg/tenuretest"
)

func faults() []action {
	return []action{
		{"SIGTERM", (*world).terminate},
		{"SIGKILL", (*world).kill},
		{"SIGSTOP", (*world).suspend},
		{"priority change", (*world).reprioritize},
		{"partition", throughProxy(partition)},
		{"slow replies", throughProxy(slowReplies)},
		{"failed replies", throughProxy(failedReplies)},
		{"410", (*world).expireWatches},
		{"API server restart", (*world).restartServer},
		{"issuer outage", (*world).stopIssuer},
		{"freeze", (*world).freeze},
	}
}

func (w *world) anyPod(s step) *pod    { return choose(s.dice[0], w.fleet.pods[:]) }
func (w *world) mortalPod(s step) *pod { return choose(s.dice[0], w.fleet.pods[1:]) }

func (w *world) terminate(_ context.Context, s step) (bool, error) {
	return w.mortalPod(s).signal(func(p *process) {
		w.journal.note("SIGTERM to %s", p.Name)
		p.terminate()
	}), nil
}

func (w *world) kill(_ context.Context, s step) (bool, error) {
	return w.mortalPod(s).signal(func(p *process) {
		w.journal.note("SIGKILL to %s", p.Name)
		p.record.killed = true
		p.Kill()
	}), nil
}

func (w *world) suspend(ctx context.Context, s step) (bool, error) {
	return w.anyPod(s).signal(func(p *process) {
		w.journal.note("SIGSTOP to %s for %s", p.Name, s.lasts)
		p.Signal(syscall.SIGSTOP)
		from := time.Now()
		backoff.Sleep(ctx, s.lasts)
		p.Signal(syscall.SIGCONT)
		p.record.suspensions = append(p.record.suspensions, span{from, time.Now()})
	}), nil
}

func (w *world) reprioritize(_ context.Context, s step) (bool, error) {
	return w.mortalPod(s).restartWith(func(old int) int {
		return (old + pick(s.dice[1], basePriority, 2*basePriority)) % (3 * basePriority)
	}), nil
}

// throughProxy makes an action of a fault in one replica's proxy.
func throughProxy(inject func(*tenuretest.Proxy, tenuretest.Match, step) *tenuretest.Fault) func(*world, context.Context, step) (bool, error) {
	return func(w *world, ctx context.Context, s step) (bool, error) {
		p := w.anyPod(s).current()
		if p == nil {
			return false, nil
		}
		match := tenuretest.Match{Path: pick(s.dice[1], "", "", "/leases", "/status", "/secrets", "/rotations")}
		w.journal.note("%s (%d) of %q for %s, for %s", s.name, s.dice[2]%60, match.Path, p.Name, s.lasts)
		fault := inject(p.Proxy, match, s)
		backoff.Sleep(ctx, s.lasts)
		fault.Heal()
		return fault.Hits() > 0, nil
	}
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

func (w *world) expireWatches(ctx context.Context, s step) (bool, error) {
	p := w.anyPod(s).current()
	if p == nil {
		return false, nil
	}
	watches := tenuretest.Match{Verbs: []string{"watch"}, Path: "/rotations"}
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
	processes := w.fleet.running()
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

func (w *world) freeze(ctx context.Context, s step) (bool, error) {
	ctx, cancel := context.WithTimeout(ctx, 5*leaseDuration)
	defer cancel()
	if err := peering.Freeze(ctx, w.Cluster.Config(), lock, peering.FreezeOptions{Duration: s.lasts, Reason: "chaos"}); err != nil {
		return false, err
	}
	if s.dice[2]%2 == 0 {
		return true, nil // it runs out
	}
	backoff.Sleep(ctx, s.lasts/4)
	return true, peering.Resume(ctx, w.Cluster.Config(), lock)
}
