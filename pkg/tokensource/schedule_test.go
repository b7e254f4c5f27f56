package tokensource

import (
	"context"
	"errors"
	"fmt"
	"math"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	. "github.com/onsi/gomega"
	"pgregory.net/rapid"
)

func TestEitherClockExpiresAToken(t *testing.T) {
	for name, tc := range map[string]struct{ elapsed, wallJump time.Duration }{
		"the machine was suspended":   {elapsed: time.Second, wallJump: 2 * time.Hour},
		"the wall clock was set back": {elapsed: 2 * time.Hour, wallJump: -24 * time.Hour},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				g := NewWithT(t)
				c, jump, _ := withJumpingClock(g)
				g.Expect(c.Token()).To(HaveField("AccessToken", "token-1"))
				time.Sleep(tc.elapsed)
				jump.Store(int64(tc.wallJump))
				g.Expect(c.Token()).To(HaveField("AccessToken", "token-2"))
			})
		})
	}
}

func TestStartNoticesASuspension(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := NewWithT(t)
		c, jump, calls := withJumpingClock(g)
		go func() { _ = c.Start(t.Context()) }()
		time.Sleep(time.Second)
		jump.Store(int64(55 * time.Minute))
		time.Sleep(10 * time.Second)
		g.Expect(calls.Load()).To(BeEquivalentTo(2))
	})
}

// withJumpingClock returns Credentials with tokens of an hour, and an offset to their wall clock.
func withJumpingClock(g *WithT) (c *Credentials, jump, calls *atomic.Int64) {
	jump, calls = new(atomic.Int64), new(atomic.Int64)
	c, err := New(Func(func(context.Context) (Token, error) {
		return Token{Value: fmt.Sprint("token-", calls.Add(1)), Expiry: c.now().time().Add(time.Hour)}, nil
	}), Options{})
	g.Expect(err).NotTo(HaveOccurred())
	system := c.now
	c.now = func() instant {
		now := system()
		now.wall += jump.Load()
		return now
	}
	return c, jump, calls
}

func TestAnyHistoryLeavesASoundSchedule(t *testing.T) {
	duration := func(low, high time.Duration) *rapid.Generator[time.Duration] {
		return rapid.Map(rapid.Int64Range(int64(low), int64(high)), func(n int64) time.Duration { return time.Duration(n) })
	}
	rapid.Check(t, func(t *rapid.T) {
		g := NewWithT(t)
		opts := Options{RefreshAt: rapid.Float64Range(0.001, 0.999).Draw(t, "share"), Period: duration(1, math.MaxInt64).Draw(t, "period")}
		now, s := instant{wall: time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC).UnixNano()}, &schedule{}
		t.Repeat(map[string]func(*rapid.T){
			"wait": func(t *rapid.T) { now = now.add(duration(0, 2*time.Hour).Draw(t, "elapsed")) },
			"refuse": func(*rapid.T) {
				if s.token != nil {
					s.token.refused.Store(true)
				}
			},
			"fail": func(*rapid.T) {
				before := s
				s = s.afterFailure(now, errors.New("down"))
				g.Expect(s.token).To(BeIdenticalTo(before.token))
				g.Expect(now.until(s.refreshAt)).To(And(BeNumerically(">=", s.pause), BeNumerically("<=", retries.Max)))
			},
			"succeed": func(t *rapid.T) {
				token := Token{Value: rapid.SampledFrom([]string{"a", "b"}).Draw(t, "value"), RefreshAfter: duration(-1, time.Hour).Draw(t, "refreshAfter")}
				life := duration(math.MinInt64, math.MaxInt64).Draw(t, "life")
				if rapid.Bool().Draw(t, "expires") {
					token.Expiry = now.time().Add(life)
				}
				s = s.afterSuccess(now, token, opts)
				wait := now.until(s.refreshAt)
				g.Expect(s.token.usable(now)).To(BeTrue(), "a token just read is always sent")
				g.Expect(s.pause).To(And(BeNumerically(">=", pauses.Initial/2), BeNumerically("<=", min(wait, pauses.Max))))
				g.Expect(wait).To(BeNumerically("<=", now.until(s.token.usableUntil)))
				if token.RefreshAfter > 0 {
					g.Expect(wait).To(BeNumerically("<=", max(token.RefreshAfter, s.pause)))
				}
			},
		})
	})
}
