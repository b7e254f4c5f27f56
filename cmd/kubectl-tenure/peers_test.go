package main

import (
	"context"
	"net/http"
	"strings"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"github.com/onsi/gomega/gbytes"
	coordinationv1 "k8s.io/api/coordination/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"github.com/tenure-operator/tenure/internal/election"
	"github.com/tenure-operator/tenure/internal/testing/testkit"
	"github.com/tenure-operator/tenure/pkg/peering"
	"github.com/tenure-operator/tenure/pkg/tenuretest"
)

func candidates(namespace string) (all []*election.Candidate) {
	GinkgoHelper()
	var list coordinationv1.LeaseList
	Expect(cluster.Client().List(context.Background(), &list, client.InNamespace(namespace))).To(Succeed())
	for _, e := range election.Survey(list.Items) {
		all = append(all, e.Candidates...)
	}
	return all
}

var _ = Describe("peers", func() {
	var (
		namespace string
		viewer    *tenuretest.User
		sh        shell
	)
	BeforeEach(func(ctx SpecContext) {
		namespace = must(cluster.NewNamespace(ctx, "peers", nil))
		viewer = must(cluster.NewUser(ctx, "viewer", role("election-viewer", namespace)))
		sh = shellFor(viewer.Config())
	})
	// These two store what a process left behind that last wrote at that time.
	storeLock := func(ctx context.Context, at time.Time, lock election.Lock) *coordinationv1.Lease {
		GinkgoHelper()
		stored := lock.Encode(types.NamespacedName{Namespace: namespace, Name: lease}, nil, at)
		Expect(cluster.Client().Create(ctx, stored)).To(Succeed())
		return stored
	}
	storeCandidate := func(ctx context.Context, at time.Time, c election.Candidate) {
		GinkgoHelper()
		c.Name, c.Duration = election.CandidateName(lease, c.Instance), 10*time.Minute
		Expect(cluster.Client().Create(ctx, c.Encode(types.NamespacedName{Namespace: namespace, Name: lease}, at))).To(Succeed())
	}

	// A sharded election in any namespace would add a column.
	It("shows who is active and why each standby waits, in every format", Serial, func(ctx SpecContext) {
		join(namespace, "first", 5, peering.StateActive)
		join(namespace, "equal", 5, peering.StateStandby)
		join(namespace, "no", -1, peering.StateStandby)

		stdout, stderr := sh.run(exitOK, "peers", "-n", namespace)
		Expect(stderr).To(BeEmpty())
		Expect(lines(stdout)).To(HaveExactElements(
			"ELECTION PEER STATE PRIORITY AGE REASON",
			MatchRegexp(`^widgets.example.com first Active 5 \d+s$`),
			MatchRegexp(`^widgets.example.com equal Standby 5 \d+s held by "first" with priority 5$`),
			MatchRegexp(`^widgets.example.com no Standby -1 \d+s outranked by "first" with priority 5$`),
		))

		stdout, _ = shellWith(ctx, role("election-viewer", "")).run(exitOK, "peers", lease, "-A", "-o", "wide")
		Expect(lines(stdout)).To(ContainElements(
			"NAMESPACE ELECTION PEER STATE PRIORITY AGE TERM HELD RENEWED LEASE REASON",
			MatchRegexp(`^%s widgets.example.com first Active 5 \d+s \d+ \d+s \d+s widgets.example.com$`, namespace),
		))

		want := HaveKeyWithValue("items", HaveExactElements(has(value{
			"namespace": namespace, "name": lease, "state": "Active", "holder": "first",
			"peers": HaveExactElements(
				has(value{"identity": "first", "state": "Active", "priority": 5.0}),
				has(value{"identity": "equal", "state": "Standby", "reason": `held by "first" with priority 5`}),
				has(value{"identity": "no", "priority": -1.0, "joined": HaveSuffix("Z")}), // unquoted in YAML, it would be false
			),
		})))
		stdout, _ = sh.run(exitOK, "peers", lease, "-n", namespace, "-o", "json")
		Expect(parse(stdout)).To(want)
		stdout, _ = sh.run(exitOK, "peers", lease, "-n", namespace, "-o", "yaml")
		Expect(stdout).To(HavePrefix("items:\n- namespace: "))
		Expect(parse(string(must(yaml.YAMLToJSON([]byte(stdout)))))).To(want)
	})

	It("shows a Lease of the built-in election, alone and with a Tenure replica behind it", func() {
		joinStock(namespace)
		stdout, stderr := sh.run(exitOK, "peers", "-n", namespace)
		Expect(stdout).To(BeEmpty())
		Expect(stderr).To(HaveSuffix("name it: " + lease + "\n"))

		holder := MatchRegexp(`^widgets.example.com \S+ Active - \d+s not a Tenure peer`)
		stdout, _ = sh.run(exitOK, "peers", lease, "-n", namespace)
		Expect(lines(stdout)[1:]).To(HaveExactElements(holder))

		join(namespace, "new", 9, peering.StateStandby)
		stdout, _ = sh.run(exitOK, "peers", "-n", namespace)
		Expect(lines(stdout)[1:]).To(HaveExactElements(holder, MatchRegexp(`new Standby 9 .* does not hand over$`)))
	})

	It("calls nobody active when all have left", func() {
		Expect(join(namespace, "only", 0, peering.StateActive).stop()).To(Succeed())
		stdout, _ := sh.run(exitOK, "peers", "-n", namespace)
		Expect(lines(stdout)[1:]).To(HaveExactElements("widgets.example.com <none> Vacant - - nobody holds the lock"))
	})

	It("does not take the Leases of dead replicas for signs of life", func(ctx SpecContext) {
		past := time.Now().Add(-time.Hour)
		storeLock(ctx, past, election.Lock{Holder: "dead", Instance: "a", Duration: time.Minute})
		storeCandidate(ctx, past, election.Candidate{Identity: "gone", Instance: "b", Priority: 9})
		storeCandidate(ctx, time.Now(), election.Candidate{Identity: "alive", Instance: "c"})
		storeCandidate(ctx, time.Now(), election.Candidate{Instance: "d"})

		stdout, _ := sh.run(exitOK, "peers", "-n", namespace)
		Expect(lines(stdout)[1:]).To(HaveExactElements(
			ContainSubstring("dead Expired - 60m"),
			ContainSubstring("gone Silent 9 60m"),
			MatchRegexp(`alive Standby 0 \d+s waiting for "dead" to release the lock`),
			MatchRegexp(`^Warning: .* "widgets.example.com-d" .* has no spec.holderIdentity`),
		))
	})

	DescribeTable("explains a lock that nobody works under", func(ctx SpecContext, lock election.Lock, ago time.Duration, row string) {
		storeLock(ctx, time.Now().Add(-ago), lock)
		stdout, _ := sh.run(exitOK, "peers", "-n", namespace)
		Expect(lines(stdout)[1:]).To(HaveExactElements(MatchRegexp(row)))
	},
		Entry("a freeze past its end", election.Lock{Holder: "f", Instance: "f", Frozen: true, Duration: time.Minute}, time.Hour, "f Frozen .* past its end"),
		Entry("one that was put back", election.Lock{Holder: election.UnknownHolder, Duration: time.Hour}, time.Minute, "Vacant .* deleted and put back"),
	)

	DescribeTable("shows whose lock a replica with the built-in election has freed", func(ctx SpecContext, frozen bool, ago time.Duration, row string) {
		lock := election.Lock{Holder: "old", Instance: "a", Term: 3, Serial: 1, Duration: time.Hour, Frozen: frozen, Reason: "backup"}
		stored := storeLock(ctx, time.Now().Add(-ago), lock)
		stored.Spec.HolderIdentity, stored.Spec.LeaseDurationSeconds = new(""), new(int32(1))
		Expect(cluster.Client().Update(ctx, stored)).To(Succeed())
		stdout, _ := sh.run(exitOK, "peers", "-n", namespace)
		Expect(lines(stdout)[1:]).To(HaveExactElements(MatchRegexp(row)))
	},
		Entry("a peer that may still work", false, time.Minute, "old Evicted .* may still be working"),
		Entry("a peer whose time is up", false, 2*time.Hour, "<none> Vacant"),
		Entry("a freeze", true, time.Minute, `old Frozen .* "backup", until `),
	)

	It("lets no text from a Lease reach the terminal raw, and loses none of it for scripts", func(ctx SpecContext) {
		const text = "a\x1b[2J\x1b]0;title\a\r\n\tb\u009b\x7f\u202e\u0085\u2028\U000e0001 é"
		storeLock(ctx, time.Now(), election.Lock{Holder: text, Instance: "a", Duration: time.Hour, Frozen: true, Reason: text})
		storeCandidate(ctx, time.Now(), election.Candidate{Identity: text, Instance: "b"})

		for _, format := range []string{"wide", "json", "yaml"} {
			stdout, _ := sh.run(exitOK, "peers", "-n", namespace, "-o", format)
			Expect(stdout).To(MatchRegexp("^[ -~é\n]+$"))
			if format == "wide" {
				Expect(lines(stdout)).To(HaveLen(3))
				Expect(stdout).To(ContainSubstring(`a\x1b[2J\x1b]0;title\a\r\n\tb\u009b\x7f\u202e`))
				continue
			}
			if format == "yaml" {
				stdout = string(must(yaml.YAMLToJSON([]byte(stdout))))
			}
			Expect(parse(stdout)["items"]).To(HaveExactElements(has(value{"holder": text, "freeze": HaveKeyWithValue("reason", text)})))
		}
	})

	It("tells an empty namespace from a wrong name and from a missing right", func() {
		stdout, stderr := sh.run(exitOK, "peers", "-n", namespace, "-o", "json")
		Expect(stdout).To(MatchJSON(`{"items": []}`))
		Expect(stderr).To(ContainSubstring("try --all-namespaces"))

		_, stderr = sh.run(exitNotFound, "peers", "typo", "-n", namespace)
		Expect(stderr).To(ContainSubstring(`there is no election "typo" in namespace ` + namespace))

		_, stderr = sh.run(exitDenied, "peers", "-A")
		Expect(stderr).To(MatchRegexp("You need list.* on leases.* choose one with -n"))
	})

	Describe("--watch", func() {
		It("follows hand-overs, through an outage, until it is interrupted", func() {
			proxy := must(cluster.NewProxy(viewer.Config()))
			DeferCleanup(proxy.Close)
			session := shellFor(proxy.Config()).start("peers", lease, "-n", namespace, "--watch")
			Eventually(session.Err).Should(gbytes.Say("no election .* yet"))

			low := join(namespace, "low", 1, peering.StateActive)
			Eventually(session).Should(gbytes.Say(`low +Active`))
			low.stubborn.Store(true)
			join(namespace, "high", 2, peering.StateStandby)
			Eventually(session).Should(gbytes.Say(`asked to hand over to "high"\n.* waiting for "low" to drain`))

			outage := proxy.Fail(tenuretest.Match{Verbs: []string{"list"}}, http.StatusServiceUnavailable)
			cut := proxy.Cut(tenuretest.Match{Verbs: []string{"watch"}})
			Eventually(session.Err).Should(gbytes.Say("Lost contact"))
			Expect(outage.Hits()).To(BeNumerically(">", 0))
			low.stubborn.Store(false)
			Eventually(low.state).Should(Equal(peering.StateStandby))
			cut.Heal()
			outage.Heal()
			Eventually(session.Err).Should(gbytes.Say("Back in contact"))
			Eventually(session).Should(gbytes.Say(`high +Active`))

			finish(session.Interrupt(), exitOK)
		})

		It("prints nothing for a renewal, and notices when renewals stop", func(ctx SpecContext) {
			stored := storeLock(ctx, time.Now(), election.Lock{Holder: "a", Instance: "a", Duration: time.Hour})
			session := sh.start("peers", "-n", namespace, "-w", "-o", "yaml")
			Eventually(session).Should(gbytes.Say("state: Active"))

			stored.Spec.RenewTime.Time = time.Now().Add(2*time.Second - time.Hour)
			Expect(cluster.Client().Update(ctx, stored)).To(Succeed())
			Eventually(session).Should(gbytes.Say("state: Expired"))
			stdout, _ := finish(session.Terminate(), exitOK)
			Expect(strings.Count(stdout, "---\nitems:\n")).To(Equal(2))
		})

		It("reads again, and so shows a change that no watch reports, as after a restore of etcd", func(ctx SpecContext) {
			stored := storeLock(ctx, time.Now(), election.Lock{Holder: "before", Instance: "a", Duration: time.Hour})
			proxy, watches := must(cluster.NewProxy(viewer.Config())), tenuretest.Match{Verbs: []string{"watch"}}
			DeferCleanup(proxy.Close)
			silence := proxy.Stall(watches)
			session := shellFor(proxy.Config()).start("peers", "-n", namespace, "-w", "--request-timeout=3s")
			Eventually(session).Should(gbytes.Say("before +Active"))
			Eventually(silence.Hits).ShouldNot(BeZero())

			stored.Spec.HolderIdentity = new("restored")
			Expect(cluster.Client().Update(ctx, stored)).To(Succeed())
			Eventually(session).Should(gbytes.Say("restored +Active"))
			Expect(proxy.Requests(tenuretest.Match{Verbs: []string{"list"}})).To(HaveEach(HaveField("Path", Not(ContainSubstring("resourceVersion")))))
			finish(session.Interrupt(), exitOK)
		})

		It("ends if it may list but not watch", func(ctx SpecContext) {
			grant := tenuretest.Grant{Namespace: namespace}
			grant.Rules = append(grant.Rules, testkit.Rule(coordinationv1.Resource("leases"), "list"))
			_, stderr := shellWith(ctx, grant).run(exitDenied, "peers", "-n", namespace, "-w")
			Expect(stderr).To(ContainSubstring("cannot watch"))
		})
	})
})
