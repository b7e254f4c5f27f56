package main

import (
	"debug/buildinfo"
	"net/http"
	"path/filepath"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/tenure-operator/tenure/internal/testing/rig"
	"github.com/tenure-operator/tenure/pkg/tenuretest"
)

var _ = Describe("The command line", func() {
	It("gives the version that the build recorded, also when kubectl calls it", Label("slow"), func(ctx SpecContext) {
		sh := shellFor(cluster.Config())
		built := filepath.Join(sh.home, binaryName)
		Expect(rig.Build(ctx, built, "./cmd/kubectl-tenure")).To(Succeed())
		stdout, _ := finish(sh.exec(cluster.Kubectl(), "tenure", "--version"), exitOK)
		Expect(stdout).To(Equal("kubectl tenure version " + must(buildinfo.ReadFile(built)).Main.Version + "\n"))
	})

	DescribeTable("refuses a mistake, and says how to mend it", func(fix string, args ...string) {
		stdout, stderr := shellFor(cluster.Config()).run(exitUsage, args...)
		Expect(stdout).To(BeEmpty())
		Expect(lines(stderr)).To(HaveExactElements(ContainSubstring(fix), MatchRegexp("^See `kubectl tenure.* --help`")))
	},
		Entry("an unknown command", "Did you mean this? peers", "peer"),
		Entry("an unknown format", "use json, yaml or wide", "peers", "-o", "xml"),
		Entry("a name with its namespace", "-n for its namespace", "peers", "system/lock"),
		Entry("no name", "name the election", "resume"),
		Entry("a freeze without an end", "set --for", "freeze", lease),
		Entry("a reason of two lines", "set --reason to one line", "freeze", lease, "--for=1m", "--reason=a\nb"),
		Entry("no criteria", "'*' matches every namespace", "namespaces"),
		Entry("a glob that the shell expanded", "quote patterns", "namespaces", "README.md"),
		Entry("a bad selector", "is not a label selector", "namespaces", "-l", "a in b"),
	)

	It("tells a broken connection, a refused login and a bad kubeconfig apart", func() {
		proxy := must(cluster.NewProxy(cluster.Config()))
		DeferCleanup(proxy.Close)
		sh := shellFor(proxy.Config())

		refusal := proxy.Fail(tenuretest.Match{}, http.StatusUnauthorized)
		_, stderr := sh.run(exitDenied, "freeze", lease, "--for=1m")
		Expect(stderr).To(ContainSubstring("Log in again"))
		Expect(refusal.Hits()).To(Equal(1))
		refusal.Heal()

		silence := proxy.Stall(tenuretest.Match{})
		_, stderr = sh.run(exitFailure, "peers", "--request-timeout=2s")
		Expect(stderr).To(ContainSubstring("The server did not answer"))
		Expect(silence.Hits()).To(BeNumerically(">", 0))

		_, stderr = sh.run(exitFailure, "peers", "--context=elsewhere")
		Expect(stderr).To(And(ContainSubstring("elsewhere"), ContainSubstring("Check --kubeconfig")))
	})
})
