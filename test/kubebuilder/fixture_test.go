package kubebuilder_test

import (
	"bytes"
	"context"
	"encoding/json"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"text/template"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"sigs.k8s.io/yaml"

	"github.com/tenure-operator/tenure/pkg/tenuretest"
)

// newFixture makes a project of folders in testdata, on the dependencies of the checkout.
func newFixture(name string, folders ...string) *project {
	GinkgoHelper()
	p := emptyProject(name)
	p.overlay(append([]string{"base"}, folders...)...)
	own := readTree(os.DirFS(checkout), "go.mod", "go.sum")
	p.write("go.sum", own["go.sum"])
	p.write("go.mod", strings.Replace(own["go.mod"], "module "+library, "module example.com/"+name, 1)+
		"\nrequire "+library+" v0.0.0\n\nreplace "+library+` => "`+checkout+"\"\n")
	return p
}

func (p *project) overlay(folders ...string) {
	GinkgoHelper()
	for _, folder := range folders {
		for name, text := range readTree(os.DirFS(filepath.Join("testdata", folder)), ".") {
			p.write(strings.Replace(name, "gitignore", ".gitignore", 1), strings.ReplaceAll(text, "fixture", p.name))
		}
	}
}

func readTree(root fs.FS, starts ...string) map[string]string {
	GinkgoHelper()
	files := map[string]string{}
	for _, start := range starts {
		Expect(fs.WalkDir(root, start, func(name string, entry fs.DirEntry, err error) error {
			if err != nil || entry.IsDir() {
				return err
			}
			content, err := fs.ReadFile(root, name)
			files[name] = string(content)
			return err
		})).To(Succeed())
	}
	return files
}

// pluginOfOldKubebuilder sends the request of kubebuilder before v4.10, which has no config.
func (p *project) pluginOfOldKubebuilder(ctx context.Context, flags ...string) string {
	GinkgoHelper()
	request, err := json.Marshal(map[string]any{"apiVersion": "v1alpha1", "command": "edit", "args": flags, "universe": p.files()})
	Expect(err).NotTo(HaveOccurred())
	var terminal strings.Builder
	command := exec.CommandContext(ctx, filepath.Join(pluginsDir(), "tenure", "v1-alpha", "tenure"))
	command.Stdin, command.Stderr = bytes.NewReader(request), &terminal
	output, err := command.Output()
	Expect(err).NotTo(HaveOccurred(), terminal.String())

	var response struct {
		Universe  map[string]string
		ErrorMsgs []string
	}
	Expect(json.Unmarshal(output, &response)).To(Succeed())
	Expect(response.ErrorMsgs).To(BeEmpty())
	for name, text := range response.Universe {
		p.write(name, text)
	}
	return terminal.String()
}

// installChart renders the chart with text/template, as Helm does, for a release named after the account.
func (p *project) installChart(ctx context.Context) {
	GinkgoHelper()
	var manifest strings.Builder
	chart := template.Must(template.New("").Parse(p.files()["charts/operator/templates/operator.yaml"]))
	Expect(chart.Execute(&manifest, map[string]any{"Release": p.account})).To(Succeed())
	p.write("release.yaml", manifest.String())
	p.apply(ctx, "-f", "charts/operator/crds", "-f", "release.yaml")
}

var printedGrant = regexp.MustCompile(`(?m)^# In (.*), for: .*\n((?:[- ] .*\n)+)`)

// grantPrinted gives the account the rules in the plugin's output, and returns how many groups there were.
func (p *project) grantPrinted(ctx context.Context, output string) int {
	GinkgoHelper()
	matches := printedGrant.FindAllStringSubmatch(output, -1)
	for _, match := range matches {
		var grant tenuretest.Grant
		if strings.HasPrefix(match[1], "a Role in the namespace") {
			grant.Namespace = p.namespace()
		}
		Expect(yaml.UnmarshalStrict([]byte(match[2]), &grant.Rules)).To(Succeed())
		Expect(cluster.UserFor(p.account).Grant(ctx, grant)).To(Succeed())
	}
	return len(matches)
}
