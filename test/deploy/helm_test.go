package deploy_test

import (
	"context"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"github.com/onsi/gomega/gexec"
	appsv1 "k8s.io/api/apps/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	eventsv1 "k8s.io/api/events/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tenure-operator/tenure/internal/controlplane"
	"github.com/tenure-operator/tenure/pkg/tenuretest"
)

// pastedChart returns the folder of a chart into which the manual's blocks have been pasted.
func pastedChart() string {
	GinkgoHelper()
	blocks := regexp.MustCompile("(?s)```yaml\n(.*?)```").FindAllStringSubmatch(read("docs/helm.md"), -1)
	Expect(blocks).To(HaveLen(4))
	dir := filepath.Join(GinkgoT().TempDir(), "chart")
	Expect(os.CopyFS(dir, os.DirFS("testdata/chart"))).To(Succeed())
	Expect(os.Mkdir(filepath.Join(dir, "files"), 0o755)).To(Succeed())
	for name, text := range map[string]string{
		"values.yaml":                  blocks[0][1],
		"templates/tenure-rbac.yaml":   blocks[1][1],
		"templates/_pasted.tpl":        `{{ define "pasted" }}` + "\n" + blocks[2][1] + "{{ end }}",
		"templates/tenure-alerts.yaml": blocks[3][1],
		"files/tenure-alerts.yaml":     read("config/prometheus/alerts/rules.yaml"),
	} {
		Expect(os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600)).To(Succeed())
	}
	return dir
}

func helmTemplate(ctx context.Context, args ...string) string {
	GinkgoHelper()
	helm := os.Getenv("HELM")
	if helm == "" {
		helm = must(must(controlplane.NewInstaller(GinkgoWriter)).Helm(ctx))
	}
	cmd := exec.CommandContext(ctx, helm, append([]string{"template", "blue", pastedChart()}, args...)...)
	cmd.Env, cmd.Stderr = []string{"HOME=" + GinkgoT().TempDir()}, GinkgoWriter
	return string(must(cmd.Output()))
}

var _ = Describe("The page for Helm", func() {
	DescribeTable("gives the operator all that it needs", func(ctx SpecContext, values string) {
		home := must(world.Cluster.NewNamespace(ctx, "release", nil))
		manifests := filepath.Join(GinkgoT().TempDir(), "release.yaml")
		Expect(os.WriteFile(manifests, []byte(helmTemplate(ctx, "--namespace", home, "--set", values)), 0o600)).To(Succeed())
		apply(ctx, "-n", home, "-f", manifests)
		p := startPod(ctx, must(get(ctx, home, "blue", &appsv1.Deployment{})))

		namespace := must(world.Cluster.NewNamespace(ctx, "team", map[string]string{"tier": "db"}))
		startRotation(ctx, namespace, "key")
		listed := func(list client.ObjectList) (client.ObjectList, error) {
			return list, world.Client.List(ctx, list, client.InNamespace(home))
		}
		Eventually(listed).WithArguments(&eventsv1.EventList{}).Should(HaveField("Items", Not(BeEmpty())))
		if strings.Contains(values, "tenure.namespaces") {
			Eventually(listed).WithArguments(&corev1.ConfigMapList{}).Should(
				HaveField("Items", ContainElement(HaveField("Data", ContainElement(ContainSubstring(namespace))))))
		}
		Eventually(p.Terminate()).Should(gexec.Exit(0))
		Expect(listed(&coordinationv1.LeaseList{})).To(HaveField("Items", ContainElement(HaveField("Name", ContainSubstring("-timer-")))))
		Expect(p.proxy.Answered(tenuretest.Match{}, http.StatusForbidden)).To(BeZero())
	},
		Entry("by default", "replicas=2"),
		Entry("with shards and a selection", `tenure.shards=4,tenure.namespaces={team-*,!team-legacy},tenure.namespaceLabels=tier in (web\,db)`),
	)

	It("passes the alerts on unchanged", func(ctx SpecContext) {
		rendered := helmTemplate(ctx, "--set", "tenure.alerts=true", "--show-only", "templates/tenure-alerts.yaml")
		Expect(documents[map[string]any](rendered)[0]["spec"]).To(Equal(documents[map[string]any](read("config/prometheus/alerts/rules.yaml"))[0]["spec"]))
	})
})
