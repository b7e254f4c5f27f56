package await_test

import (
	"context"
	"net/http"
	"sync/atomic"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"go.uber.org/goleak"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/tenure-operator/tenure/internal/testing/testapi"
	"github.com/tenure-operator/tenure/pkg/await"
	"github.com/tenure-operator/tenure/pkg/tenuretest"
	"github.com/tenure-operator/tenure/pkg/tokensource"
)

var _ = Describe("A wait under faults", func() {
	var f *fixture
	BeforeEach(func(ctx SpecContext) { f = newFixture(ctx, "list", "watch") })
	reconnectedAfter := func(is func(error) bool) OmegaMatcher {
		return ContainElement(HaveField("Err", MatchError(is, "the injected fault")))
	}

	It("succeeds after a real 410, with the condition met while it was disconnected", Serial, func(ctx SpecContext) {
		expired := growth("tenure_await_reconnects_total", "reason", "expired")
		result := f.untilDone(ctx, f.create(ctx, "w"))
		f.watching()
		Expect(f.proxy.ExpireWatches(ctx, watches, func() { f.set(ctx, "w", "done") })).To(Succeed())
		Eventually(result).Should(Receive(Succeed()))
		Expect(f.proxy.Answered(watches, http.StatusGone)).To(Equal(1))
		Expect(f.reconnects()).To(reconnectedAfter(apierrors.IsResourceExpired))
		Expect(expired()).To(Equal(1.0))
	})

	It("succeeds after its token has expired", func(ctx SpecContext) {
		var first tenuretest.Token
		creds := must(tokensource.New(tokensource.Func(func(context.Context) (tokensource.Token, error) {
			if first.Value != "" {
				return tokensource.Token{Value: f.user.Token(time.Hour).Value}, nil
			}
			first = f.user.Token(2 * time.Second)
			return tokensource.Token{Value: first.Value, Expiry: time.Now().Add(time.Hour)}, nil // so that the server is the first to know
		}), tokensource.Options{}))
		f.connect(must(creds.Config(f.proxy.Config())))

		result := f.untilDone(ctx, f.create(ctx, "w"))
		Eventually(f.seen).ShouldNot(BeEmpty())
		Eventually(time.Now).Should(BeTemporally(">", first.Expiry))
		cut := f.proxy.Cut(watches)
		Eventually(cut.Hits).ShouldNot(BeZero())
		cut.Heal()
		Eventually(f.proxy.Answered).WithArguments(tenuretest.Match{}, http.StatusUnauthorized).ShouldNot(BeZero())
		f.set(ctx, "w", "done")
		Eventually(result).Should(Receive(Succeed()))
	})

	It("retries a 401 that passes, and ends with one that lasts", func(ctx SpecContext) {
		f.waiter = f.waiter.With(await.Options{RefusalTimeout: time.Hour})
		fault := f.proxy.Fail(tenuretest.Match{Path: "/widgets", Times: 2}, http.StatusUnauthorized)
		Expect(await.Deleted(ctx, f.waiter, f.named("absent"))).To(Succeed())
		Expect(fault.Hits()).To(Equal(2))

		token, cfg := f.user.Token(time.Hour), f.proxy.Config()
		cfg.BearerToken = token.Value
		f.connect(cfg)
		f.waiter = f.waiter.With(await.Options{RefusalTimeout: time.Second})
		result := f.untilDone(ctx, f.create(ctx, "w"))
		f.watching()
		cluster.RevokeToken(token.Value)
		f.proxy.Cut(watches).Heal()
		Eventually(result).Should(Receive(MatchError(apierrors.IsUnauthorized, "IsUnauthorized")))
	})

	It("succeeds after a 410, a 429, a 500 and a restart of the server", Serial, func(ctx SpecContext) {
		f.waiter = f.waiter.With(await.Options{RefusalTimeout: time.Hour}) // a starting server may refuse, and a busy machine starts it slowly
		result := f.untilDone(ctx, f.create(ctx, "w"))
		f.watching()
		throttle := f.proxy.Throttle(tenuretest.Match{Verbs: lists.Verbs, Times: 1}, 2*time.Second)
		fail := f.proxy.Fail(tenuretest.Match{Verbs: lists.Verbs, Times: 1}, http.StatusInternalServerError)
		Expect(f.proxy.ExpireWatches(ctx, watches, func() { f.set(ctx, "w", "half") })).To(Succeed())
		Eventually(f.seen).Should(HaveLen(2))
		f.watching()
		Expect([]int{throttle.Hits(), fail.Hits()}).To(Equal([]int{1, 1}))
		reads := f.proxy.Requests(lists)
		Expect(reads).To(HaveExactElements(HaveField("Code", 200), HaveField("Code", 429), HaveField("Code", 500), HaveField("Code", 200)))
		Expect(reads[2].Time.Sub(reads[1].Time)).To(BeNumerically(">=", 2*time.Second))
		Expect(f.reconnects()).To(And(
			reconnectedAfter(apierrors.IsResourceExpired), reconnectedAfter(apierrors.IsTooManyRequests), reconnectedAfter(apierrors.IsInternalError),
		))

		before := len(f.reconnects())
		Expect(cluster.RestartAPIServer()).To(Succeed())
		Eventually(func() error { return cluster.Client().List(ctx, &testapi.WidgetList{}) }).Should(Succeed())
		f.set(ctx, "w", "done")
		Eventually(result).Should(Receive(Succeed()))
		Expect(len(f.reconnects())).To(BeNumerically(">", before))
	})

	It("notices a change that a silent watch hides", func(ctx SpecContext) {
		f.waiter = f.waiter.With(await.Options{MaxSilence: 2 * time.Second})
		silent := growth("tenure_await_reconnects_total", "reason", "silent")
		result := f.untilDone(ctx, f.create(ctx, "w"))
		f.watching()
		stall := f.proxy.Stall(watches) // never healed
		Eventually(stall.Hits).ShouldNot(BeZero())
		f.set(ctx, "w", "done")
		Eventually(result).Should(Receive(Succeed()))
		Expect(silent()).NotTo(BeZero())
	})

	It("leaves the other waits alone when one watch falls silent", func(ctx SpecContext) {
		other := f.untilDone(ctx, f.create(ctx, "other"))
		f.watching()
		before := f.proxy.Connections()
		stall := f.proxy.Stall(tenuretest.Match{Verbs: watches.Verbs, Path: "stalled", Times: 1})
		f.waiter = f.waiter.With(await.Options{MaxSilence: 2 * time.Second})
		stalled := f.untilDone(ctx, f.create(ctx, "stalled"))
		Eventually(stall.Hits).Should(Equal(1))
		f.set(ctx, "stalled", "done")
		Eventually(stalled).Should(Receive(Succeed()))
		f.set(ctx, "other", "done")
		Eventually(other).Should(Receive(Succeed()))
		Expect(f.reconnects()).To(HaveExactElements(HaveField("Err", MatchError(ContainSubstring("sent nothing")))))
		Expect(f.proxy.Connections()).To(Equal(before))
	})

	It("leaves a connection that has gone dead for a new one", func(ctx SpecContext) {
		f.waiter = f.waiter.With(await.Options{MaxSilence: 2 * time.Second})
		result := f.untilDone(ctx, f.create(ctx, "w"))
		f.watching()
		before, reconnects := f.proxy.Connections(), len(f.reconnects())
		hole := f.proxy.Blackhole()
		Eventually(f.proxy.Connections).Should(BeNumerically(">", before))
		Expect(f.reconnects()[reconnects].Err).To(MatchError(ContainSubstring("sent nothing for 2s")))
		Expect(len(f.reconnects())-reconnects).To(BeNumerically("<=", 2), "retries went down the dead connection")
		f.set(ctx, "w", "done")
		hole.Heal()
		Eventually(result).Should(Receive(Succeed()))
	})

	It("renews a quiet watch with one read at most, whatever the config's timeout", func(ctx SpecContext) {
		cfg := f.proxy.Config()
		cfg.Timeout = time.Nanosecond
		f.connect(cfg)
		f.waiter = f.waiter.With(await.Options{MaxSilence: 10 * time.Second})
		result := f.untilDone(ctx, f.create(ctx, "w"))
		Eventually(f.proxy.Count).WithArguments(watches).Should(BeNumerically(">=", 2))
		f.set(ctx, "w", "done")
		Eventually(result).Should(Receive(Succeed()))
		Expect(f.reconnects()).To(BeEmpty())
		Expect(f.proxy.Count(lists)).To(BeNumerically("<=", f.proxy.Count(watches)))
	})

	DescribeTable("ends with its context or its Waiter, from the first request on", func(ctx SpecContext, inject func() (hits func() int)) {
		hits := inject()
		open := func(n int) { Eventually(f.waiter.Status).Should(HaveField("Open", n)) }
		cancellable, cancel := context.WithCancel(ctx)
		defer cancel()
		cancelled, closed := f.untilDone(cancellable, f.named("a")), f.untilDone(ctx, f.named("b"))
		open(2)
		Eventually(hits).ShouldNot(BeZero())

		brief, release := context.WithTimeout(ctx, 100*time.Millisecond)
		defer release()
		Eventually(f.untilDone(brief, f.named("c"))).Should(Receive(MatchError(context.DeadlineExceeded)))
		cancel()
		Eventually(cancelled).Should(Receive(And(MatchError(context.Canceled), Not(MatchError(await.ErrStopped)))))
		f.waiter.Close()
		Eventually(closed).Should(Receive(MatchError(await.ErrStopped)))
		open(0)
	},
		Entry("when the server is dead", func() func() int {
			f.proxy.Close()
			return func() int { return len(f.reconnects()) }
		}),
		Entry("when the network is silent", func() func() int { return f.proxy.Blackhole().Hits }),
		Entry("when discovery hangs", func() func() int { return f.proxy.Stall(tenuretest.Match{}).Hits }),
		Entry("when it is told to retry in an hour", func() func() int { return f.proxy.Throttle(tenuretest.Match{}, time.Hour).Hits }),
	)

	It("returns ErrStopped on Close, and leaves no goroutine or connection", func(ctx SpecContext) {
		Expect(await.Deleted(ctx, f.waiter, f.named("absent"))).To(Succeed()) // the proxy's own upstream connection stays
		widget := f.create(ctx, "w")
		before := goleak.IgnoreCurrent()
		f.connect(f.proxy.Config())
		result := f.untilDone(ctx, widget)
		f.watching()
		f.waiter.Close()
		Eventually(result).Should(Receive(MatchError(await.ErrStopped)))
		Expect(await.Deleted(ctx, f.waiter, f.named("absent"))).To(MatchError(await.ErrStopped))
		Expect(f.waiter.Status().State).To(Equal(await.StateStopped))
		Eventually(func() error { return goleak.Find(before) }).Should(Succeed())
	})

	It("retries while its token source is down, and succeeds when that is back", func(ctx SpecContext) {
		var back atomic.Bool
		creds := must(tokensource.New(tokensource.Func(func(context.Context) (tokensource.Token, error) {
			if !back.Load() {
				return tokensource.Token{}, apierrors.NewNotFound(schema.GroupResource{Resource: "secrets"}, "token")
			}
			return tokensource.Token{Value: f.user.Token(time.Hour).Value}, nil
		}), tokensource.Options{}))
		f.connect(must(creds.Config(f.proxy.Config())))
		result := background(func() error { return await.Deleted(ctx, f.waiter, f.named("absent")) })
		Eventually(f.reconnects).Should(ContainElement(HaveField("Err", MatchError(ContainSubstring(`secrets "token" not found`)))))
		back.Store(true)
		Eventually(result).Should(Receive(Succeed()))
	})
})
