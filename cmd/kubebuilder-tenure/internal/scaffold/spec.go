package scaffold

import (
	"cmp"
	"go/ast"
	"go/token"
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"
)

var buildConstraint = regexp.MustCompile(`(?m)^(//go:build .*)$`)

// addSpec writes the timer's spec, and a suite if there is none. If the spec could not pass, it says why
// instead.
func (w *workspace) addSpec(t *timer) error {
	spec, suite := t.file("_timer_test.go"), path.Join(t.dir, "suite_test.go")
	if w.exists(spec) {
		return nil
	}
	files := map[string]string{spec: "timer_test.go.tmpl"}
	tests := w.sources(testsIn(t.dir))
	runner := slices.IndexFunc(tests, func(s *source) bool { return strings.Contains(s.text, "RunSpecs") })
	var obstacle string
	switch {
	case t.API == nil:
		obstacle = "the project does not define " + t.Kind + ", so a valid one is not known"
	case w.needsConversion(t, tests):
		obstacle = "version " + t.Version + " is not the stored one, so it needs the conversion webhook, which the suite does not serve"
	case runner >= 0 || w.exists(suite):
		obstacle = t.join(tests, runner)
	default:
		files[suite], t.RESTConfig = "suite_test.go.tmpl", "cfg"
		crds := w.crdPath(t)
		t.CRDs = t.pathTo(crds)
		if crds == "" {
			obstacle = "no plain manifest in the project has the CRD of " + t.Kind
		}
	}
	sample := "config/samples/" + strings.TrimPrefix(t.Group+"_"+t.Version+"_"+strings.ToLower(t.Kind)+".yaml", "_")
	if w.exists(sample) && !w.isIgnored(sample) {
		t.Sample = t.pathTo(sample)
	}

	written := map[string]string{}
	for _, name := range slices.Sorted(maps.Keys(files)) {
		if obstacle != "" {
			break
		}
		s, err := generate(name, files[name], t)
		if err != nil {
			return err
		}
		written[name], obstacle = s.text, s.clashWith(slices.Concat(tests, w.sources(codeIn(t.dir))))
	}
	if obstacle != "" {
		w.note("%s has no spec: %s.", t.Type, obstacle)
		return nil
	}
	maps.Copy(w.changed, written)
	return nil
}

// join reads what the spec needs from the package's tests, of which runner runs the suite. It returns
// why the spec cannot be part of that, or "".
func (t *timer) join(tests []*source, runner int) (obstacle string) {
	own := slices.DeleteFunc(slices.Clone(tests), func(s *source) bool { return s.file.Name.Name != t.Package })
	var unassigned string
	for _, s := range own {
		for _, name := range s.restConfigs() {
			if !slices.ContainsFunc(own, func(s *source) bool { return s.assigns(name) }) {
				unassigned = name
			} else if t.RESTConfig == "" || path.Base(s.name) == "suite_test.go" {
				t.RESTConfig, t.Constraint = name, firstGroup(buildConstraint, s.text)
			}
		}
	}
	suite := "the suite in " + t.dir
	switch {
	case t.RESTConfig == "" && unassigned != "":
		return suite + " never assigns its package-level variable " + unassigned
	case t.RESTConfig == "":
		return suite + " has no package-level *rest.Config for it to use"
	case runner < 0 || slices.ContainsFunc(tests[runner].file.Imports, func(spec *ast.ImportSpec) bool { return importPath(spec) == "github.com/onsi/ginkgo" }):
		return suite + " does not use Ginkgo v2"
	}
	t.Constraint = cmp.Or(t.Constraint, firstGroup(buildConstraint, tests[runner].text))
	return ""
}

// restConfigs returns the names of the package-level variables of type *rest.Config.
func (s *source) restConfigs() []string {
	declared := s.declared()
	return slices.DeleteFunc(slices.Sorted(maps.Keys(declared)), func(name string) bool {
		pointer, ok := declared[name].(*ast.StarExpr)
		return !ok || !s.is(pointer.X, "k8s.io/client-go/rest", "Config")
	})
}

// assigns does not count :=, with which older scaffolds shadow their variable and leave it nil.
func (s *source) assigns(name string) bool {
	return s.contains(func(node ast.Node) bool {
		statement, ok := node.(*ast.AssignStmt)
		return ok && statement.Tok == token.ASSIGN && slices.ContainsFunc(statement.Lhs, func(target ast.Expr) bool { return isIdent(target, name) })
	})
}

// clashWith says which name keeps a new file from compiling beside the others, or returns "".
func (s *source) clashWith(others []*source) string {
	for _, other := range others {
		if other.file.Name.Name != s.file.Name.Name {
			continue
		}
		for _, name := range s.topLevelNames() {
			_, mine := s.declared()[name]
			if _, theirs := other.declared()[name]; theirs || mine && slices.Contains(other.topLevelNames(), name) {
				return other.name + " has taken the name " + name
			}
		}
	}
	return ""
}

// topLevelNames returns the names that the file declares or imports.
func (s *source) topLevelNames() []string {
	names := slices.Sorted(maps.Keys(s.declared()))
	for _, spec := range s.file.Imports {
		names = append(names, localName(spec))
	}
	return slices.DeleteFunc(names, func(name string) bool { return name == "_" || name == "." })
}
