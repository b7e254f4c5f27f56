package timers

import (
	"testing"

	. "github.com/onsi/gomega"

	"github.com/tenure-operator/tenure/internal/testing/testkit"
)

func TestSetsOfOneNameShareTheirSeries(t *testing.T) {
	g := NewWithT(t)
	timeouts := func(name string) float64 {
		return testkit.Metric("tenure_timers_runs_total", "name", name, "result", "timeout")
	}
	a, b := timeouts("a"), timeouts("b")
	for _, name := range []string{"a", "a", "b"} {
		set, err := newSeries(name)
		g.Expect(err).To(Succeed())
		set.timedOut.Inc()
	}
	g.Expect([]float64{timeouts("a") - a, timeouts("b") - b}).To(Equal([]float64{2, 1}))
}
