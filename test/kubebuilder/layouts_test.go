package kubebuilder_test

import (
	"context"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"github.com/onsi/gomega/gexec"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

const widgetTimer = "internal/controller/widget_timer.go"

func createNamespace(ctx context.Context, name string) string {
	GinkgoHelper()
	Expect(cluster.Client().Create(ctx, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name}})).To(Succeed())
	return name
}

// expectEveryFeatureToWork uses each permission that the plugin is responsible for.
func (p *project) expectEveryFeatureToWork(ctx context.Context) {
	GinkgoHelper()
	operator := p.start(replica{name: "Only", tokenFile: true, flags: []string{
		"--leader-elect", "--peering-namespace", p.namespace(), "--peering-identity=Only", "--peering-priority=1", "--namespaces", p.name + "-team-*",
	}})
	Eventually(p.holder).WithArguments(ctx).Should(Equal("Only"))
	expectEventOn(ctx, p.namespace(), "Lease")
	team := createNamespace(ctx, p.name+"-team-a")
	p.createWidget(ctx, team, "working").expectTicksFrom(ctx, "Only")
	p.createWidget(ctx, team, "broken")
	expectEventOn(ctx, team, "Widget")
	Eventually(operator.Terminate()).Should(gexec.Exit(0))
	Expect(string(operator.Err.Contents())).NotTo(MatchRegexp("(?i)forbidden"))
}

var _ = Describe("A project that kubebuilder did not just make", func() {
	It("works in the go/v3 layout, with an old kubebuilder and the default ServiceAccount", func(ctx context.Context) {
		p := newFixture("older", "older")
		p.main, p.account.Name = "main.go", "default"
		before := p.files()
		p.pluginOfOldKubebuilder(ctx, everything...)
		Expect(p.changedSince(before)).To(ConsistOf("main.go", "controllers/widget_timer.go", "controllers/widget_timer_test.go",
			"config/rbac/kustomization.yaml", "config/rbac/tenure_peering_role.yaml", "config/rbac/tenure_namespaces_role.yaml",
			"config/rbac/tenure_namespace_record_role.yaml"))
		p.expectNothingLeftToDo(ctx)

		p.deploy(ctx)
		Expect(p.test(ctx)).To(passedTheTestOf("Widget"))
		p.build(ctx, "controllers/widget_timer.go")
		p.expectEveryFeatureToWork(ctx)
	})

	It("works in operator-sdk's layout, with a ServiceAccount in a namespace of its own", func(ctx context.Context) {
		p := newFixture("sdk", "current", "sdk")
		p.account = types.NamespacedName{Namespace: "operators", Name: "widget-operator"}
		Expect(p.plugin(ctx, everything...)).To(ContainSubstring("make manifests test\n  make bundle\n"))

		p.deploy(ctx)
		Expect(p.test(ctx)).To(passedTheTestOf("Widget"))
		p.build(ctx, widgetTimer)
		p.expectEveryFeatureToWork(ctx)
	})

	It("works from a chart, with the rules that the plugin prints", func(ctx context.Context) {
		p := newFixture("chart", "current", "chart")
		p.account = types.NamespacedName{Namespace: "releases", Name: "blue"}
		p.generate(ctx)
		before := p.files()
		output := p.plugin(ctx, everything...)
		Expect(p.changedSince(before)).To(ConsistOf("cmd/main.go", widgetTimer, "internal/controller/widget_timer_test.go"))

		By("removing what git ignores, as a clone does")
		p.remove("config")
		Expect(p.test(ctx)).To(passedTheTestOf("Widget"))
		p.build(ctx, widgetTimer)
		p.installChart(ctx)
		Expect(p.grantPrinted(ctx, output)).To(Equal(4), output)
		p.expectEveryFeatureToWork(ctx)
	})

	DescribeTable("becomes ready with a conversion webhook that only a ready replica serves", func(ctx context.Context, name string, webhookFirst bool) {
		p := newFixture(name, "current")
		if webhookFirst {
			p.addConversionWebhook()
			Expect(p.plugin(ctx, everything...)).To(ContainSubstring("conversion webhook"))
		} else {
			p.plugin(ctx, everything...)
			p.addConversionWebhook()
			Expect(p.files()[p.main]).To(And(ContainSubstring("Peer().ReadinessCheck()"), ContainSubstring("Selector.ReadinessCheck()")))
		}
		p.deploy(ctx)
		Expect(p.test(ctx)).To(passedTheTestOf("Widget"))
		p.build(ctx, widgetTimer)

		service := p.newWebhookService(ctx)
		p.version = "v2"
		stored := p.createWidget(ctx, createNamespace(ctx, name+"-team-old"), "working")
		asV1 := stored.DeepCopy()
		asV1.SetAPIVersion(p.group() + "/v1")
		Eventually(cluster.Client().Get).WithArguments(ctx, client.ObjectKeyFromObject(asV1), asV1).Should(MatchError(ContainSubstring("conversion webhook")))

		operator := p.start(replica{name: "Only", flags: append(service.flags, "--leader-elect", "--peering-namespace", p.namespace(), "--namespaces", name+"-team-*")})
		service.hasEndpoint.Store(true)
		stored.expectTicksFrom(ctx, "Only")
		Expect(string(operator.Err.Contents())).NotTo(MatchRegexp("(?i)forbidden"))
	},
		Entry("that it had", "converting", true),
		Entry("that is added later", "converted", false),
	)
})

func passedTheTestOf(kind string) OmegaMatcher {
	return ContainSubstring("--- PASS: Test%sTimerTicks", kind)
}
