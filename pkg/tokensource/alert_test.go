package tokensource_test

import (
	"context"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	. "github.com/onsi/gomega"
	"golang.org/x/oauth2"

	"github.com/tenure-operator/tenure/internal/testing/testkit"
	"github.com/tenure-operator/tenure/pkg/tokensource"
)

type hourlyTokens struct{}

func (hourlyTokens) Token() (*oauth2.Token, error) {
	return &oauth2.Token{AccessToken: fmt.Sprint("token-", time.Now().Unix()), Expiry: time.Now().Add(time.Hour)}, nil
}

// The condition is that of the alert TenureTokenNearExpiry.
func TestOnlyATokenInDangerMeetsTheAlertsCondition(t *testing.T) {
	// A bubble's clock starts at this time.
	began := time.Date(2000, 1, 1, 0, 0, 0, 0, time.UTC)
	same := func(refreshAfter, failsAfter time.Duration) tokensource.Func {
		return func(context.Context) (tokensource.Token, error) {
			if time.Since(began) > failsAfter {
				return tokensource.Token{}, errDown
			}
			return tokensource.Token{Value: "same", Expiry: began.Add(time.Hour), RefreshAfter: refreshAfter}, nil
		}
	}
	const never = 2 * time.Hour
	for name, c := range map[string]struct {
		source   tokensource.Source
		from, to time.Duration
	}{
		"an OAuth2 source":            {tokensource.OAuth2(oauth2.ReuseTokenSource(nil, hourlyTokens{})), never, never},
		"a cache that never renews":   {same(0, never), time.Hour, time.Hour},
		"a cache that fails":          {same(0, 50*time.Minute), 54 * time.Minute, 59 * time.Minute},
		"a file that is not replaced": {same(5*time.Second, never), 54 * time.Minute, 55 * time.Minute},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(g *WithT) {
				label := fmt.Sprint("metered-", metricNames.Add(1))
				stop := testkit.Run(newRig(g, c.source, tokensource.Options{Name: label}).Credentials)
				defer func() { g.Expect(stop()).To(Succeed()) }()
				for time.Since(began) < never {
					time.Sleep(time.Minute)
					synctest.Wait()
					if testkit.Metric("tenure_tokensource_life_remaining_ratio", "name", label) < 0.1 &&
						testkit.Metric("tenure_tokensource_source_caching", "name", label) != 1 {
						break
					}
				}
				g.Expect(time.Since(began)).To(And(BeNumerically(">=", c.from), BeNumerically("<=", c.to)))
			})
		})
	}
}
