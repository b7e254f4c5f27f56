package tokensource_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	. "github.com/onsi/gomega"
	"golang.org/x/oauth2"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/tenure-operator/tenure/internal/testing/testkit"
	"github.com/tenure-operator/tenure/pkg/tokensource"
)

var errDown = errors.New("issuer is down")

func TestRefreshComesAtAJitteredShareOfLife(t *testing.T) {
	simulate(t, func(g *WithT) {
		var waits []time.Duration
		for range 50 {
			r := newRig(g, minting(1000*time.Second, 0), tokensource.Options{})
			g.Expect(r.get()).To(Equal("token-1"))
			waits = append(waits, time.Until(r.Status().NextFetch))
		}
		g.Expect(waits).To(HaveEach(BeNumerically("~", 750*time.Second, 50*time.Second)))
		g.Expect(slices.Max(waits) - slices.Min(waits)).To(BeNumerically(">", 30*time.Second))
	})
}

func TestAValidTokenNeverWaitsForARefresh(t *testing.T) {
	simulate(t, func(g *WithT) {
		r := newRig(g, minting(time.Minute, 3*time.Second), tokensource.Options{})
		g.Expect(r.get()).To(Equal("token-1"))
		var last string
		for range 600 {
			time.Sleep(time.Second)
			began := time.Now()
			var err error
			last, err = r.get()
			g.Expect(err).NotTo(HaveOccurred())
			g.Expect(time.Since(began)).To(BeZero())
		}
		g.Expect(last).To(BeElementOf("token-12", "token-13", "token-14"))
	})
}

func TestAnIdleTokenIsReplacedBeforeItIsSent(t *testing.T) {
	simulate(t, func(g *WithT) {
		r := newRig(g, static(signed(time.Now(), time.Now().Add(time.Hour))), tokensource.Options{})
		g.Expect(r.Status()).To(Equal(tokensource.Status{State: tokensource.StatePending}))
		g.Expect(r.get()).NotTo(BeEmpty())
		g.Expect(r.Status().Expiry).To(BeTemporally("==", time.Now().Add(time.Hour)))
		r.swap(static("fresh"))
		time.Sleep(time.Hour)
		g.Expect(r.Status().State).To(Equal(tokensource.StateExpired))
		g.Expect(r.get()).To(Equal("fresh"))
		g.Expect(r.sent).To(HaveLen(2))
	})
}

func TestStartFetchesAheadOfNeedAndMayRunAgain(t *testing.T) {
	simulate(t, func(g *WithT) {
		r := newRig(g, minting(100*time.Second, 0), tokensource.Options{})
		g.Expect(r.NeedLeaderElection()).To(BeFalse())
		for term := range 2 {
			stop := testkit.Run(r.Credentials)
			time.Sleep(90 * time.Second)
			g.Expect(stop()).To(Succeed())
			time.Sleep(time.Hour)
			g.Expect(r.fetches()).To(Equal(2 * (term + 1)))
		}
		g.Expect(r.get()).To(Equal("token-5"))
	})
}

func TestStartOutlastsAnOutageAndStopsDuringAFetch(t *testing.T) {
	simulate(t, func(g *WithT) {
		r := newRig(g, failing(errDown), tokensource.Options{})
		stop := testkit.Run(r.Credentials)
		time.Sleep(time.Hour)
		g.Expect(r.fetches()).To(BeNumerically("~", 185, 65))
		g.Expect(r.logged()).To(MatchRegexp(`^(.*issuer is down.*\n){7,8}$`))

		r.swap(static("back"))
		time.Sleep(30 * time.Second)
		g.Expect(r.Status()).To(And(HaveField("State", tokensource.StateActive), HaveField("LastError", BeNil())))

		r.swap(tokensource.Func(hang))
		time.Sleep(time.Until(r.Status().NextFetch) + time.Second)
		began := time.Now()
		g.Expect(stop()).To(Succeed())
		g.Expect(time.Since(began)).To(BeZero())
	})
}

func TestATokenWithNoExpiryIsReadAgainEachPeriod(t *testing.T) {
	simulate(t, func(g *WithT) {
		r := newRig(g, minting(0, 0), tokensource.Options{Period: 10 * time.Second})
		g.Expect(r.hammer(35 * time.Second)).To(BeZero())
		g.Expect(r.get()).To(Equal("token-4"))

		r.swap(failing(errDown))
		g.Expect(r.hammer(time.Minute)).To(BeZero())
		g.Expect(r.Status()).To(And(HaveField("State", tokensource.StateDegraded), HaveField("LastError", MatchError(errDown))))
		g.Expect(r.ReadinessCheck()(nil)).To(Succeed())
	})
}

