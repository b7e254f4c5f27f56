package e2e

import (
	"fmt"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/tenure-operator/tenure/internal/testing/scenarios"
)

var _ = Describe("The demo's scenarios", func() {
	for _, c := range append(scenarios.Cases(), scenarios.SharedWatchCases()...) {
		It(c.Title, func(ctx SpecContext) {
			Expect(c.Play(ctx, stage, func(format string, args ...any) { By(fmt.Sprintf(format, args...)) })).To(Succeed())
		})
	}
})
