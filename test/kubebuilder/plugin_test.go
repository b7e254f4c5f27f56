package kubebuilder_test

import (
	"context"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

var (
	everything = []string{"--peering", "--namespaces", "--token-file", "--timer=Widget"}
	comment    = regexp.MustCompile(`(?m)^\s*(//.*)$`)
)

func commentsOf(text string) []string {
	var comments []string
	for _, match := range comment.FindAllStringSubmatch(text, -1) {
		comments = append(comments, match[1])
	}
	return comments
}

func (p *project) expectNothingLeftToDo(ctx context.Context) {
	GinkgoHelper()
	before := p.files()
	Expect(p.plugin(ctx, everything...)).To(ContainSubstring("Nothing to change"))
	Expect(p.changedSince(before)).To(BeEmpty())
}

var _ = Describe("The default scaffold", Ordered, func() {
	var p *project
	BeforeAll(func(ctx context.Context) {
		p = newProject(ctx, "wide")
		Expect(os.WriteFile(filepath.Join(p.dir, "logo.png"), []byte("\x89PNG\xff\x00"), 0o644)).To(Succeed())
	})

	It("is left alone if the kind is unknown", func(ctx context.Context) {
		before := p.files()
		output, err := p.tryPlugin(ctx, "--peering", "--timer", "Wodget")
		Expect(err).To(HaveOccurred())
		Expect(output).To(ContainSubstring("no such kind; use one of: Widget"))
		Expect(p.changedSince(before)).To(BeEmpty())
	})

	It("is left alone, and given the lines to add, if main.go has another shape", func(ctx context.Context) {
		p.edit("cmd/main.go", "ctrl.NewManager(", "newManager(")
		DeferCleanup(p.edit, "cmd/main.go", "newManager(", "ctrl.NewManager(")
		before := p.files()
		output, err := p.tryPlugin(ctx, everything...)
		Expect(err).To(HaveOccurred())
		Expect(output).To(ContainSubstring("\n\tmgr, err := peering.NewManager(restConfig, mgrOptions, peeringOptions)\n"))
		Expect(p.changedSince(before)).To(BeEmpty())
	})

	It("gets everything in one run, and keeps its comments", func(ctx context.Context) {
		before := p.files()
		Expect(p.plugin(ctx, everything...)).To(ContainSubstring("go get github.com/tenure-operator/tenure@latest\n  go mod tidy\n  make manifests"))
		Expect(p.changedSince(before)).To(ConsistOf(
			"cmd/main.go", "internal/controller/widget_timer.go", "internal/controller/widget_timer_test.go",
			"config/rbac/kustomization.yaml", "config/rbac/tenure_peering_role.yaml", "config/rbac/tenure_namespaces_role.yaml",
			"config/rbac/tenure_namespace_record_role.yaml",
		))
		Expect(commentsOf(p.files()["cmd/main.go"])).To(ContainElements(commentsOf(before["cmd/main.go"])))
	})

	It("is not changed by a second run", func(ctx context.Context) { p.expectNothingLeftToDo(ctx) })

	It("takes further APIs and timers, for cluster-scoped and built-in kinds too", func(ctx context.Context) {
		p.useCheckout(ctx)
		p.createAPI(ctx, "apps", "Person", "--resource", "--controller=false", "--namespaced=false")
		p.createAPI(ctx, "core", "ConfigMap", "--resource=false", "--controller")
		p.plugin(ctx, "--timer=PERSON,configmap")
		Expect(p.files()["cmd/main.go"]).To(ContainSubstring("controller.ConfigMapReconciler"))
		Expect(p.files()["internal/controller/person_timer.go"]).To(ContainSubstring("resources=people,"))
		p.expectNothingLeftToDo(ctx)
	})

	It("passes its own tests", func(ctx context.Context) {
		p.deploy(ctx)
		Expect(p.test(ctx)).To(And(passedTheTestOf("Widget"), passedTheTestOf("Person"), passedTheTestOf("ConfigMap")))
	})

	It("builds", func(ctx context.Context) { p.build(ctx, "internal/controller/widget_timer.go") })

	It("works in every namespace, with no election, when given no new flag", func(ctx context.Context) {
		operator := p.start(replica{name: "Only"})
		p.createWidget(ctx, "default", "working").expectTicksFrom(ctx, "Only")
		p.createWidget(ctx, "default", "broken")
		expectEventOn(ctx, "default", "Widget")
		Eventually(operator.Err.Contents).Should(MatchRegexp(`Timer ticked.*configmap`))
		Expect(p.holder(ctx)).Error().To(Satisfy(apierrors.IsNotFound))
	})

	It("elects by priority, and follows a glob to new namespaces", func(ctx context.Context) {
		widgetIn := func(namespace string) widget {
			return p.createWidget(ctx, createNamespace(ctx, namespace), "working")
		}
		excluded := widgetIn("team-legacy")
		p.expectHandOvers(ctx, widgetIn("team-a"), replica{flags: []string{"--namespaces=team-*,!team-legacy"}})
		widgetIn("team-new").expectTicksFrom(ctx, "Low")
		excluded.expectNoTick(ctx)
	})
})

var _ = Describe("The namespaced scaffold, with several groups", Ordered, func() {
	var p *project
	BeforeAll(func(ctx context.Context) { p = newProject(ctx, "narrow", "--namespaced", "--multigroup") })

	It("gets one feature at a time, and keeps its comments", func(ctx context.Context) {
		before := p.files()
		for _, flag := range everything {
			Expect(p.plugin(ctx, flag)).To(ContainSubstring("Updated cmd/main.go"))
		}
		Expect(commentsOf(p.files()["cmd/main.go"])).To(ContainElements(commentsOf(before["cmd/main.go"])))
	})

	It("is not changed by a second run", func(ctx context.Context) { p.expectNothingLeftToDo(ctx) })

	It("takes a timer in a group with no controller, and a controller after that", func(ctx context.Context) {
		p.useCheckout(ctx)
		p.createAPI(ctx, "sea-life", "Crab", "--resource", "--controller=false")
		Expect(p.plugin(ctx, "--timer", "crab")).To(ContainSubstring("Created internal/controller/sea-life/crab_timer_test.go"))
		p.createAPI(ctx, "sea-life", "Eel", "--resource", "--controller")
	})

	It("passes its own tests", func(ctx context.Context) {
		p.deploy(ctx)
		Expect(p.test(ctx)).To(And(passedTheTestOf("Widget"), passedTheTestOf("Crab"), MatchRegexp(`(?s)sea-life.*1 Passed.*PASS: TestControllers`)))
	})

	It("has gained no cluster-wide right", func(ctx context.Context) {
		var bindings rbacv1.ClusterRoleBindingList
		Expect(cluster.Client().List(ctx, &bindings)).To(Succeed())
		var own []string
		for _, binding := range bindings.Items {
			if strings.HasPrefix(binding.Name, p.name) {
				own = append(own, binding.Name)
			}
		}
		Expect(own).To(ConsistOf("narrow-metrics-auth-rolebinding"))
	})

	It("builds", func(ctx context.Context) { p.build(ctx, "internal/controller/apps/widget_timer.go") })

	It("follows WATCH_NAMESPACE when given no new flag", func(ctx context.Context) {
		outside := p.createWidget(ctx, "default", "working")
		p.start(replica{name: "Only", watchNamespace: p.namespace()})
		p.createWidget(ctx, p.namespace(), "working").expectTicksFrom(ctx, "Only")
		p.createWidget(ctx, p.namespace(), "broken")
		expectEventOn(ctx, p.namespace(), "Widget")
		outside.expectNoTick(ctx)
	})

	It("elects by priority, and lets --namespaces outrank WATCH_NAMESPACE", func(ctx context.Context) {
		p.expectHandOvers(ctx, p.createWidget(ctx, p.namespace(), "working"), replica{watchNamespace: "default", flags: []string{"--namespaces", p.namespace()}})
	})
})
