package deploy_test

import (
	"encoding/json"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/tenure-operator/tenure/internal/testing/rig"
	"github.com/tenure-operator/tenure/pkg/tenuretest"
)

// monitoringObject has the fields of a ServiceMonitor and of a PrometheusRule that are checked.
type monitoringObject struct {
	Spec struct {
		Selector  metav1.LabelSelector
		Endpoints []struct{ Port, Path string }
		Groups    []struct {
			Rules []struct {
				Alert, Expr string
				Annotations map[string]string
			}
		}
	}
}

var _ = Describe("Monitoring", Ordered, ContinueOnFailure, func() {
	var exposed exposition

	BeforeAll(func(ctx SpecContext) {
		// Scrape as Prometheus would: from the ServiceMonitor, through the Service, to the container's port.
		monitor := documents[monitoringObject](read("config/prometheus/monitor.yaml"))[0].Spec
		service := must(get(ctx, rig.Namespace, "tenure-metrics", &corev1.Service{}))
		Expect(must(metav1.LabelSelectorAsSelector(&monitor.Selector)).Matches(labels.Set(service.Labels))).To(BeTrue())
		var port corev1.ServicePort
		Expect(service.Spec.Ports).To(ContainElement(HaveField("Name", monitor.Endpoints[0].Port), &port))
		p := startPod(ctx, must(get(ctx, rig.Namespace, deploymentName, &appsv1.Deployment{})))

		// A wait has series only once it has reconnected and returned.
		rotation := startRotation(ctx, must(world.Cluster.NewNamespace(ctx, "app", nil)), "watched")
		secret, wait := rig.SecretOf(rotation), tenuretest.Match{Verbs: []string{"watch"}, Path: "metadata.name=watched", Times: 1}
		Expect(world.Hold(ctx, secret)).To(Succeed())
		fault := p.proxy.Fail(wait, 503)
		Expect(world.Client.Delete(ctx, rotation)).To(Succeed())
		Eventually(p.proxy.Count).WithArguments(wait).Should(BeNumerically(">", 1))
		Expect(fault.Hits()).To(Equal(1))
		Expect(world.Release(ctx, secret)).To(Succeed())
		Expect(world.WaitUntilGone(ctx, rotation)).To(Succeed())

		exposed = parseExposition(must(p.fetch(port.TargetPort, monitor.Endpoints[0].Path)))
	})

	It("applies to a cluster that has the Prometheus operator's kinds", func(ctx SpecContext) {
		apply(ctx, "-f", "testdata/prometheus_crds.yaml")
		// kubectl does not wait, but fails, while a new CRD has no conditions yet.
		Eventually(func() error {
			_, err := world.Kubectl(ctx, "wait", "--for=condition=Established", "-f", "testdata/prometheus_crds.yaml")
			return err
		}).Should(Succeed())
		manifests := filepath.Join(GinkgoT().TempDir(), "monitoring.yaml")
		Expect(os.WriteFile(manifests, []byte(render(ctx, "tenure", []string{"config/prometheus", "config/grafana"}, nil)), 0o600)).To(Succeed())
		Expect(strings.Fields(apply(ctx, "-o", "name", "-f", manifests))).To(ConsistOf(
			"servicemonitor.monitoring.coreos.com/tenure-metrics", "prometheusrule.monitoring.coreos.com/tenure-alerts", "configmap/tenure-dashboard",
		))
	})

	It("alerts only on metrics and labels that a running operator exposes, and the manual has each alert", func() {
		groups := documents[monitoringObject](read("config/prometheus/alerts/rules.yaml"))[0].Spec.Groups
		Expect(groups).NotTo(BeEmpty())
		for _, group := range groups {
			for _, rule := range group.Rules {
				Expect(exposed.unknownIn(rule.Expr, slices.Collect(maps.Values(rule.Annotations))...)).To(BeEmpty(), rule.Alert)
				Expect(read("docs/operations.md")).To(ContainSubstring("`%s`", rule.Alert))
			}
		}
	})

	It("draws only metrics and labels that a running operator exposes", func() {
		var dashboard struct {
			Panels []struct {
				Title, Type string
				Targets     []struct{ Expr, LegendFormat string }
			}
		}
		Expect(json.Unmarshal([]byte(read("config/grafana/tenure.json")), &dashboard)).To(Succeed())
		Expect(dashboard.Panels).NotTo(BeEmpty())
		for _, panel := range dashboard.Panels {
			if panel.Type != "row" {
				Expect(panel.Targets).NotTo(BeEmpty(), panel.Title)
			}
			for _, target := range panel.Targets {
				Expect(exposed.unknownIn(target.Expr, target.LegendFormat)).To(BeEmpty(), panel.Title)
			}
		}
	})

	It("documents only metrics that a running operator exposes", func() {
		var named, unknown []string
		for _, page := range slices.Concat(must(filepath.Glob(root+"/docs/*.md")), must(filepath.Glob(root+"/docs/design/*.md"))) {
			for _, name := range regexp.MustCompile(`\btenure_[a-z]+_\w*(\.yaml|\.go)?`).FindAllString(string(must(os.ReadFile(page))), -1) {
				if isFile := strings.Contains(name, "."); isFile {
					continue
				}
				named = append(named, name)
				if !exposed.documents(name) {
					unknown = append(unknown, filepath.Base(page)+": "+name)
				}
			}
		}
		Expect(named).NotTo(BeEmpty())
		Expect(unknown).To(BeEmpty())
	})

	DescribeTable("would notice a query with", func(query, legend, unknown string) {
		Expect(exposed.unknownIn(query, legend)).To(ConsistOf(unknown))
	},
		Entry("a wrong metric", `sum(rate(tenure_timers_ticks_total[5m]))`, "", "tenure_timers_ticks_total"),
		Entry("a wrong label", `tenure_peering_active{name="a"}`, "", "tenure_peering_active{name}"),
		Entry("a wrong value", `tenure_peering_state{state="frozen"}`, "", "tenure_peering_state{state=frozen}"),
		Entry("a wrong grouping", `sum by (timer) (tenure_timers_tasks)`, "", "by (timer)"),
		Entry("a label that the sum drops", `sum by (name) (tenure_timers_runs_total)`, "{{result}}", "{{result}}"),
	)
})
