package peering_test

import (
	"syscall"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"github.com/onsi/gomega/gbytes"
	"github.com/onsi/gomega/gexec"

	"github.com/tenure-operator/tenure/internal/election"
)

var _ = Describe("The next process of a Pod", func() {
	var a *arena
	BeforeEach(func(ctx SpecContext) {
		a = newArena(ctx)
		a.createWidget(ctx, "widget")
	})
	// Its Lease outlasts the spec.
	start := func(args ...string) *gexec.Session {
		return a.spawnWith(append(args, "--peering-lease-duration", longLease.String())...)
	}
	working := func(args ...string) *gexec.Session {
		GinkgoHelper()
		child := start(args...)
		Eventually(child).Should(gbytes.Say("reconciled widget"))
		return child
	}
	standsBy := func(child *gexec.Session) {
		GinkgoHelper()
		Eventually(child).Should(gbytes.Say("Standby"))
		Consistently(child, 2*time.Second+election.AfterDeath).ShouldNot(gbytes.Say("reconciled"))
	}

	DescribeTable("works without waiting for the Lease, after each of two SIGKILLs", func(args ...string) {
		child := working(args...)
		for range 2 {
			Eventually(child.Kill()).Should(gexec.Exit())
			child = working(args...)
		}
	},
		Entry("with a release", "--release"),
		Entry("with shards", "--peering-shards=4", "--peering-sharded=*"),
	)

	It("frees the lock for a standby, and removes the dead candidate that outranks it", func() {
		child := working("--release", "--peering-priority=10")
		standby := a.standBy("standby")
		Eventually(child.Kill()).Should(gexec.Exit())
		start("--release", "--peering-priority=-1", "--peering-identity=next")
		Eventually(standby.reconciled).Should(HaveKey("widget"))
		Eventually(a.candidates).Should(ConsistOf("standby", "next"))
	})

	It("waits for a holder that is only suspended", func() {
		working("--release").Signal(syscall.SIGSTOP)
		standsBy(start("--release"))
	})

	It("waits for the Lease if the holder would not have released it at a stop", func() {
		Eventually(working().Kill()).Should(gexec.Exit())
		standsBy(start("--release"))
	})

	It("leaves the lock of a stock successor alone, although it still has the dead holder's annotations", func(ctx SpecContext) {
		Eventually(working("--release").Kill()).Should(gexec.Exit())
		lock := a.lock()
		lock.Spec.HolderIdentity = new("stock")
		Expect(cluster.Client().Update(ctx, lock)).To(Succeed())
		standsBy(start("--release"))
		Expect(a.holder()).To(Equal("stock"))
	})
})