func TestATroubledSourceIsCalledAtABoundedRate(t *testing.T) {
	fixed := func(life time.Duration) func() tokensource.Func {
		return func() tokensource.Func { return static(signed(time.Now().Add(-time.Hour), time.Now().Add(life))) }
	}
	for name, tc := range map[string]struct {
		source  func() tokensource.Func
		refused bool
		works   bool
		most    int // calls in a minute of 100 requests a second
	}{
		"fails": {source: func() tokensource.Func { return failing(errDown) }, most: 125},
		"hangs": {source: func() tokensource.Func { return hang }, most: 7},
		"panics": {most: 125, source: func() tokensource.Func {
			return func(context.Context) (tokensource.Token, error) { panic("boom") }
		}},
		"repeats a nearly dead token":    {source: fixed(2 * time.Second), works: true, most: 15},
		"repeats an expired token":       {source: fixed(-time.Minute), works: true, most: 12},
		"mints expired tokens":           {source: func() tokensource.Func { return minting(-time.Minute, 0) }, works: true, most: 12},
		"mints tokens that last 1 ms":    {source: func() tokensource.Func { return minting(time.Millisecond, 0) }, works: true, most: 125},
		"repeats a refused token":        {source: fixed(time.Hour), refused: true, most: 125},
		"mints tokens that are refused":  {source: func() tokensource.Func { return minting(time.Hour, 0) }, refused: true, most: 125},
		"mints tokens that last forever": {source: func() tokensource.Func { return minting(math.MaxInt64, 0) }, works: true, most: 1},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(g *WithT) {
				r := newRig(g, tc.source(), tokensource.Options{})
				r.refuses = func(string, string) bool { return tc.refused }
				stop := testkit.Run(r.Credentials)
				failed := r.hammer(time.Minute)
				g.Expect(stop()).To(Succeed())
				if tc.works {
					g.Expect(failed).To(BeZero())
				} else {
					g.Expect(failed).NotTo(BeZero())
				}
				g.Expect(r.fetches()).To(And(BeNumerically(">", 0), BeNumerically("<=", tc.most)))
				g.Expect(r.sent).NotTo(ContainElement(""))

				r.swap(static("good"))
				r.with(func() { r.refuses = func(token, _ string) bool { return token != "good" } })
				r.hammer(11 * time.Second)
				g.Expect(r.get()).To(Equal("good"))
			})
		})
	}
}

func TestARequestRidesOutABlipButNotAnOutage(t *testing.T) {
	simulate(t, func(g *WithT) {
		r := newRig(g, failing(errDown), tokensource.Options{})
		g.Expect(r.get()).Error().To(And(MatchError(errDown), MatchError(tokensource.ErrNoToken)))
		r.swap(minting(time.Minute, 0))
		g.Expect(r.get()).To(Equal("token-1"))

		r.swap(failing(errDown))
		time.Sleep(time.Minute)
		for range 1000 {
			g.Expect(r.get()).Error().To(MatchError(errDown))
		}
		g.Expect(r.fetches()).To(BeNumerically("<=", 6))
	})
}

func TestEachCallerLeavesAtItsOwnDeadline(t *testing.T) {
	simulate(t, func(g *WithT) {
		r := newRig(g, failing(errDown), tokensource.Options{})
		g.Expect(r.get()).Error().To(HaveOccurred())
		r.swap(minting(time.Hour, 5*time.Second))

		began, left := time.Now(), make([]time.Duration, 3)
		errs := together(3, func(i int) error {
			ctx, cancel := context.WithTimeout(context.Background(), []time.Duration{time.Second, 2 * time.Second, time.Minute}[i])
			defer cancel()
			_, err := r.getAt(ctx, "/")
			left[i] = time.Since(began)
			return err
		})
		g.Expect(errs[:2]).To(HaveEach(And(MatchError(context.DeadlineExceeded), MatchError(errDown))))
		g.Expect(left[:2]).To(HaveExactElements(time.Second, 2*time.Second))
		g.Expect(errs[2]).To(Succeed())
		g.Expect(r.fetches()).To(Equal(2))
	})
}

