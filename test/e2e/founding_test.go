package e2e

import (
	"fmt"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/tenure-operator/tenure/internal/testing/founding"
)

var _ = Describe("The founding cases", func() {
	for _, c := range founding.Cases() {
		It(c.Title, func(ctx SpecContext) {
			Expect(c.Play(ctx, stage, func(format string, args ...any) { By(fmt.Sprintf(format, args...)) })).To(Succeed())
		})
	}
})
