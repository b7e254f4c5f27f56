package scaffold

import (
	"fmt"
	"go/ast"
	"go/format"
	"go/importer"
	"go/parser"
	"go/token"
	"go/types"
	"io"
	"maps"
	"os"
	"os/exec"
	"path"
	"strings"
	"sync"
	"testing"

	. "github.com/onsi/gomega"

	"github.com/tenure-operator/tenure/internal/testing/testkit"
)

const (
	repo = "example.com/shop"

	plainMain = `// Header.

package main

import (
	"flag"
	"os"

	ctrl "sigs.k8s.io/controller-runtime" // beside an import
	// +kubebuilder:scaffold:imports
)

var setupLog = ctrl.Log.WithName("setup")

func main() {
	var elect bool
	flag.BoolVar(&elect, "leader-elect", false, "") // beside a flag
	// above Parse
	flag.Parse()

	// above the manager
	mgr, err := ctrl.NewManager(ctrl.GetConfigOrDie(), ctrl.Options{
		LeaderElection: elect, // beside an option
		// below the options
	})
	if err != nil {
		setupLog.Error(err, "no manager")
		os.Exit(1)
	} // beside the check

	// +kubebuilder:scaffold:builder

	_ = mgr.Start(ctrl.SetupSignalHandler())
}
`

	widgetTypes = `package v1

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
)

// +kubebuilder:subresource:status

// Widget is the Schema for the widgets API
type Widget struct {
	metav1.TypeMeta
	metav1.ObjectMeta
}

func (w *Widget) DeepCopyObject() runtime.Object { return w }
`

	// widgetCRD takes the plural.
	widgetCRD = "kind: CustomResourceDefinition\nmetadata: {name: widgets.apps.example.com}\nspec:\n  group: apps.example.com\n  names:\n    kind: Widget\n    plural: %s\n"

	defaultPath = "config/default/kustomization.yaml"
	timerPath   = "internal/controller/widget_timer.go"
	specPath    = "internal/controller/widget_timer_test.go"
	suitePath   = "internal/controller/suite_test.go"
)

var (
	widget     = Resource{Group: "apps", Domain: "example.com", Version: "v1", Kind: "Widget", Path: repo + "/api/v1", API: &API{Namespaced: true}}
	everything = Features{Peering: true, Namespaces: true, TokenFile: true, Timers: []string{"Widget"}}
	timerOnly  = Features{Timers: []string{"Widget"}}
)

type fixture struct {
	*WithT
	project Project
	files   map[string]string
}

func newFixture(t *testing.T) *fixture {
	return &fixture{NewWithT(t), Project{Repo: repo, Name: "shop", Resources: []Resource{widget}}, map[string]string{
		mainPath:                 plainMain,
		"api/v1/widget_types.go": widgetTypes,
		kustomizationPath:        "resources:\n# about the role\n- role.yaml\n",
		defaultPath:              "namespace: shop-system\nnamePrefix: shop-\nresources:\n- ../rbac\n- ../rbac/service_account.yaml\n",
		accountPath:              "apiVersion: v1\nkind: ServiceAccount\nmetadata:\n  name: controller-manager\n  namespace: system\n",
	}}
}

// editMain takes pairs of old and new text.
func (f *fixture) editMain(pairs ...string) {
	f.THelper()
	for i := 0; i < len(pairs); i += 2 {
		f.Expect(f.files[mainPath]).To(ContainSubstring(pairs[i]))
		f.files[mainPath] = strings.ReplaceAll(f.files[mainPath], pairs[i], pairs[i+1])
	}
}

func (f *fixture) try(features Features) (Result, error) { return Apply(f.project, f.files, features) }

// apply also checks that a second run would change nothing.
func (f *fixture) apply(features Features) Result {
	f.THelper()
	result, err := f.try(features)
	f.Expect(err).NotTo(HaveOccurred())
	maps.Copy(f.files, result.Files)
	f.Expect(f.try(features)).To(HaveField("Files", BeEmpty()))
	return result
}

// expectSound checks that main.go is formatted, and that it compiles with the real libraries.
func (f *fixture) expectSound() {
	f.THelper()
	f.Expect(format.Source([]byte(f.files[mainPath]))).To(BeEquivalentTo(f.files[mainPath]))
	_, err := checker{f.files, map[string]*types.Package{}}.Import(repo + "/cmd")
	f.Expect(err).NotTo(HaveOccurred(), f.files[mainPath])
}

// checker type-checks a fixture's packages.
type checker struct {
	files   map[string]string
	checked map[string]*types.Package
}

func (c checker) Import(pkg string) (*types.Package, error) {
	dir, own := strings.CutPrefix(pkg, repo+"/")
	if !own {
		compiled, err := libraries()
		if err != nil {
			return nil, err
		}
		return compiled.Import(pkg)
	}
	if c.checked[pkg] != nil {
		return c.checked[pkg], nil
	}
	fset := token.NewFileSet()
	var files []*ast.File
	for name, text := range c.files {
		if path.Ext(name) == ".go" && codeIn(dir)(name) {
			file, err := parser.ParseFile(fset, name, text, 0)
			if err != nil {
				return nil, err
			}
			files = append(files, file)
		}
	}
	var err error
	c.checked[pkg], err = (&types.Config{Importer: c}).Check(pkg, fset, files, nil)
	return c.checked[pkg], err
}

var libraries = sync.OnceValues(func() (types.Importer, error) {
	list := exec.Command("go", "list", testkit.RaceFlag(), "-export", "-deps", "-f", "{{.ImportPath}} {{.Export}}",
		controllerRuntime, pflagPackage, library("peering"), library("nsselector"), library("tokensource"), library("timers"))
	list.Stderr = os.Stderr
	output, err := list.Output()
	if err != nil {
		return nil, fmt.Errorf("go list: %w", err)
	}
	exports := map[string]string{}
	for line := range strings.Lines(string(output)) {
		pkg, file, _ := strings.Cut(strings.TrimSpace(line), " ")
		exports[pkg] = file
	}
	return importer.ForCompiler(token.NewFileSet(), "gc", func(pkg string) (io.ReadCloser, error) { return os.Open(exports[pkg]) }), nil
})
