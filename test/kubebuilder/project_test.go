package kubebuilder_test

import (
	"context"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
)

// project is an adopter's. Its Widgets are in the group apps.<name>.example.com.
type project struct{ name, dir, operator string }

func newProject(ctx context.Context, name string, flags ...string) *project {
	GinkgoHelper()
	parent := GinkgoT().TempDir()
	p := &project{name: name, dir: filepath.Join(parent, name), operator: filepath.Join(parent, "manager")}
	Expect(os.Mkdir(p.dir, 0o755)).To(Succeed())
	p.kubebuilder(ctx, append([]string{"init", "--domain", name + ".example.com", "--repo", "example.com/" + name}, flags...)...)
	p.createAPI(ctx, "apps", "Widget", "--resource", "--controller")
	return p
}

// namespace is where the project's manifests put the operator.
func (p *project) namespace() string { return p.name + "-system" }

func (p *project) kubebuilder(ctx context.Context, args ...string) {
	GinkgoHelper()
	run(ctx, p.dir, filepath.Join(tools, "kubebuilder"), args...)
}

func (p *project) createAPI(ctx context.Context, group, kind string, flags ...string) {
	GinkgoHelper()
	p.kubebuilder(ctx, append([]string{"create", "api", "--make=false", "--group", group, "--version", "v1", "--kind", kind}, flags...)...)
}

func (p *project) tryPlugin(ctx context.Context, flags ...string) (string, error) {
	return try(ctx, p.dir, filepath.Join(tools, "kubebuilder"), append([]string{"edit", "--plugins=tenure/v1-alpha"}, flags...)...)
}

func (p *project) plugin(ctx context.Context, flags ...string) string {
	GinkgoHelper()
	output, err := p.tryPlugin(ctx, flags...)
	Expect(err).NotTo(HaveOccurred(), output)
	return output
}

// useCheckout stands in for go get.
func (p *project) useCheckout(ctx context.Context) {
	GinkgoHelper()
	run(ctx, p.dir, "go", "mod", "edit", "-replace", "github.com/tenure-operator/tenure="+checkout)
	run(ctx, p.dir, "go", "mod", "tidy")
}

// deploy runs the project's own generators, with the controller-gen that is already built, and
// applies its manifests. The cluster runs no Pods.
func (p *project) deploy(ctx context.Context) {
	GinkgoHelper()
	run(ctx, p.dir, "make", "generate", "manifests", "--old-file=controller-gen", "CONTROLLER_GEN="+filepath.Join(tools, "controller-gen"))
	run(ctx, p.dir, cluster.Kubectl(), "--cache-dir", tools, "apply", "-k", "config/default")
	run(ctx, p.dir, cluster.Kubectl(), "--cache-dir", tools, "wait", "--for=condition=Established", "--timeout=1m", "crd", "--all")
}

func (p *project) test(ctx context.Context) string {
	GinkgoHelper()
	return run(ctx, p.dir, "go", "test", quickLink, "-vet=off", "-p=1", "-timeout=5m", "./internal/controller/...", "-v", "-ginkgo.v", "-ginkgo.no-color")
}

// build fills in the Widget timer as its owner would, and builds the operator as its Makefile does.
// Each tick then leaves its replica's name and the time in the status.
func (p *project) build(ctx context.Context, timerFile string) {
	GinkgoHelper()
	p.edit(timerFile, "30 * time.Second", "200 * time.Millisecond")
	p.edit(timerFile, `"time"`, `"errors"; "os"; "time"; metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"`)
	p.edit(timerFile, "// Your periodic work goes here.", `if obj.Name == "broken" {
		return errors.New("it is broken")
	}
	obj.Status.Conditions = []metav1.Condition{{
		Type: "Ticked", Status: "True", Reason: os.Getenv("REPLICA"), Message: time.Now().String(), LastTransitionTime: metav1.Now(),
	}}`)
	run(ctx, p.dir, "go", "build", quickLink, "-o", p.operator, "cmd/main.go")
}

func (p *project) edit(name, from, to string) {
	GinkgoHelper()
	text := p.files()[name]
	Expect(text).To(ContainSubstring(from))
	Expect(os.WriteFile(filepath.Join(p.dir, name), []byte(strings.Replace(text, from, to, 1)), 0o644)).To(Succeed())
}

func (p *project) files() map[string]string {
	GinkgoHelper()
	files, root := map[string]string{}, os.DirFS(p.dir)
	Expect(fs.WalkDir(root, ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		content, err := fs.ReadFile(root, name)
		files[name] = string(content)
		return err
	})).To(Succeed())
	return files
}

// changedSince returns the files that are new, gone or different.
func (p *project) changedSince(before map[string]string) []string {
	GinkgoHelper()
	var changed []string
	now := p.files()
	for name, text := range now {
		if old, existed := before[name]; !existed || old != text {
			changed = append(changed, name)
		}
	}
	for name := range before {
		if _, exists := now[name]; !exists {
			changed = append(changed, name)
		}
	}
	return changed
}
