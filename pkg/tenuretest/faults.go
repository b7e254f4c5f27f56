package tenuretest

import (
	"fmt"
	"net/http"
	"slices"
	"time"
)

// Fault is an injected fault. It lasts until it is healed, or has hit [Match.Times] requests.
//
// A request meets the faults that match it in the order of their injection, until one ends it.
type Fault struct {
	proxy *Proxy
	match Match
	effect
	healed chan struct{}
	hits   int // guarded by proxy.mu
}

type effect struct {
	action   action
	duration time.Duration
	code     int
}

type action int

const (
	cut action = iota
	stall
	delay
	delayReply
	lag
	dropReply
	fail
	blackhole
	expire // ends open watches cleanly, and holds new requests
)

func (a action) endsRequest() bool { return a == cut || a == dropReply || a == fail }

// Cut breaks matching requests: those under way, and new ones before the server sees them. With
// the zero Match it closes the TCP connections too.
func (p *Proxy) Cut(m Match) *Fault {
	fault := p.inject(m, effect{action: cut})
	if len(m.Verbs) == 0 && m.Path == "" && m.Times == 0 {
		p.closeConnections()
	}
	return fault
}

// Stall makes matching requests silent while their connection stays healthy. Replies under way
// stop, and new requests wait in front of the server. Both go on when the fault is healed.
func (p *Proxy) Stall(m Match) *Fault { return p.inject(m, effect{action: stall}) }

// Delay holds each new matching request for d before the server sees it.
func (p *Proxy) Delay(m Match, d time.Duration) *Fault {
	return p.inject(m, effect{action: delay, duration: d})
}

// DelayReply lets the server act on each new matching request at once, and holds its reply for d.
func (p *Proxy) DelayReply(m Match, d time.Duration) *Fault {
	return p.inject(m, effect{action: delayReply, duration: d})
}

// Lag makes matching watches, open and new, deliver each event d after the server sent it, and in
// order. The delay does not add up over events, and of several lags the longest counts. Other
// requests are untouched. Healing delivers what is held at once. Its hits count watches.
func (p *Proxy) Lag(m Match, d time.Duration) *Fault {
	m.check()
	if len(m.Verbs) > 0 && !slices.Contains(m.Verbs, "watch") {
		panic(fmt.Sprintf(`tenuretest: Lag delays only watches, but Match.Verbs is %q; use none, or "watch"`, m.Verbs))
	}
	m.Verbs = []string{"watch"}
	return p.inject(m, effect{action: lag, duration: d})
}

// DropReply lets the server act on each new matching request, and breaks it instead of replying.
func (p *Proxy) DropReply(m Match) *Fault { return p.inject(m, effect{action: dropReply}) }

// Fail answers each new matching request with a Status of this HTTP code. The server never sees it.
// It panics if code is not that of an error.
func (p *Proxy) Fail(m Match, code int) *Fault {
	if code < 400 || code > 599 {
		panic(fmt.Sprintf("tenuretest: the code of Fail is %d; use one from 400 to 599", code))
	}
	return p.inject(m, effect{action: fail, code: code})
}

// Throttle is [Proxy.Fail] with a 429 and a Retry-After, which is rounded up to whole seconds.
// client-go retries that by itself, so a short one shows as a delay.
func (p *Proxy) Throttle(m Match, retryAfter time.Duration) *Fault {
	return p.inject(m, effect{action: fail, code: http.StatusTooManyRequests, duration: retryAfter})
}

// Blackhole stops every byte in both directions, pings and handshakes too, as a network partition
// does. What was sent arrives late, when the fault is healed. Its hits count reads and writes held.
func (p *Proxy) Blackhole() *Fault { return p.inject(Match{}, effect{action: blackhole}) }

// Heal heals all of the proxy's faults.
func (p *Proxy) Heal() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, fault := range p.faults {
		close(fault.healed)
	}
	p.faults = nil
}

// Heal ends the fault, and releases the requests that it holds. It may be called more than once.
func (f *Fault) Heal() {
	f.proxy.mu.Lock()
	defer f.proxy.mu.Unlock()
	if i := slices.Index(f.proxy.faults, f); i >= 0 {
		f.proxy.faults = slices.Delete(f.proxy.faults, i, i+1)
		close(f.healed)
	}
}

// Hits returns the number of requests that the fault has hit: the proof that it happened.
func (f *Fault) Hits() int {
	f.proxy.mu.Lock()
	defer f.proxy.mu.Unlock()
	return f.hits
}

func (p *Proxy) inject(m Match, e effect) *Fault {
	m.check()
	fault := &Fault{proxy: p, match: m, effect: e, healed: make(chan struct{})}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.faults = append(p.faults, fault)
	for open := range p.open {
		switch {
		case e.action == cut && fault.claim(open.request):
			open.cancel(errCut)
		case e.action == stall && fault.claim(open.request):
			open.stalls = append(open.stalls, fault)
		case e.action == lag && fault.claim(open.request):
			open.lags = append(open.lags, fault)
		case e.action == expire && open.request.Verb == "watch" && fault.claim(open.request):
			open.cancel(errWatchOver)
		}
	}
	return fault
}

// claim counts a hit if the fault applies to the request. The caller holds proxy.mu.
func (f *Fault) claim(r *Request) bool {
	if f.action == blackhole || !f.match.matches(r) || f.match.Times > 0 && f.hits >= f.match.Times {
		return false
	}
	f.hits++
	return true
}
