package timers_test

import (
	"net/http"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/tenure-operator/tenure/pkg/tenuretest"
	"github.com/tenure-operator/tenure/pkg/timers"
)

var _ = Describe("While other writes use up the client's rate limit", func() {
	DescribeTable("a write that has failed is tried again", func(path string) {
		s := newSite(mayWatch, mayPatch, mayPatchStatus)
		forMany(30, func(name string) { s.create(name, heldBy(finalizer)) })
		s.limitTo(20, mayWatch, mayPatch, mayPatchStatus)
		s.timer(options{Schedule: timers.Every(10 * tick), PatchStatus: true, Finalizer: finalizer, DisableEvents: true, Grace: 3 * second}, count)
		Eventually(s.proxy.Count).WithArguments(statusWrites).Should(BeNumerically(">", 30))

		fault := s.proxy.Fail(tenuretest.Match{Verbs: patches.Verbs, Path: path}, http.StatusInternalServerError)
		s.create("unlucky")
		Eventually(fault.Hits).ShouldNot(BeZero())
		s.proxy.Heal()
		Eventually(s.stored("unlucky"), 15*second).Should(HaveField("Status.Count", BeNumerically(">", 0)))
	},
		Entry("of a finalizer", "/widgets/unlucky"),
		Entry("of a status", "/widgets/unlucky/status"),
	)
})
