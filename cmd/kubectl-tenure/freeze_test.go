package main

import (
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"github.com/onsi/gomega/gexec"

	"github.com/tenure-operator/tenure/pkg/peering"
)

var _ = Describe("freeze and resume", func() {
	var (
		namespace string
		sh        shell
	)
	BeforeEach(func(ctx SpecContext) {
		namespace = must(cluster.NewNamespace(ctx, "freeze", nil))
		sh = shellWith(ctx, role("election-freezer", namespace))
	})

	It("returns only once the work has stopped, which lasts until the resume", func() {
		active := join(namespace, "active", 2, peering.StateActive)
		standby := join(namespace, "standby", 1, peering.StateStandby)
		active.stubborn.Store(true)

		session := sh.start("freeze", lease, "-n", namespace, "--for", "30m", "--reason", "restoring a backup")
		Eventually(active.draining.Load).Should(BeTrue())
		stdout, _ := sh.run(exitOK, "peers", "-n", namespace)
		Expect(lines(stdout)).To(ContainElement(MatchRegexp(`freeze@\S+ Freezing - \d+s waiting for "active" to drain`)))
		Expect(session).NotTo(gexec.Exit())

		active.stubborn.Store(false)
		stdout, stderr := finish(session, exitOK)
		Expect(active.working.Load() || standby.working.Load()).To(BeFalse())
		Expect(stderr).To(Equal("Waiting for \"active\" to finish its work.\n"))
		Expect(lines(stdout)).To(HaveExactElements(HavePrefix(lease+" is frozen until 2"), "kubectl tenure resume "+lease+" -n "+namespace))
		Eventually(active.state).Should(Equal(peering.StateFrozen))
		Eventually(standby.state).Should(Equal(peering.StateFrozen))

		stdout, _ = sh.run(exitOK, "peers", "-n", namespace)
		Expect(lines(stdout)[1:]).To(HaveExactElements(
			MatchRegexp(`freeze@\S+ Frozen - \d+s "restoring a backup", until \S+Z$`),
			MatchRegexp(`active Standby 2 \d+s frozen by`),
			MatchRegexp(`standby Standby 1 \d+s frozen by`),
		))

		before := time.Now()
		stdout, stderr = sh.run(exitOK, "freeze", lease, "-n", namespace, "--for=2h", "-o", "json")
		Expect(stderr).To(HavePrefix("Replacing the freeze"))
		Expect(parse(stdout)).To(has(value{"namespace": namespace, "name": lease, "result": "Frozen", "freeze": HaveKeyWithValue("until",
			WithTransform(func(text string) (time.Time, error) { return time.Parse(time.RFC3339, text) },
				BeTemporally("~", before.Add(2*time.Hour), time.Since(before)+time.Second)),
		)}))

		stdout, _ = sh.run(exitOK, "resume", lease, "-n", namespace)
		Expect(stdout).To(Equal(lease + " resumed\n"))
		Eventually(active.working.Load).Should(BeTrue())

		stdout, _ = sh.run(exitOK, "resume", lease, "-n", namespace, "-o", "json")
		Expect(parse(stdout)).To(HaveKeyWithValue("result", "NotFrozen"))
		Expect(active.state()).To(Equal(peering.StateActive))
	})

	It("takes its request back when it is interrupted", func() {
		active := join(namespace, "active", 0, peering.StateActive)
		active.stubborn.Store(true)
		session := sh.start("freeze", lease, "-n", namespace, "--for=30m")
		Eventually(active.draining.Load).Should(BeTrue())

		finish(session.Interrupt(), exitInterrupted)
		Expect(candidates(namespace)).To(HaveExactElements(HaveField("Identity", "active")))
		active.stubborn.Store(false)
		Eventually(active.state).Should(Equal(peering.StateActive))
	})

	It("gives up on a holder with the built-in election, and says why", func() {
		joinStock(namespace)
		stdout, stderr := sh.run(exitNotFrozen, "freeze", lease, "-n", namespace, "--for=30m", "--timeout=1s")
		Expect(stdout).To(BeEmpty())
		Expect(lines(stderr)).To(HaveExactElements(
			ContainSubstring("is not a Tenure peer"), ContainSubstring("gave up after 1s"), HavePrefix("Do not count on the work having stopped"),
		))
		Expect(candidates(namespace)).To(BeEmpty())
	})

	It("tells a wrong name from a missing right", func(ctx SpecContext) {
		active := join(namespace, "active", 0, peering.StateActive)
		sh.run(exitNotFound, "freeze", "typo", "-n", namespace, "--for=1m")
		sh.run(exitNotFound, "resume", "typo", "-n", namespace)

		reader := role("election-viewer", namespace)
		reader.Rules[0].Verbs = append(reader.Rules[0].Verbs, "get")
		_, stderr := shellWith(ctx, reader).run(exitDenied, "freeze", lease, "-n", namespace, "--for=1m")
		Expect(stderr).To(And(ContainSubstring("cannot create"), ContainSubstring("You need get, list, watch, create, update and delete")))
		Expect(active.state()).To(Equal(peering.StateActive))
	})
})