func TestCallsThatIgnoreTheirContextAreAbandonedButNotWithoutLimit(t *testing.T) {
	simulate(t, func(g *WithT) {
		release := make(chan struct{})
		stuck := tokensource.Func(func(context.Context) (tokensource.Token, error) {
			<-release
			return tokensource.Token{Value: "late"}, nil
		})
		r := newRig(g, stuck, tokensource.Options{Timeout: time.Second})
		_, err := r.get()
		g.Expect(err).To(MatchError(ContainSubstring("Options.Timeout is 1s")))
		g.Expect(err).NotTo(MatchError(context.DeadlineExceeded))
		r.swap(minting(time.Second, 0))
		g.Expect(r.get()).To(Equal("token-1"))

		r.swap(stuck)
		r.hammer(2 * time.Minute)
		g.Expect(r.fetches()).To(Equal(33))
		g.Expect(r.get()).Error().To(MatchError(ContainSubstring("honour its context")))
		close(release)
		time.Sleep(time.Second)
		g.Expect(r.get()).To(Equal("late"))
	})
}

func TestARefusalIsNotAnsweredByAReadThatPrecededIt(t *testing.T) {
	simulate(t, func(g *WithT) {
		var stored atomic.Value
		stored.Store("old")
		r := newRig(g, tokensource.Func(func(context.Context) (tokensource.Token, error) {
			defer time.Sleep(time.Second)
			return tokensource.Token{Value: stored.Load().(string)}, nil
		}), tokensource.Options{})
		g.Expect(r.get()).To(Equal("old"))
		time.Sleep(time.Minute)
		g.Expect(r.get()).To(Equal("old"))
		g.Expect(r.fetches()).To(Equal(2))

		stored.Store("new")
		r.refuse("old")
		g.Expect(r.get()).To(Equal("new"))
	})
}

func TestRoutineReadsInQuickSuccessionDoNotAnswerARefusal(t *testing.T) {
	for name, period := range map[string]time.Duration{"near the expiry": 0, "with a short period": 700 * time.Millisecond} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(g *WithT) {
				for range 5 { // the jitter decides how near the last read comes
					// The source has the next token from the moment that the server refuses the last.
					const life = 30 * time.Second
					began := time.Now()
					current := func() tokensource.Token {
						serial := int64(time.Since(began)/life) + 1
						return tokensource.Token{Value: fmt.Sprint("token-", serial), Expiry: began.Add(time.Duration(serial) * life)}
					}
					r := newRig(g, tokensource.Func(func(context.Context) (tokensource.Token, error) {
						token := current()
						if period > 0 {
							token.Expiry = time.Time{}
						}
						return token, nil
					}), tokensource.Options{Period: period})
					r.refuses = func(token, _ string) bool { return token != current().Value }
					g.Expect(r.hammer(2*life + time.Second)).To(BeZero())
				}
			})
		})
	}
}

func TestOneEndpointThatAlwaysRefusesDoesNotHoldUpTheRest(t *testing.T) {
	simulate(t, func(g *WithT) {
		r := newRig(g, static("only"), tokensource.Options{})
		r.refuses = func(_, path string) bool { return path == "/broken" }
		for range 50 {
			g.Expect(r.getAt(context.Background(), "/broken")).Error().To(MatchError("status 401"))
			began := time.Now()
			g.Expect(r.get()).To(Equal("only"))
			g.Expect(time.Since(began)).To(BeZero())
			g.Expect(r.ReadinessCheck()(nil)).To(Succeed())
		}
	})
}

func TestARefusalWithTheSourceDownReportsBoth(t *testing.T) {
	simulate(t, func(g *WithT) {
		r := newRig(g, static("revoked"), tokensource.Options{})
		g.Expect(r.get()).To(Equal("revoked"))
		r.refuse("revoked")
		r.swap(failing(errDown))
		g.Expect(r.get()).Error().To(And(Satisfy(apierrors.IsUnauthorized), MatchError(errDown)))
		g.Expect(r.Status().State).To(Equal(tokensource.StateRefused))
	})
}

func TestASourceThatDependsOnItselfIsToldSo(t *testing.T) {
	simulate(t, func(g *WithT) {
		r := newRig(g, nil, tokensource.Options{})
		r.swap(tokensource.Func(func(ctx context.Context) (tokensource.Token, error) {
			_, err := r.getAt(ctx, "/token")
			return tokensource.Token{}, err
		}))
		began := time.Now()
		g.Expect(r.get()).Error().To(MatchError(ContainSubstring("credentials of its own")))
		g.Expect(time.Since(began)).To(BeZero())
	})
}

