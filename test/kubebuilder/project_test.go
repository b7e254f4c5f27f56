package kubebuilder_test

import (
	"context"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"k8s.io/apimachinery/pkg/types"
)

// project is an adopter's.
type project struct {
	name, dir string
	// main is the program's source, and operator its binary.
	main, operator string
	// account is the one that the project's manifests run the operator as.
	account types.NamespacedName
	// version is that in which the tests use Widgets.
	version string
}

func emptyProject(name string) *project {
	GinkgoHelper()
	parent := GinkgoT().TempDir()
	p := &project{
		name: name, dir: filepath.Join(parent, name), main: "cmd/main.go", operator: filepath.Join(parent, "manager"),
		account: types.NamespacedName{Namespace: name + "-system", Name: name + "-controller-manager"}, version: "v1",
	}
	Expect(os.Mkdir(p.dir, 0o755)).To(Succeed())
	return p
}

func newProject(ctx context.Context, name string, flags ...string) *project {
	GinkgoHelper()
	p := emptyProject(name)
	p.kubebuilder(ctx, append([]string{"init", "--domain", name + ".example.com", "--repo", "example.com/" + name}, flags...)...)
	p.createAPI(ctx, "apps", "Widget", "--resource", "--controller")
	return p
}

// namespace is where the project's manifests put the operator.
func (p *project) namespace() string { return p.account.Namespace }

func (p *project) group() string { return "apps." + p.name + ".example.com" }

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

var requirement = regexp.MustCompile(`(?m)^\t(\S+) (v\S+)`)

// useCheckout stands in for go get. It also takes the newest supported versions, whose packages CI
// compiles anyway.
func (p *project) useCheckout(ctx context.Context) {
	GinkgoHelper()
	edit := []string{"mod", "edit", "-replace", library + "=" + checkout}
	for _, module := range requirement.FindAllStringSubmatch(readTree(os.DirFS(checkout), "hack/newest.mod")["hack/newest.mod"], -1) {
		edit = append(edit, "-require="+module[1]+"@"+module[2])
	}
	run(ctx, p.dir, "go", edit...)
	run(ctx, p.dir, "go", "mod", "tidy")
}

// generate runs the project's own generators, with the controller-gen that is already built.
func (p *project) generate(ctx context.Context) {
	GinkgoHelper()
	run(ctx, p.dir, "make", "generate", "manifests", "--old-file=controller-gen", "CONTROLLER_GEN="+filepath.Join(tools, "controller-gen"))
}

// deploy generates the project's manifests and applies them. The cluster runs no Pods.
func (p *project) deploy(ctx context.Context) {
	GinkgoHelper()
	p.generate(ctx)
	p.apply(ctx, "-k", "config/default")
}

func (p *project) apply(ctx context.Context, args ...string) {
	GinkgoHelper()
	run(ctx, p.dir, cluster.Kubectl(), append([]string{"--cache-dir", tools, "apply"}, args...)...)
	// kubectl does not wait, but fails, while a new CRD has no conditions yet.
	Eventually(func() error {
		output, err := try(ctx, p.dir, cluster.Kubectl(), "--cache-dir", tools, "wait", "--for=condition=Established", "--timeout=1m", "crd", "--all")
		GinkgoWriter.Print(output)
		return err
	}).Should(Succeed())
}

func (p *project) test(ctx context.Context) string {
	GinkgoHelper()
	controllers := "./internal/controller/..."
	if p.main == "main.go" {
		controllers = "./controllers/..."
	}
	return run(ctx, p.dir, "go", "test", quickLink, "-vet=off", "-p=1", "-timeout=5m", "-v", controllers)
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
	run(ctx, p.dir, "go", "build", quickLink, "-o", p.operator, p.main)
}

func (p *project) edit(name, from, to string) {
	GinkgoHelper()
	text := p.files()[name]
	Expect(text).To(ContainSubstring(from))
	p.write(name, strings.Replace(text, from, to, 1))
}

func (p *project) write(name, text string) {
	GinkgoHelper()
	Expect(os.MkdirAll(filepath.Dir(filepath.Join(p.dir, name)), 0o755)).To(Succeed())
	Expect(os.WriteFile(filepath.Join(p.dir, name), []byte(text), 0o644)).To(Succeed())
}

func (p *project) remove(name string) {
	GinkgoHelper()
	Expect(os.RemoveAll(filepath.Join(p.dir, name))).To(Succeed())
}

func (p *project) files() map[string]string { return readTree(os.DirFS(p.dir), ".") }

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
