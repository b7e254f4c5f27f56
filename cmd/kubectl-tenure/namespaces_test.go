package main

import (
	"context"
	"fmt"
	"net/http"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/discovery"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tenure-operator/tenure/internal/testing/testapi"
	"github.com/tenure-operator/tenure/internal/testing/testkit"
	"github.com/tenure-operator/tenure/pkg/nsselector"
	"github.com/tenure-operator/tenure/pkg/tenuretest"
)

func create(ctx context.Context, obj client.Object) {
	GinkgoHelper()
	Expect(cluster.Client().Create(ctx, obj)).To(Succeed())
}

func mayList(resource schema.GroupResource) tenuretest.Grant {
	return tenuretest.Grant{Rules: []rbacv1.PolicyRule{testkit.Rule(resource, "list")}}
}

var _ = Describe("namespaces", Ordered, ContinueOnFailure, func() {
	var viewer shell
	BeforeAll(func(ctx SpecContext) {
		for name, tier := range map[string]string{"team-a": "gold", "team-b": "tin", "team-legacy": "gold", "other": "gold"} {
			create(ctx, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{"tier": tier}}})
		}
		viewer = shellWith(ctx, role("namespace-viewer", ""))
	})

	DescribeTable("selects as an operator would", func(args []string, want ...string) {
		stdout, _ := viewer.run(exitOK, append([]string{"namespaces"}, args...)...)
		rows := []any{"NAME STATUS AGE"}
		for _, row := range want {
			rows = append(rows, HavePrefix(row+" "))
		}
		Expect(lines(stdout)).To(HaveExactElements(rows...))
	},
		Entry("by the last pattern that matches", []string{"team-*,!team-?", "team-b"}, "team-b Active", "team-legacy Active"),
		Entry("by labels alone", []string{"-l", "tier=gold"}, "other", "team-a", "team-legacy"),
		Entry("by both", []string{"team-?,team-b", "-l", "tier=gold"}, "team-a"),
		Entry("by either", []string{"other", "-l", "tier=tin", "--match-any"}, "other", "team-b"),
		Entry("a name that does not exist", []string{"team-a,team-z"}, "team-a Active", "team-z Missing"),
	)

	It("succeeds when nothing matches, and says so", func() {
		stdout, stderr := viewer.run(exitOK, "namespaces", "none-*", "-o", "yaml")
		Expect(stdout).To(Equal("items: []\n"))
		Expect(stderr).To(Equal("No namespace matches.\n"))
	})

	It("needs only get for literal names", func(ctx SpecContext) {
		sh := shellWith(ctx, tenuretest.Grant{Rules: []rbacv1.PolicyRule{testkit.Rule(corev1.Resource("namespaces"), "get")}})
		stdout, _ := sh.run(exitOK, "namespaces", "team-a,team-z", "-o", "wide")
		Expect(lines(stdout)).To(HaveExactElements("NAME STATUS AGE LABELS", HaveSuffix(",tier=gold"), "team-z Missing -"))
		_, stderr := sh.run(exitDenied, "namespaces", "team-*")
		Expect(stderr).To(ContainSubstring("You need list on namespaces"))
	})

	It("shows those that an operator keeps dormant", func(ctx SpecContext) {
		create(ctx, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "shop-old"}})
		create(ctx, &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: "shop-old", Name: "held", Finalizers: []string{"example.com/cleanup"}}})
		selector, err := nsselector.New(nsselector.Options{Patterns: []string{"shop-old"}, Record: client.ObjectKey{Namespace: "default", Name: "shops"}})
		Expect(err).To(Succeed())
		operator, err := selector.NewCache(cluster.Config(), cache.Options{})
		Expect(err).To(Succeed())
		DeferCleanup(testkit.Run(operator))
		Expect(operator.WaitForCacheSync(ctx)).To(BeTrue())
		Expect(operator.List(ctx, &corev1.ConfigMapList{})).To(Succeed())
		Expect(selector.Select([]string{"shop-*,!shop-old"}, nil)).To(Succeed())

		records := mayList(corev1.Resource("configmaps"))
		records.Namespace = "default"
		sh := shellWith(ctx, role("namespace-viewer", ""), records)
		show := func(patterns string) []string {
			stdout, _ := sh.run(exitOK, "namespaces", patterns, "-n", "default")
			return lines(stdout)
		}
		isShown := ContainElements(HavePrefix("shop-old Dormant "), HaveSuffix("ConfigMap default/shops says so."))
		Eventually(show, "20s").WithArguments("shop-*,!shop-old").Should(isShown, "for the operator's own selection")
		Expect(show("shop-*")).To(isShown, "for any that matches it")
		Expect(show("other")).NotTo(ContainElement(ContainSubstring("shop-old")))
	})

	Describe("that are Terminating", func() {
		const widgets = shownHolders + 2
		var auditor *tenuretest.User
		BeforeAll(func(ctx SpecContext) {
			stuck := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "stuck", Finalizers: []string{"example.com/billing"}}}
			create(ctx, stuck)
			create(ctx, &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: "stuck", Name: "held", Finalizers: []string{"example.com/a", "example.com/b"}}})
			create(ctx, &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: "stuck", Name: "free"}})
			create(ctx, &rbacv1.Role{ObjectMeta: metav1.ObjectMeta{Namespace: "stuck", Name: "a\x1b[2Jb", Finalizers: []string{"example.com/a"}}})
			for i := range widgets {
				create(ctx, &testapi.Widget{ObjectMeta: metav1.ObjectMeta{Namespace: "stuck", Name: fmt.Sprintf("w%02d", i), Finalizers: []string{"example.com/cleanup"}}})
			}
			Expect(cluster.Client().Delete(ctx, stuck)).To(Succeed())
			auditor = must(cluster.NewUser(ctx, "auditor", mayList(schema.GroupResource{Group: "*", Resource: "*"})))
			Eventually(func() ([]corev1.NamespaceCondition, error) {
				err := cluster.Client().Get(ctx, client.ObjectKeyFromObject(stuck), stuck)
				return stuck.Status.Conditions, err
			}).Should(ContainElement(HaveField("Reason", "SomeFinalizersRemain")))
		})

		It("names the objects and finalizers that hold them up", func() {
			sh := shellFor(auditor.Config())
			stdout, stderr := sh.run(exitOK, "namespaces", "stuck,team-a")
			Expect(stderr).To(BeEmpty())
			Expect(lines(stdout)).To(ContainElements(
				HavePrefix("stuck Terminating "),
				"configmaps/held example.com/a, example.com/b",
				`roles.rbac.authorization.k8s.io/a\x1b[2Jb example.com/a`,
				testapi.Widgets.String()+"/w00 example.com/cleanup",
				"and 4 more, which -o wide shows",
				"The namespace itself has finalizers: example.com/billing",
			))
			Expect(stdout).NotTo(Or(ContainSubstring("free"), ContainSubstring("Not checked"), ContainSubstring("Kubernetes reports")))

			stdout, _ = sh.run(exitOK, "namespaces", "stuck", "-o", "json")
			Expect(parse(stdout)["items"]).To(HaveExactElements(has(value{"status": "Terminating", "deletion": has(value{
				"finalizers": ConsistOf("example.com/billing"),
				"holders": And(HaveLen(widgets+2), ContainElement(has(value{
					"resource": "configmaps", "name": "held", "finalizers": ConsistOf("example.com/a", "example.com/b"),
				}))),
			})})))
		})

		It("names a Pod that is still in its grace period", func(ctx SpecContext) {
			namespace := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "slow"}}
			pod := &corev1.Pod{
				ObjectMeta: metav1.ObjectMeta{Namespace: "slow", Name: "worker"},
				Spec:       corev1.PodSpec{NodeName: "node", Containers: []corev1.Container{{Name: "main", Image: "worker"}}},
			}
			create(ctx, namespace)
			create(ctx, pod)
			create(ctx, &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: "slow", Name: "free"}})
			Expect(cluster.Client().Delete(ctx, pod)).To(Succeed())
			Expect(cluster.Client().Delete(ctx, namespace)).To(Succeed())

			stdout, _ := shellFor(auditor.Config()).run(exitOK, "namespaces", "slow")
			Expect(lines(stdout)).To(ContainElements(
				"pods/worker <none>, but it is still shutting down",
				"The namespace controller has yet to delete 1 object without finalizers.",
			))
		})

		It("shows what it may list, and names the rest", func(ctx SpecContext) {
			sh := shellWith(ctx, role("namespace-viewer", ""), mayList(corev1.Resource("configmaps")))
			stdout, stderr := sh.run(exitIncomplete, "namespaces", "stuck")
			Expect(stderr).To(ContainSubstring("some kinds could not be checked"))
			Expect(lines(stdout)).To(ContainElements(
				HavePrefix("configmaps/held"),
				MatchRegexp(`^Kubernetes reports: .*example.com/cleanup in %d resource`, widgets),
				MatchRegexp(`^Not checked \(you may not list them\): .* and \d+ more$`),
			))
			Expect(stdout).NotTo(ContainSubstring("w00"))
		})

		It("goes on past an API that is down and a list that fails", func(ctx SpecContext) {
			// Its Service does not exist, so the server has nothing to dial.
			service := &unstructured.Unstructured{Object: parse(`{
				"apiVersion": "apiregistration.k8s.io/v1", "kind": "APIService", "metadata": {"name": "v1.down.example.com"},
				"spec": {"group": "down.example.com", "version": "v1", "groupPriorityMinimum": 1, "versionPriority": 1,
					"service": {"namespace": "default", "name": "absent"}}}`)}
			create(ctx, service)
			DeferCleanup(func(ctx SpecContext) error { return cluster.Client().Delete(ctx, service) })
			discoverer := must(discovery.NewDiscoveryClientForConfig(cluster.Config()))
			Eventually(func() error {
				_, err := discoverer.ServerPreferredNamespacedResources()
				return err
			}).Should(MatchError(discovery.IsGroupDiscoveryFailedError, "a partial failure"))
			proxy := must(cluster.NewProxy(auditor.Config()))
			DeferCleanup(proxy.Close)
			fault := proxy.Fail(tenuretest.Match{Path: "/widgets"}, http.StatusInternalServerError)

			stdout, _ := shellFor(proxy.Config()).run(exitIncomplete, "namespaces", "stuck", "-o", "json")
			Expect(fault.Hits()).To(Equal(1))
			Expect(parse(stdout)["items"]).To(HaveExactElements(HaveKeyWithValue("deletion", has(value{
				"holders": HaveLen(2),
				"unchecked": HaveExactElements(
					value{"name": "down.example.com/v1", "reason": "the API is unavailable"},
					HaveKeyWithValue("name", testapi.Widgets.String()),
				),
			}))))
		})
	})
})