func TestReadinessFollowsWhatARequestWouldGet(t *testing.T) {
	simulate(t, func(g *WithT) {
		r := newRig(g, failing(errDown), tokensource.Options{})
		ready := r.ReadinessCheck()
		g.Expect(ready(nil)).To(MatchError(errDown))
		r.swap(static("wrong-audience"))
		g.Expect(ready(nil)).To(Succeed())

		r.refuse("wrong-audience")
		g.Expect(r.get()).Error().To(HaveOccurred())
		for range 3 {
			time.Sleep(time.Minute)
			g.Expect(ready(nil)).To(MatchError(ContainSubstring("the server refuses")))
			synctest.Wait()
		}
		r.swap(static("right"))
		time.Sleep(time.Minute)
		g.Eventually(func() error { return ready(nil) }).Should(Succeed())
	})
}

func TestReadinessFailsWhileEveryNewTokenIsRefused(t *testing.T) {
	simulate(t, func(g *WithT) {
		r := newRig(g, minting(time.Hour, 0), tokensource.Options{})
		r.with(func() { r.refuses = func(token, _ string) bool { return token != "token-3" } })
		g.Expect(r.get()).Error().To(HaveOccurred())

		time.Sleep(time.Minute)
		g.Expect(r.ReadinessCheck()(nil)).To(MatchError(ContainSubstring("the server refuses")))
		g.Expect(r.Status().State).To(Equal(tokensource.StateRefused))

		g.Expect(r.get()).To(Equal("token-3"))
		g.Expect(r.ReadinessCheck()(nil)).To(Succeed())
	})
}

func TestATokenIsNotEncodedAsJSON(t *testing.T) {
	NewWithT(t).Expect(json.Marshal([]tokensource.Token{{Value: "hush"}})).NotTo(ContainSubstring("hush"))
}

func TestCredentialsKeepAnOAuth2CacheFresh(t *testing.T) {
	simulate(t, func(g *WithT) {
		r := newRig(g, minting(0, 0), tokensource.Options{})
		cached := oauth2.ReuseTokenSource(nil, r.Credentials)
		g.Expect(cached.Token()).To(And(HaveField("AccessToken", "token-1"), HaveField("Valid()", true)))
		for range 70 {
			time.Sleep(time.Second)
			g.Expect(cached.Token()).To(HaveField("Valid()", true))
		}
		g.Expect(cached.Token()).To(HaveField("AccessToken", "token-2"))

		g.Expect(newRig(g, failing(errDown), tokensource.Options{}).Token()).Error().To(MatchError(tokensource.ErrNoToken))
	})
}

var metricNames atomic.Int32

func TestMetricsCountFetchesAndResendsAndShowTheTimeLeft(t *testing.T) {
	simulate(t, func(g *WithT) {
		name := fmt.Sprint("metered-", metricNames.Add(1))
		metric := func(metric string, labels ...string) float64 {
			return testkit.Metric("tenure_tokensource_"+metric, append(labels, "name", name)...)
		}
		old := signed(time.Now().Add(-time.Hour), time.Now().Add(time.Hour))
		r := newRig(g, static(old), tokensource.Options{Name: name})
		g.Expect(r.get()).To(Equal(old))
		time.Sleep(30 * time.Minute)
		g.Expect(metric("time_to_expiry_seconds")).To(Equal(1800.0))
		g.Expect(metric("life_remaining_ratio")).To(Equal(0.25))
		time.Sleep(31 * time.Minute)
		g.Expect(metric("time_to_expiry_seconds")).To(Equal(-60.0))
		g.Expect(metric("life_remaining_ratio")).To(BeZero())

		for _, src := range []tokensource.Func{failing(errDown), hang, func(context.Context) (tokensource.Token, error) { panic("boom") }, static(old)} {
			r.swap(src)
			time.Sleep(time.Minute)
			_, _ = r.get()
		}
		r.swap(static("opaque"))
		r.refuse(old)
		g.Expect(r.get()).To(Equal("opaque"))

		synctest.Wait()
		for result, count := range map[string]float64{"success": 2, "unchanged": 1, "error": 1, "timeout": 1, "panic": 1} {
			g.Expect(metric("fetches_total", "result", result)).To(Equal(count), result)
		}
		g.Expect(metric("fetch_duration_seconds")).To(Equal(6.0))
		g.Expect(metric("refusals_total")).To(Equal(1.0))
		g.Expect(metric("resends_total")).To(Equal(1.0))
		g.Expect(testkit.Series("tenure_tokensource_life_remaining_ratio", "name", name)).To(BeEmpty())
	})
}
