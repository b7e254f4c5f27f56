package backoff_test

import (
	"math"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	"pgregory.net/rapid"

	"github.com/tenure-operator/tenure/internal/backoff"
)

func TestDelayDoublesUpToItsCap(t *testing.T) {
	policy := backoff.Exponential{Initial: time.Second, Max: 5 * time.Second}
	NewWithT(t).Expect([]time.Duration{policy.Delay(1), policy.Delay(2), policy.Delay(3), policy.Delay(4)}).
		To(Equal([]time.Duration{time.Second, 2 * time.Second, 4 * time.Second, 5 * time.Second}))
}

func TestJitterNeverOverflowsOrVanishes(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		initial := rapid.Int64Range(1, math.MaxInt64).Draw(t, "initial")
		policy := backoff.Exponential{Initial: time.Duration(initial), Max: time.Duration(rapid.Int64Min(initial).Draw(t, "max"))}
		failures := rapid.IntMin(1).Draw(t, "failures")
		NewGomega(func(message string, _ ...int) { t.Fatal(message) }).Expect(policy.Jittered(failures)).
			To(And(BeNumerically(">=", policy.Delay(failures)/2), BeNumerically(">", 0), BeNumerically("<=", policy.Max)))
	})
}
